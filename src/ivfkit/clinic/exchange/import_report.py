"""The report of an import or its preview."""

from ivfkit.clinic.exchange.importer import ImportResult
from ivfkit.reports.document import Block, Caution, Document, Paragraph, Table


def build_import_document(result: ImportResult) -> Document:
    counts_by_type = {
        "Patients": result.patients,
        "Cycles": result.cycles,
        "Transfers": result.transfers,
        "Embryos": result.embryos,
    }
    counts = [
        [k, f"{c.added:,}", f"{c.changed:,}", f"{c.unchanged:,}"] for k, c in counts_by_type.items()
    ]
    blocks: list[Block] = [Table(["", "Added", "Changed", "Unchanged"], counts)]
    if result.changes:
        rows = [
            [str(c.row), c.patient, c.field, "" if c.old is None else str(c.old), str(c.new)]
            for c in result.changes
        ]
        blocks.append(Table(["Row", "Patient", "Field", "Was", "Becomes"], rows))
    mappings = (
        name if name == header else f"{header} as {name}" for name, header in result.columns.items()
    )
    blocks.append(Paragraph(f"Columns read: {', '.join(mappings)}."))
    if result.ignored_columns:
        blocks.append(
            Caution(f"Not read: {', '.join(result.ignored_columns)}. See the column map.")
        )
    title = f"Imported {result.rows:,} rows" if result.saved else "Preview: nothing was saved"
    return Document(title, [*blocks, *map(Caution, result.notes)])

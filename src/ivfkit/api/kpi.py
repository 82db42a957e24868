"""`ivfkit kpi`."""

from dataclasses import replace

from ivfkit.domain.errors import InputError
from ivfkit.domain.options import AnyPath
from ivfkit.evidence.kpi.analysis import Kpis, KpiTargets, compute_kpis
from ivfkit.evidence.kpi.reader import COUNT_COLUMNS, read_laboratory_table
from ivfkit.io.tables.options import ColumnMap, TableOptions, TableSource


def kpi(
    table: TableSource | None = None,
    *,
    data: AnyPath | None = None,
    all_cycles: bool = False,
    target: KpiTargets | None = None,
    sheet: str | int | None = None,
    columns: ColumnMap | None = None,
    skip_bad_rows: bool = False,
) -> Kpis:
    """Return the Vienna indicators of `table`, one row per cycle, by month and by operator.

    Without `table`, the records in the directory `data` are used. Only the reference population
    is counted unless `all_cycles`. `target` maps an indicator's name to its competency and
    benchmark values, as proportions.
    """
    if table is None:
        from ivfkit.clinic import access, store
        from ivfkit.clinic.quality import indicators

        with store.Clinic(data) as clinic:
            owner = access.folder_owner()
            return indicators.compute_clinic_kpis(
                clinic, owner, all_cycles=all_cycles, targets=target
            )
    if data is not None:
        raise InputError("Give a table or {parameter}, and not both.", parameter="data")
    options = TableOptions(sheet=sheet, columns=columns, skip_bad_rows=skip_bad_rows)
    cycles = read_laboratory_table(table, options)
    result = compute_kpis(cycles.rows, all_cycles=all_cycles, targets=target)
    if not result.indicators:
        message = (
            f"{cycles.name} has no row with both counts of any indicator. The columns are "
            f"{', '.join(column.name for column in COUNT_COLUMNS)}; name yours with {{parameter}}."
        )
        if 0 < result.rows == result.outside_reference and not all_cycles:
            message += " No row is in the reference population; choose to count all cycles."
        raise InputError(message, parameter="columns")
    return replace(result, notes=(*cycles.notes, *result.notes), bad_cells=cycles.bad_cells)

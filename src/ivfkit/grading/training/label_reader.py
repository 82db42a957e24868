"""Reading of a sheet of image names and grades, as the votes on each image."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from ivfkit.domain.columns import STANDARD, Column, name_key
from ivfkit.domain.columns.embryo import STATUSES, is_model_output
from ivfkit.domain.errors import InputError
from ivfkit.domain.scale import GARDNER_PARTS, GradingScale
from ivfkit.grading.training import scale_reader as scales
from ivfkit.grading.training.scale_reader import CellReader, Vote
from ivfkit.io.image_discovery import EmbryoFiles, find_embryos
from ivfkit.io.tables.cells import cast_to_text
from ivfkit.io.tables.header import TableBody
from ivfkit.io.tables.reader import BadCell, SourceTable

IMAGE = Column(
    "image",
    "text",
    ("file", "filename", "image name", "image file", "picture", "photo", "path"),
    last_resorts=("embryo", "embryo id", "id", "name"),
)
GRADE = Column("grade", "text", ("label", "gardner", "gardner grade"), last_resorts=("quality",))
MAX_ROWS = 10_000

_RATER = re.compile("(rater|annotator|embryologist|observer|grader).*")
_MIN_MAJORITY_AGREEMENT = 0.9


@dataclass(frozen=True)
class LabelRow:
    """`verdict` is the sheet's own grade, if it has one. `votes` are each rater's."""

    row: int
    files: EmbryoFiles
    embryo: str
    group: str | None
    verdict: Vote
    votes: dict[str, Vote]


@dataclass(frozen=True)
class LabelSheet:
    scales: tuple[GradingScale, ...]
    rows: tuple[LabelRow, ...]
    notes: tuple[str, ...]
    bad_cells: tuple[BadCell, ...]


def read_labels(
    table: SourceTable,
    directory: Path,
    *,
    targets: Sequence[str] = (),
    group: str | None = None,
    levels: Sequence[str] | None = None,
    best: str | None = None,
    skip_bad_rows: bool = False,
) -> LabelSheet:
    """Return the labelled rows. Several `targets` are Gardner's parts if so named, else raters."""
    if len(table.rows) > MAX_ROWS:
        raise InputError(f"{table.name} is past the limit of {MAX_ROWS:,} rows. Use a part of it.")
    named = (part for t in targets for part in ([t] if t in table.headers else t.split(",")))
    targets = list(dict.fromkeys(map(table.header, named))) or _find_default_targets(table)
    if kromp := any(map(scales.is_kromp, targets)):
        # The published gold file has a remark in a column with no name; every code is checked.
        table = SourceTable(table.name, TableBody(table.cells, table.rows, table.headers), {})
    others = _find_vote_columns(table, targets[0]) if len(targets) == 1 else []
    readers, custom_scale = _create_cell_readers(table, [*targets, *others], levels, best)
    rater_by_header = _assign_raters(targets) if len(targets) > 1 else dict.fromkeys(targets, "")
    notes = []
    if is_model_output(table.headers) and (
        unchecked := cast_to_text(table.cells["status"]).is_in(STATUSES).sum()
    ):
        notes.append(
            f"The status that `grade` gave is still on {unchecked:,} of the rows. A model that "
            "learns from unchecked proposals is only tested on how well it copies them."
        )
    if others:
        rater_by_header |= {header: header for header in others}
        notes.append(f"{', '.join(others)} were taken as the votes behind {targets[0]}.")

    image_index = _ImageIndex(directory)
    patient = STANDARD["patient"].optional() if group is None else Column("patient", "label")
    if group is not None or table.find(patient):
        patient = patient.at(group).filled()
    image = Column(
        "image", "text", header=table.require([IMAGE])["image"], refusal=image_index.refusal
    )
    cells = [
        Column(
            f"at {h}",
            "text",
            header=h,
            unknown=scales.NOT_GRADED,
            refusal=_create_validator(reader),
        )
        for h, reader in readers.items()
    ]
    data = table.read([image.filled(), patient, *cells], skip_bad_rows=skip_bad_rows)
    by_prefix = "patient" not in data.headers and kromp
    if by_prefix:
        notes.append("Kromp's codes were read, and each file name's prefix taken as its patient.")

    rows = []
    for number, record in zip(data.rows, data.frame.iter_rows(named=True), strict=True):
        votes: defaultdict[str, Vote] = defaultdict(dict)
        for header, reader in readers.items():
            if (cell := record[f"at {header}"]) is not None:
                votes[rater_by_header[header]] |= reader(cell)
        verdict = votes.pop("", {})
        if verdict or ("" not in rater_by_header.values() and any(votes.values())):
            files, embryo = image_index.find_files(record["image"])
            prefix = files.name.split("_")[0].lstrip("0") if by_prefix else None
            rows.append(
                LabelRow(number, files, embryo, record["patient"] or prefix, verdict, votes)
            )
    if not rows:
        raise InputError(f"{table.name} has no grades in {', '.join(targets)}.")
    if blank := len(data.rows) - len(rows):
        notes.append(f"{blank:,} rows have no grade and were left out.")
    found = (custom_scale,) if custom_scale else tuple(_create_gardner_scales(rows))
    return LabelSheet(found, tuple(rows), (*data.notes, *notes), data.bad_cells)


def _find_default_targets(table: SourceTable) -> list[str]:
    # In the output of `grade`, a person corrects the grade and not each of its parts.
    if is_model_output(table.headers):
        return [table.header("grade")]
    parts = [header for header in table.headers if scales.find_gardner_part(header)]
    if {scales.find_gardner_part(header) for header in parts} == set(GARDNER_PARTS):
        return parts
    if grade := table.find(GRADE):
        return [grade]
    if raters := _find_rater_columns(table):
        return raters
    raise InputError(
        f"{table.name} has the columns {', '.join(table.headers[:60])}. Say which holds the "
        "grade with --target."
    )


def _find_rater_columns(table: SourceTable) -> list[str]:
    return [header for header in table.headers if _RATER.fullmatch(name_key(header))]


def _read_texts(table: SourceTable, header: str) -> list[str | None]:
    return cast_to_text(table.cells[header]).to_list()


def _create_cell_readers(
    table: SourceTable, targets: list[str], levels: Sequence[str] | None, best: str | None
) -> tuple[dict[str, CellReader], GradingScale | None]:
    parts = {header: part for header in targets if (part := scales.find_gardner_part(header))}
    is_gardner = len(parts) == len(targets) and set(parts.values()) == set(GARDNER_PARTS)
    if (
        not is_gardner
        and parts
        and (len(set(parts.values())) > 1 or any(map(scales.is_kromp, parts)))
    ):
        raise InputError("Gardner's grade takes three columns: expansion, ICM and TE. Name all.")
    columns = [Column(h, "text", header=h, unknown=scales.NOT_GRADED) for h in targets]
    frame = table.read(columns, skip_bad_rows=True).frame
    cells = [cell for column in frame for cell in column.drop_nulls()]
    if is_gardner or (levels is None and scales.is_gardner_column(cells)):
        if levels is not None or best is not None:
            raise InputError("Gardner's scales have their order. Leave out --levels and --best.")
        if is_gardner:
            return {h: scales.create_part_reader(h, part) for h, part in parts.items()}, None
        return dict.fromkeys(targets, scales.read_gardner), None
    scale = scales.create_custom_scale(cells, levels, best)
    return dict.fromkeys(targets, scales.create_custom_reader(scale)), scale


def _assign_raters(targets: list[str]) -> dict[str, str]:
    """Return each column's rater. The n-th expansion, ICM and TE columns are one rater's."""
    parts = [scales.find_gardner_part(header) for header in targets]
    if set(parts) != set(GARDNER_PARTS):
        return {header: header for header in targets}
    if len(targets) == len(GARDNER_PARTS):
        return dict.fromkeys(targets, "")
    return {h: f"rater {parts[: i + 1].count(parts[i])}" for i, h in enumerate(targets)}


def _find_vote_columns(table: SourceTable, target: str) -> list[str]:
    """Return the raters' columns if `target` is their majority vote, and otherwise none."""
    raters = [header for header in _find_rater_columns(table) if header != target]
    agree = []
    for verdict, *votes in zip(*(_read_texts(table, h) for h in (target, *raters)), strict=True):
        counts = Counter(scales.normalize_label(vote) for vote in votes if vote)
        if verdict and counts:
            agree.append(counts[scales.normalize_label(verdict)] == max(counts.values()))
    return raters if len(raters) > 1 and sum(agree) > _MIN_MAJORITY_AGREEMENT * len(agree) else []


def _create_gardner_scales(rows: Sequence[LabelRow]) -> Iterator[GradingScale]:
    votes = [vote for row in rows for vote in (row.verdict, *row.votes.values())]
    for part in GARDNER_PARTS:
        yield scales.create_gardner_scale(part, (label for v in votes for label in v.get(part, ())))


def _create_validator(reader: Callable[[str], object]) -> Callable[[str], str | None]:
    def find_error(cell: str) -> str | None:
        try:
            reader(cell)
        except InputError as error:
            return str(error)
        return None

    return find_error


class _ImageIndex:
    """The images in a folder, by path or name, with or without extension, in any letter case.

    A sheet can thus name only what is in the folder. An embryo's name gives all its focal planes.
    """

    def __init__(self, directory: Path) -> None:
        if not directory.is_dir():
            raise InputError(f"{directory} is not a folder. Give --images the folder of images.")
        self._directory, self.refusal = directory, _create_validator(self.find_files)
        self._files_by_name: defaultdict[str, dict[EmbryoFiles, str]] = defaultdict(dict)
        for embryo in find_embryos([directory]):
            identity = str(embryo.folder / embryo.name)
            if len(embryo.planes) > 1:
                self._add_path(embryo.folder / embryo.name, embryo, identity)
            for plane in embryo.planes:
                single_plane = EmbryoFiles(plane.stem, embryo.folder, (plane,))
                for path in (plane, plane.with_suffix("")):
                    self._add_path(path.absolute(), single_plane, identity)
        if not self._files_by_name:
            raise InputError(f"There is no JPEG, PNG, BMP or TIFF image in {directory}.")

    def _add_path(self, path: Path, files: EmbryoFiles, identity: str) -> None:
        for start in range(1, len(path.parts)):
            self._files_by_name["/".join(path.parts[start:]).casefold()][files] = identity

    def find_files(self, name: str) -> tuple[EmbryoFiles, str]:
        key = name.replace("\\", "/").casefold().removeprefix("./").removeprefix("/")
        found = self._files_by_name.get(key, {})
        if not found:
            raise InputError(f"is not an image in {self._directory}. Correct the name or add it.")
        if len(found) > 1:
            raise InputError("names several images. Give its folder and extension too.")
        return next(iter(found.items()))

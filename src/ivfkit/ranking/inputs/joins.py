"""Joining of several embryo tables, in which every result must match an embryo."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import chain

import polars as pl

from ivfkit.domain.columns import EVENTS
from ivfkit.domain.errors import InputError
from ivfkit.domain.genetics import RESULT_LEVELS
from ivfkit.domain.grade_notation import GradeComponents
from ivfkit.domain.identifiers import find_nearest_identifier, match_identifiers
from ivfkit.ranking.inputs.embryo_table import EmbryoTable
from ivfkit.ranking.inputs.proposals import drop_overridden_proposals

HAS_ASSESSMENT = pl.any_horizontal(pl.col("grade", "image", "cells", *EVENTS).is_not_null())
HAS_GENETIC_RESULT = pl.any_horizontal(pl.col(*RESULT_LEVELS).is_not_null())

type EmbryoIds = dict[str | None, list[str]]
"""Embryo ids by patient id, which is `None` in a table without a patient column."""


class UnmatchedRowError(InputError):
    """The table's `row` matches no embryo; `nearest` is the most similar id in `known`."""

    def __init__(
        self, table_name: str, row: int, patient: str | None, embryo: str, known: EmbryoIds
    ) -> None:
        self.row = row
        if patient in known or patient is None:
            candidates = known.get(patient) or chain(*known.values())
            kind, self.nearest = "embryo", find_nearest_identifier(embryo, candidates)
        else:
            kind, self.nearest = "patient", find_nearest_identifier(patient, filter(None, known))
        owner = f' of patient "{patient}"' if patient else ""
        super().__init__(
            f'{table_name}, row {row}: the result for embryo "{embryo}"{owner} belongs to no '
            f'embryo that is being ranked. The nearest {kind} id is "{self.nearest}". Correct the '
            "id, add that embryo, or remove the row."
        )


def join_tables(tables: Sequence[EmbryoTable]) -> EmbryoTable:
    """Return one row per embryo of `tables`, with ids spelled as in the table of grades.

    Raises `UnmatchedRowError` for a result that matches no embryo, and `InputError` if two tables
    disagree on a value.
    """
    if len(tables) == 1:
        return tables[0]
    name = " and ".join(table.name for table in tables)
    if len({"patient" in table.headers for table in tables}) > 1:
        raise InputError(f"Only some of {name} name the patient. Give each a patient column.")
    primary, *secondaries = sorted(tables, key=_get_table_priority)
    frame = primary.frame
    for table in secondaries:
        frame = pl.concat((frame, _align_ids(table, frame)), how="diagonal_relaxed")
    return EmbryoTable(
        name,
        _merge_rows(drop_overridden_proposals(frame), name),
        {key: header for table in tables for key, header in table.headers.items()},
        notes=tuple(chain(*(table.notes for table in tables))),
        unread_columns=tuple(dict.fromkeys(chain(*(table.unread_columns for table in tables)))),
    )


def group_embryo_ids(pairs: Iterable[tuple[str | None, str]]) -> EmbryoIds:
    """Return the distinct embryo ids of each patient in the `(patient, embryo)` pairs."""
    groups: EmbryoIds = defaultdict(list)
    for patient, embryo in dict.fromkeys(pairs):
        groups[patient].append(embryo)
    return dict(groups)


def _get_table_priority(table: EmbryoTable) -> tuple[bool, bool, int]:
    """Sort first the table that lists the embryos: assessed, without PGT results, and longest."""
    is_assessed, is_tested = table.frame.select(
        assessed=HAS_ASSESSMENT.any(), tested=HAS_GENETIC_RESULT.any()
    ).row(0)
    return not is_assessed, is_tested, -table.frame.height


def _align_ids(table: EmbryoTable, known_rows: pl.DataFrame) -> pl.DataFrame:
    """Return `table.frame` with its ids spelled as in `known_rows`.

    An unmatched row is a further embryo only if it is assessed, and brings no PGT result to
    tables that have none.
    """
    known = group_embryo_ids(known_rows["patient", "embryo"].iter_rows())
    frame = table.frame
    patients = match_identifiers(frame["patient"].drop_nulls().unique(), filter(None, known))
    frame = frame.with_columns(pl.col("patient").replace(patients)) if patients else frame
    cycles = match_identifiers(*(f["cycle"].drop_nulls().unique() for f in (frame, known_rows)))
    frame = frame.with_columns(pl.col("cycle").replace(cycles)) if cycles else frame
    matches = {
        patient: match_identifiers(ids, known.get(patient, ()), owner=patient)
        for patient, ids in group_embryo_ids(frame["patient", "embryo"].iter_rows()).items()
    }
    by_cycle: defaultdict[tuple[str | None, str], dict[str, str]] = defaultdict(dict)
    for patient, cycle, embryo in (
        known_rows["patient", "cycle", "embryo"].drop_nulls("cycle").rows()
    ):
        by_cycle[patient, cycle][embryo.removeprefix(f"{cycle}/")] = embryo
    ids = []
    for patient, cycle, embryo in frame["patient", "cycle", "embryo"].iter_rows():
        if cycle is None or not by_cycle:
            ids.append(matches[patient].get(embryo))
            continue
        candidates, label = by_cycle[patient, cycle], embryo.removeprefix(f"{cycle}/")
        match = match_identifiers([label], candidates, owner=patient).get(label)
        ids.append(candidates[match] if match else None)
    frame = frame.with_columns(_match=pl.Series(ids, dtype=pl.String))
    is_further_embryo = HAS_ASSESSMENT
    if not known_rows.select(HAS_GENETIC_RESULT.any()).item():
        is_further_embryo &= ~HAS_GENETIC_RESULT
    unmatched = frame.filter(pl.col("_match").is_null(), ~is_further_embryo)
    if unmatched.height:
        row, patient, embryo = unmatched["row", "patient", "embryo"].row(0)
        raise UnmatchedRowError(table.name, row, patient, embryo, known)
    return frame.with_columns(embryo=pl.coalesce("_match", "embryo")).drop("_match")


def _merge_rows(frame: pl.DataFrame, name: str) -> pl.DataFrame:
    """Return the first non-null value of each column for each embryo, if its rows agree."""
    keys = ("patient", "embryo")
    # Being frozen or in culture is an earlier state, which any exclusion supersedes.
    is_excluded = (pl.col("fate") != "available").any().over(keys)
    frame = frame.with_columns(
        fate=pl.when(~(is_excluded & (pl.col("fate") == "available"))).then("fate")
    )
    columns = [column.name for column in frame if column.count() and column.name not in keys]
    compared = [column for column in columns if column not in ("row", "grade", "karyotype")]
    groups = frame.group_by(keys, maintain_order=True)
    counts = groups.agg(pl.col(compared).drop_nulls().n_unique())
    for column in compared:
        for patient, embryo in counts.filter(counts[column] > 1)[list(keys)].iter_rows():
            subject = "grade" if column in GradeComponents._fields else column.split("\0")[0]
            owner = f" of patient {patient}" if patient else ""
            raise InputError(f"{name} disagree on the {subject} of embryo {embryo}{owner}.")
    merged = groups.agg(pl.col(columns).drop_nulls().first())
    return pl.concat((frame.clear(), merged), how="diagonal")

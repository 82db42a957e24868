"""Reading the stage, the embryo count and the top two grades from the output of `rank`."""

from dataclasses import replace

import polars as pl

from ivfkit.domain.columns import STANDARD, Column
from ivfkit.domain.columns.embryo import EMBRYO_COLUMNS
from ivfkit.domain.errors import InputError
from ivfkit.io.patients import PatientRows
from ivfkit.io.tables.reader import BadCellsError, TableSource, open_table
from ivfkit.prognosis.inputs import GRADE_COLUMNS, IS_DONOR

_FILLED = ("stage", "embryos_available", *GRADE_COLUMNS)
_TEXT_COLUMNS = ("status", "stage", "grade", "graded_by")
_COLUMNS = (STANDARD["patient"], Column("rank"), *(Column(name, "text") for name in _TEXT_COLUMNS))
_OPTIONAL_COLUMNS = [EMBRYO_COLUMNS[name].optional() for name in ("cycle", "pgt")]
_PATIENT_KEY = pl.col("patient").str.to_lowercase().alias("key")


def fill_from_ranking(
    patients: PatientRows, ranking: TableSource, *, uses_grades: bool
) -> PatientRows:
    """Return `patients` with missing values filled from `ranking`; grades only if `uses_grades`."""
    table = open_table(ranking)
    if not all(map(table.find, _COLUMNS)):
        raise InputError(
            f"{table.name} is not a ranking. Make one with: ivfkit rank ... -o FILE.csv"
        )
    try:
        embryos = table.read([*_COLUMNS, *_OPTIONAL_COLUMNS]).frame
    except BadCellsError as error:  # Skipping a row would lower the embryo count.
        raise BadCellsError(table.name, error.cells, can_skip=False) from None
    frame, cohorts = patients.frame, _summarize_cohorts(embryos)
    if frame["patient"].count():
        keys = frame.select(_PATIENT_KEY).to_series()
    elif frame.height == cohorts.height == 1:
        keys = cohorts["key"]
    else:
        raise InputError(
            "The patients have no ids to match with the ranking. Give a table with a patient "
            "column, or the ranking of one patient."
        )
    is_matched = keys.is_in(cohorts["key"].implode()).fill_null(False)
    if not is_matched.any():
        raise InputError("None of these patients is in the ranking. Spell their ids as it does.")
    if (duplicates := frame.filter(is_matched & keys.is_duplicated())).height:
        raise InputError(
            f"{duplicates['patient'][0]} has several rows, and a ranking is of one cycle. Keep "
            "only the row of that cycle."
        )
    joined = keys.to_frame().join(cohorts, on="key", how="left", maintain_order="left")
    # A count of cleavage embryos does not apply to a blastocyst transfer, nor the reverse.
    is_same_stage = (frame["stage"].cast(pl.String) == joined["stage"]).fill_null(True)
    joined = joined.with_columns(pl.when(is_same_stage).then(pl.col(*_FILLED, "proposed")))
    _check_oocyte_counts(frame, joined["embryos_available"])
    names = [name for name in _FILLED if uses_grades or name not in GRADE_COLUMNS]
    frame = frame.with_columns(pl.col(n).fill_null(joined[n].cast(frame[n].dtype)) for n in names)
    notes = ["A stage or number of embryos that was not given is from the ranking."]
    if joined["proposed"].any():
        notes.append("Some stages there were proposed from images, and no person confirmed them.")
    if joined["tested"].any():
        notes.append(
            "Some embryos there have a PGT result, which the model does not take: for euploid "
            "embryos the chances of a birth and of twins are higher than shown."
        )
    if unresolved_count := int((is_matched & joined["embryos_available"].is_null()).sum()):
        notes.append(
            f"It does not settle them for {unresolved_count:,} of the patients, whose first embryo "
            "is a morula or not at the stage given, or who have an unassessed one or embryos of "
            "several cycles. Give stage and embryos_available."
        )
    return replace(patients, frame=frame, notes=(*patients.notes, *notes))


def _check_oocyte_counts(patients: pl.DataFrame, embryo_counts: pl.Series) -> None:
    uses_ranking = pl.col("embryos_available").is_null() & ~IS_DONOR
    if (invalid := patients.filter(uses_ranking & (pl.col("oocytes") < embryo_counts))).height:
        raise InputError(
            f"{invalid['patient'][0] or 'The patient'} has more embryos in the ranking than "
            f"oocytes, {invalid['oocytes'][0]:g}. Check that both are of the same cycle."
        )


def _summarize_cohorts(embryos: pl.DataFrame) -> pl.DataFrame:
    """Return `_FILLED` per patient, counting the ranked embryos at the stage of the first."""
    status, stage, grader = (pl.col(n).str.to_lowercase() for n in ("status", "stage", "graded_by"))
    first_stage = stage.filter(status == "ranked").first()
    is_available = (status == "ranked") & (stage == first_stage)
    cycle_count = pl.col("cycle").filter(status == "ranked").drop_nulls().n_unique()
    has_stage = first_stage.is_in(["cleavage", "blastocyst"]).fill_null(False)
    is_resolved = (
        (cycle_count <= 1)
        & ~(status == "unassessed").any()
        & (has_stage | (status == "ineligible").all())
    )
    is_confirmed = grader.eq_missing("person")
    grades = pl.when(is_confirmed & (stage == "blastocyst")).then("grade").filter(is_available)
    values = (first_stage, is_available.sum(), grades.first(), grades.slice(1, 1).first())
    return (
        embryos.sort("rank", nulls_last=True, maintain_order=True)
        .group_by(_PATIENT_KEY)
        .agg(
            **{n: pl.when(is_resolved).then(v) for n, v in zip(_FILLED, values, strict=True)},
            proposed=is_resolved & (is_available & ~is_confirmed).any(),
            tested=((status == "ranked") & pl.col("pgt").is_in(["euploid", "mosaic"])).any(),
        )
    )

"""`ivfkit validate`: how well a score column predicts an outcome column."""

from dataclasses import replace

from ivfkit.domain.errors import InputError
from ivfkit.domain.options import Names, normalize_names
from ivfkit.evidence.validation import validate_score
from ivfkit.evidence.validation.reader import ValidationColumns, read_validation_table
from ivfkit.evidence.validation.results import Validation
from ivfkit.evidence.validation.score_columns import ScoreScale
from ivfkit.io.tables.options import ColumnMap, TableOptions, TableSource
from ivfkit.reports.writers import to_table_source


def validate(
    table: TableSource,
    score: str,
    outcome: str,
    patient: str | None = None,
    *,
    scores: object = None,
    compare: Names = (),
    subgroups: Names = (),
    age: str | None = None,
    cohort: str | None = None,
    transferred: str | None = None,
    lower_is_better: Names = (),
    scale: ScoreScale = "auto",
    threshold: float | None = None,
    bootstrap: int = 0,
    seed: int = 0,
    no_age: bool = False,
    independent_rows: bool = False,
    sheet: str | int | None = None,
    columns: ColumnMap | None = None,
    skip_bad_rows: bool = False,
) -> Validation:
    """Return the validation of the column `score`, not fitted on `table`, against `outcome`.

    Patient and age columns are detected by name, unless `independent_rows` or `no_age` is set.
    Rows with an unknown outcome are counted and excluded. `transferred` holds yes or no, or the
    number of embryos transferred; in that case `outcome` is the number that implanted, and only
    none and all are known outcomes.

    `scores` is a second table, or a result such as that of `rank` or `counsel`, that holds the
    scores. Its rows are joined by patient, and by cycle and embryo where both tables have them.
    """
    if scale not in ("auto", "probability", "percent", "score"):
        raise InputError("The scale must be auto, probability, percent or score.")
    if patient and independent_rows:
        raise InputError("{parameter} excludes a patient column.", parameter="independent_rows")
    if age and no_age:
        raise InputError("{parameter} excludes an age column.", parameter="no_age")
    names = ValidationColumns(
        score=score,
        outcome=outcome,
        patient=patient,
        compare=normalize_names(compare),
        subgroups=normalize_names(subgroups),
        age=age,
        cohort=cohort,
        transferred=transferred,
        lower_is_better=normalize_names(lower_is_better),
        scale=scale,
        no_age=no_age,
        independent_rows=independent_rows,
    )
    options = TableOptions(sheet=sheet, columns=columns, skip_bad_rows=skip_bad_rows)
    data = read_validation_table(table, to_table_source(scores), names, options)
    result = validate_score(
        data.outcomes,
        data.scores,
        patient=data.patients,
        cohort=data.cohorts,
        age=data.ages,
        others=data.comparators,
        subgroups=data.subgroups,
        score_name=data.score_name,
        outcome_name=data.outcome_name,
        lower_is_better=data.lower_is_better,
        probability=None if scale == "auto" else scale != "score",
        threshold=threshold / data.divisor if threshold and threshold > 1 else threshold,
        bootstrap=bootstrap,
        seed=seed,
        excluded=data.exclusions,
    )
    notes = list(result.notes)
    if result.is_probability and data.is_scale_inferred:
        notes.append(
            f"{result.score} lies between 0 and 1, so it was taken as the probability of "
            f"{result.outcome}. If it is only a score, as many vendors' are, calibration and net "
            "benefit mean nothing: set the scale to score. The AUC is the same either way."
        )
    return replace(result, notes=(*notes, *data.notes), bad_cells=data.bad_cells)

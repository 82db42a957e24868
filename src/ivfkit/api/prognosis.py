"""`counsel`, `transfer` and `scorecard`."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Unpack

from ivfkit.domain.columns import STANDARD
from ivfkit.domain.errors import InputError
from ivfkit.domain.options import AnyPath
from ivfkit.io.tables.column_map import match_headers
from ivfkit.io.tables.options import TableOptions
from ivfkit.io.tables.reader import ColumnMap, TableSource
from ivfkit.outcomes.tables.inputs import read_inputs
from ivfkit.prognosis.inputs import add_grade_features
from ivfkit.prognosis.live_birth.model import TASK as LIVE_BIRTH
from ivfkit.prognosis.live_birth.prediction import INPUTS as COUNSEL_INPUTS
from ivfkit.prognosis.live_birth.prediction import Counsel, predict_live_birth
from ivfkit.prognosis.patients import CHECKED_RISKS, PatientValues, read_patient_inputs
from ivfkit.prognosis.results import PatientResults
from ivfkit.prognosis.scorecard.published import PUBLISHED_SCORECARD
from ivfkit.prognosis.scorecard.scoring import PatientScore, score_patients
from ivfkit.prognosis.scorecard.serialization import load_scorecard
from ivfkit.prognosis.serialization import load_prognosis_model
from ivfkit.prognosis.transfer.model import TASK as TRANSFER
from ivfkit.prognosis.transfer.prediction import INPUTS as TRANSFER_INPUTS
from ivfkit.prognosis.transfer.prediction import THAW_SURVIVAL, TransferAdvice, predict_transfer
from ivfkit.prognosis.transfer.ranking_table import fill_from_ranking
from ivfkit.ranking.outcomes.serialization import is_embryo_model
from ivfkit.reports.writers import to_table_source

if TYPE_CHECKING:
    from ivfkit.ranking.outcomes.prediction import PairAdvice
    from ivfkit.ranking.results import Ranking

# Evaluated lazily, so that `help()` works without importing the ranking package.
type RankingSource = TableSource | Ranking
type PairAdviceList = list[PairAdvice]

_EMBRYO_ROWS_NOTE = (
    "Each row was taken as a patient. If the rows are embryos, rank them and give the result as "
    "the ranking."
)


def counsel(
    table: TableSource | None = None,
    *,
    model: AnyPath | None = None,
    explain: bool = False,
    sheet: str | int | None = None,
    columns: ColumnMap | None = None,
    skip_bad_rows: bool = False,
    **patient: Unpack[PatientValues],
) -> PatientResults[Counsel]:
    """Return the live-birth probability for each row of `table`, or for one `patient`.

    Only `age` is required: `counsel(age=36)`. The result is for before treatment or, given
    `oocytes`, for after retrieval. `explain` fills `moved_by` for a table; one patient always
    has it.
    """
    _, submodels = load_prognosis_model(model, LIVE_BIRTH)
    options = TableOptions(sheet=sheet, columns=columns, skip_bad_rows=skip_bad_rows)
    patients = read_patient_inputs(table, COUNSEL_INPUTS, patient, options)
    return predict_live_birth(submodels, patients, explain=explain or patients.frame.height == 1)


def transfer(
    table: TableSource | None = None,
    *,
    ranking: RankingSource | None = None,
    model: AnyPath | None = None,
    thaw_survival: float = THAW_SURVIVAL,
    policy: AnyPath | None = None,
    sheet: str | int | None = None,
    columns: ColumnMap | None = None,
    skip_bad_rows: bool = False,
    **patient: Unpack[PatientValues],
) -> PatientResults[TransferAdvice] | PairAdviceList:
    """Return the outcomes of one embryo, two together and two in turn, per row or for `patient`.

    Only `age` is required; `stage` and `embryos_available` matter most after it. If missing, they
    are read from `ranking`: the result of `rank`, or its CSV or XLSX. `thaw_survival` is the
    probability that the second embryo of two in turn survives thawing.

    If `model` is an embryo model from `train_outcome`, `table` has a row per embryo, and each
    patient's result is for her first two embryos as `rank` orders them under `policy`.
    """
    if not 0 <= thaw_survival <= 1:
        raise InputError(f"thaw_survival must be from 0 to 1, not {thaw_survival:g}.")
    if is_embryo_model(model, TRANSFER):
        from ivfkit.ranking.inputs.loader import InputOptions
        from ivfkit.ranking.outcomes.prediction import advise_embryo_transfers

        if ranking is not None:
            raise InputError(
                "An embryo model ranks the embryos itself. Leave out {parameter}.",
                parameter="ranking",
            )
        reading = InputOptions(sheet=sheet, columns=columns, skip_bad_rows=skip_bad_rows)
        return advise_embryo_transfers(model or "", table, patient, thaw_survival, reading, policy)
    if policy is not None:
        raise InputError(
            "A policy orders embryos, so {parameter} must be an embryo model.", parameter="model"
        )
    _, submodels = load_prognosis_model(model, TRANSFER)
    options = TableOptions(sheet=sheet, columns=columns, skip_bad_rows=skip_bad_rows)
    patients = read_patient_inputs(table, TRANSFER_INPUTS, patient, options)
    uses_grades = any("grade" in submodel.inputs for submodel in submodels.values())
    if ranking is not None:
        patients = fill_from_ranking(patients, to_table_source(ranking), uses_grades=uses_grades)
    elif match_headers(STANDARD["embryo"], patients.unread_headers):
        patients = replace(patients, notes=(*patients.notes, _EMBRYO_ROWS_NOTE))
    patients = add_grade_features(patients, strict=uses_grades, skip_bad_rows=skip_bad_rows)
    return predict_transfer(submodels, patients, thaw_survival)


def scorecard(
    table: TableSource | None = None,
    *,
    model: AnyPath | None = None,
    sheet: str | int | None = None,
    columns: ColumnMap | None = None,
    skip_bad_rows: bool = False,
    patient: Mapping[str, object] | None = None,
    **values: object,
) -> list[PatientScore]:
    """Return the score of each row of `table`, or of one patient: `age=34, amh="15 pmol/L"`.

    Without `model` this is the published card, whose indicators are `age`, `bmi`, `fsh`, `afc`,
    `amh`, `oocytes` and `endometrium`. A missing one gives the range of possible scores.
    `patient` takes the same values as a dict, for names that are not valid keywords.
    """
    card = PUBLISHED_SCORECARD if model is None else load_scorecard(Path(model))[0]
    options = TableOptions(sheet=sheet, columns=columns, skip_bad_rows=skip_bad_rows)
    values = {**(patient or {}), **values}
    inputs = read_inputs(table, card.features, card.names, values, options, CHECKED_RISKS)
    return score_patients(card, inputs)

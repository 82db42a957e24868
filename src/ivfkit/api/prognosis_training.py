"""Training and recalibration of the prognosis models; apart, as it loads SciPy and scikit-learn."""

from dataclasses import replace
from pathlib import Path

from ivfkit.domain.columns.outcomes import CycleStep
from ivfkit.domain.errors import InputError
from ivfkit.domain.options import AnyPath, Names, check_ranges, normalize_names
from ivfkit.io.model_file import check_model_destination
from ivfkit.io.tables.options import TableOptions
from ivfkit.io.tables.reader import ColumnMap, TableSource
from ivfkit.model_selection.parallel import ProgressCallback, ignore_progress
from ivfkit.outcomes.tables.columns import FeatureOptions
from ivfkit.outcomes.tables.training import read_training_table
from ivfkit.prognosis.dataset import CycleTableOptions, read_cycles
from ivfkit.prognosis.live_birth.model import TASK as LIVE_BIRTH
from ivfkit.prognosis.recalibration import recalibrate_submodels
from ivfkit.prognosis.scorecard.comparison import compare_cards
from ivfkit.prognosis.scorecard.serialization import ScorecardConfig, load_scorecard, save_scorecard
from ivfkit.prognosis.scorecard.training import ScorecardReport, train_card
from ivfkit.prognosis.serialization import SHIPPED_MODELS, load_prognosis_model
from ivfkit.prognosis.training import (
    LIVE_BIRTH_TASK,
    TRANSFER_TASK,
    PrognosisTrainingSummary,
    save_and_summarise,
    train_from_tables,
)
from ivfkit.prognosis.transfer.model import TASK as TRANSFER

_SHIPPED_BY_COMMAND = {"counsel": SHIPPED_MODELS[LIVE_BIRTH], "transfer": SHIPPED_MODELS[TRANSFER]}
_NO_EMBRYO_COUNT_NOTE = (
    "The table has no embryos_transferred, so the share of cycles that reach a transfer was left "
    "as it was. If yours differs, the chance per cycle is right but the chance per transfer is not."
)


def train_counsel(
    *tables: TableSource,
    output: AnyPath | None = None,
    outcome: str | None = None,
    transferred: str | None = None,
    patient: str | None = None,
    seed: int = 0,
    sheet: str | int | None = None,
    columns: ColumnMap | None = None,
    skip_bad_rows: bool = False,
) -> PrognosisTrainingSummary:
    """Fit the live-birth model of `counsel`, save it to `output` and return its held-out results.

    `tables` have a row per fresh cycle started, with `live_birth` from the fresh transfer and
    `embryos_transferred`, or are the HFEA register.
    """
    table_options = TableOptions(sheet=sheet, columns=columns, skip_bad_rows=skip_bad_rows)
    options = CycleTableOptions(outcome, transferred, patient, table_options)
    return train_from_tables(LIVE_BIRTH_TASK, tables, options, output=output, seed=seed)


def train_transfer(
    *tables: TableSource,
    output: AnyPath | None = None,
    outcome: str | None = None,
    transferred: str | None = None,
    patient: str | None = None,
    seed: int = 0,
    sheet: str | int | None = None,
    columns: ColumnMap | None = None,
    skip_bad_rows: bool = False,
) -> PrognosisTrainingSummary:
    """Fit the model of `transfer`, save it to `output` and return its held-out results.

    `tables` have a row per fresh transfer, with `embryos_transferred` and `babies` (born alive),
    or are the HFEA register. `grade` and `second_grade` are used if present.
    """
    table_options = TableOptions(sheet=sheet, columns=columns, skip_bad_rows=skip_bad_rows)
    options = CycleTableOptions(outcome, transferred, patient, table_options)
    return train_from_tables(TRANSFER_TASK, tables, options, output=output, seed=seed)


def recalibrate(
    *tables: TableSource,
    model: AnyPath = "counsel",
    output: AnyPath | None = None,
    outcome: str | None = None,
    transferred: str | None = None,
    patient: str | None = None,
    seed: int = 0,
    sheet: str | int | None = None,
    columns: ColumnMap | None = None,
    skip_bad_rows: bool = False,
) -> PrognosisTrainingSummary:
    """Recalibrate `model` on 100 or more local cycles, save it to `output` and return the results.

    `model` is `"counsel"` or `"transfer"` for a shipped model, or a file of either kind. `tables`
    are those that `train_counsel` or `train_transfer` takes.
    """
    path = _SHIPPED_BY_COMMAND.get(model, model) if isinstance(model, str) else model
    task_name, submodels = load_prognosis_model(path, LIVE_BIRTH, TRANSFER)
    task = TRANSFER_TASK if task_name == TRANSFER else LIVE_BIRTH_TASK
    check_model_destination(output)
    check_ranges(seed=seed)
    table_options = TableOptions(sheet=sheet, columns=columns, skip_bad_rows=skip_bad_rows)
    options = CycleTableOptions(outcome, transferred, patient, table_options)
    data = read_cycles(tables, task_name, options, require_embryo_count=task is TRANSFER_TASK)
    if data.cycles["embryos_transferred"].has_nulls():
        data = replace(data, notes=(*data.notes, _NO_EMBRYO_COUNT_NOTE))
    updated, held_out, adjustments = recalibrate_submodels(task, submodels, data.cycles, seed)
    return save_and_summarise(task, updated, data, held_out, adjustments, output=output, seed=seed)


def train_scorecard(
    table: TableSource,
    outcome: str | None = None,
    *,
    output: AnyPath | None = None,
    update: AnyPath | None = None,
    patient: str | None = None,
    inputs: Names = (),
    ignore: Names = (),
    allow_leak: Names = (),
    force: Names = (),
    known_at: str | None = None,
    paper_weights: bool | None = None,
    seed: int | None = None,
    sheet: str | int | None = None,
    columns: ColumnMap | None = None,
    skip_bad_rows: bool = False,
    progress: ProgressCallback = ignore_progress,
) -> ScorecardReport:
    """Fit a scorecard on `table`, save it to `output` and return its cross-validated results.

    BMI and the indicators in `force` skip the screening. `update` is an earlier card: `table` then
    holds the old and the new cycles, that card's settings are the defaults, and the result's
    `changes` lists the differences.
    """
    old_card, defaults, old_cycle_count = None, ScorecardConfig(), 0
    if update is not None:
        old_card, defaults, old_cycle_count = load_scorecard(Path(update))
    config = ScorecardConfig(
        outcome or defaults.outcome,
        patient or defaults.patient,
        normalize_names(inputs) or defaults.inputs,
        normalize_names(ignore) or defaults.ignore,
        normalize_names(allow_leak) or defaults.allow_leak,
        normalize_names(force) or defaults.force,
        known_at or defaults.known_at,
        defaults.paper_weights if paper_weights is None else paper_weights,
        defaults.seed if seed is None else seed,
    )
    check_model_destination(output)
    check_ranges(seed=config.seed)
    moment = None if config.known_at is None else CycleStep.from_name(config.known_at)
    cycles = read_training_table(
        table,
        config.outcome,
        FeatureOptions(config.inputs, config.ignore, config.allow_leak, moment, numbers_only=True),
        TableOptions(sheet=sheet, columns=columns, skip_bad_rows=skip_bad_rows),
        patient=config.patient,
        clean_ranges=True,
    )
    if len(cycles.data) < old_cycle_count:
        raise InputError(
            f"{update} was fitted on {old_cycle_count:,} cycles, and this table has "
            f"{len(cycles.data):,}. A card stores no cycles, so an update needs the old ones and "
            "the new in one table."
        )
    report = train_card(cycles, config, progress)
    if old_card is not None:
        row_ids = cycles.rows.rows()
        changes = compare_cards(old_card, report.card, old_cycle_count, cycles.data, row_ids)
        report = replace(report, changes=changes)
    if output is not None:
        save_scorecard(report, cycles, config, Path(output))
    return report

"""The Python API of `predict`, `profiles` and `train outcome`."""

from collections.abc import Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING

from ivfkit.domain.columns import OUTCOME, name_key
from ivfkit.domain.columns.outcomes import CycleStep
from ivfkit.domain.errors import InputError
from ivfkit.domain.options import AnyPath, Names, check_ranges, normalize_names
from ivfkit.io.model_file import check_model_destination, write_model
from ivfkit.io.tables.options import TableOptions
from ivfkit.io.tables.reader import ColumnMap, TableSource
from ivfkit.model_selection.parallel import ProgressCallback, ignore_progress
from ivfkit.outcomes.prediction import Prediction, predict_rows
from ivfkit.outcomes.serialization import TASK, build_model_file, load_outcome_model
from ivfkit.outcomes.tables.columns import FeatureOptions, split_column_names
from ivfkit.outcomes.tables.inputs import read_inputs
from ivfkit.ranking.outcomes.serialization import is_embryo_model

# Training and clustering are imported on use, so that `predict` does not load scikit-learn.
if TYPE_CHECKING:
    from ivfkit.outcomes.training import OutcomeReport
    from ivfkit.ranking.outcomes.training import EmbryoReport
    from ivfkit.ranking.profiles.clustering import Profiles

# Aliases are evaluated lazily, so `help()` needs neither import.
type _TrainingReport = OutcomeReport | EmbryoReport
type _Profiles = Profiles


def predict(
    model: str | PathLike[str],
    table: TableSource | None = None,
    *,
    sheet: str | int | None = None,
    columns: ColumnMap | None = None,
    skip_bad_rows: bool = False,
    patient: Mapping[str, object] | None = None,
    **values: object,
) -> list[Prediction]:
    """Return a prediction by `model` for each row of `table`, or for one patient (`age=34`).

    `table` needs a column for every input. A blank cell is listed in `missing` and widens the
    interval. `patient` takes one patient's values as a dict.
    """
    options = TableOptions(sheet=sheet, columns=columns, skip_bad_rows=skip_bad_rows)
    values = {**(patient or {}), **values}
    if is_embryo_model(model, TASK):
        from ivfkit.ranking.outcomes.prediction import predict_embryos

        return predict_embryos(model, table, values, options)
    fitted, scope = load_outcome_model(Path(model))
    features = [encoder.feature for encoder in fitted.encoders]
    optional = [f.name for f in features] if table is None else ["donor_eggs", "donor_age"]
    inputs = read_inputs(table, features, optional, values, options)
    return predict_rows(
        fitted, scope, inputs.values, inputs.rows, inputs.notes, inputs.unseen_levels
    )


def profiles(
    table: TableSource,
    outcome: str | None = None,
    *,
    clusters: int | None = None,
    target: str | None = None,
    as_of: float | None = None,
    patient: str | None = None,
    transfer: str | None = None,
    seed: int = 0,
    sheet: str | int | None = None,
    columns: ColumnMap | None = None,
    skip_bad_rows: bool = False,
) -> _Profiles:
    """Return k-means clusters of the embryos' event times, with each cluster's `outcome` rate.

    An event is used if half of the embryos have it, and an embryo if it has half of those events.
    As in `train_outcome`, an untransferred embryo's outcome is unknown.
    """
    from ivfkit.ranking.inputs.sources import open_embryo_table
    from ivfkit.ranking.profiles.clustering import compute_profiles

    check_ranges(seed=seed)
    source = open_embryo_table(table, (), sheet=sheet, columns=columns)
    return compute_profiles(
        source,
        outcome,
        clusters=clusters,
        target=target,
        as_of=as_of,
        patient=patient,
        transfer=transfer,
        seed=seed,
        skip_bad_rows=skip_bad_rows,
    )


def train_outcome(
    table: TableSource,
    outcome: str | None = None,
    *,
    output: AnyPath | None = None,
    patient: str | None = None,
    date: str | None = None,
    method: Names = (),
    inputs: Names = (),
    ignore: Names = (),
    allow_leak: Names = (),
    known_at: str | None = None,
    select_features: bool = False,
    target: str | None = None,
    as_of: float | None = None,
    transfer: str | None = None,
    images: AnyPath | Sequence[AnyPath] = (),
    times: AnyPath | None = None,
    interval: float | None = None,
    start: float | None = None,
    seed: int = 0,
    sheet: str | int | None = None,
    columns: ColumnMap | None = None,
    skip_bad_rows: bool = False,
    progress: ProgressCallback = ignore_progress,
) -> _TrainingReport:
    """Fit a calibrated model of the binary `outcome`, save it to `output` and return its report.

    All families are compared unless `method` names some. Validation uses the latest cycles by
    `date`, or else nested folds grouped by patient. A column that leaks the outcome is excluded and
    listed in `data.left_out`, unless it is in `allow_leak`.

    A table with an embryo column or event times has one row per embryo, and gives a model for
    `rank` and `transfer` too. Only such a table takes `target`, `as_of` (hours), `transfer` and
    `images`; by default it is fitted with the embryo-uterus likelihood.
    """
    from ivfkit.outcomes.comparison import ModelSelectionConfig
    from ivfkit.outcomes.estimators.registry import select_families
    from ivfkit.outcomes.tables.training import read_training_table
    from ivfkit.outcomes.training import train_outcome_model
    from ivfkit.ranking.outcomes.dataset import (
        EmbryoTrainingOptions,
        is_embryo_table,
        train_embryos,
    )
    from ivfkit.ranking.outcomes.training import METHOD

    check_model_destination(output)
    check_ranges(seed=seed)
    methods = split_column_names(normalize_names(method))
    step = None if known_at is None else CycleStep.from_name(known_at)
    feature_options = FeatureOptions(
        normalize_names(inputs), normalize_names(ignore), normalize_names(allow_leak), step
    )
    table_options = TableOptions(sheet=sheet, columns=columns, skip_bad_rows=skip_bad_rows)
    source = table_options.open_table(table, [OUTCOME.at(outcome)])
    directories = (images,) if isinstance(images, str | PathLike) else tuple(images)
    options = EmbryoTrainingOptions(
        target=target,
        as_of=as_of,
        transfer=transfer,
        images=directories,
        times=times,
        interval=interval,
        start=start,
    )
    if options != EmbryoTrainingOptions() or is_embryo_table(source):
        if known_at or select_features:
            raise InputError(
                "For a table of embryos, use --as-of in place of --known-at, and --inputs in place "
                "of --select-features."
            )
        uses_embryo_uterus = {name_key(name) for name in methods} <= {"logistic", name_key(METHOD)}
        config = ModelSelectionConfig(
            () if uses_embryo_uterus else select_families(methods), False, seed, progress
        )
        return train_embryos(
            source,
            outcome,
            options,
            feature_options,
            config,
            output=output,
            patient=patient,
            date=date,
            skip_bad_rows=skip_bad_rows,
        )
    families = select_families(methods)
    cycles = read_training_table(
        source, outcome, feature_options, table_options, patient=patient, date=date
    )
    config = ModelSelectionConfig(families, select_features, seed, progress)
    model, report = train_outcome_model(
        cycles.data, cycles.summary, config, cycles.ages, cycles.dates
    )
    if output is not None:
        write_model(build_model_file(model, report, cycles, seed), Path(output))
    return report

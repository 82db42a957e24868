"""Training the submodels of a live-birth or transfer model, and the summary of a training run."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import product

import polars as pl

from ivfkit.domain.errors import InputError
from ivfkit.domain.estimate import Estimate
from ivfkit.domain.options import AnyPath, DataFrame, check_ranges
from ivfkit.io.model_file import check_model_destination
from ivfkit.io.tables.reader import TableSource
from ivfkit.prognosis import evaluation
from ivfkit.prognosis.dataset import CycleDataset, CycleTableOptions, read_cycles
from ivfkit.prognosis.evaluation import SubmodelPerformance, evaluate_submodel
from ivfkit.prognosis.live_birth import model as live_birth
from ivfkit.prognosis.model import PrognosisModel, Submodel
from ivfkit.prognosis.serialization import save_prognosis_model
from ivfkit.prognosis.transfer import model as transfer
from ivfkit.reports.document import Document
from ivfkit.stats.intervals import compute_wald_interval


@dataclass(frozen=True)
class PrognosisTask:
    """The task-specific steps of training. `row_filters` selects each submodel's cycles."""

    name: str
    row_filters: Mapping[str, pl.Expr]
    can_fit: Callable[[pl.DataFrame], bool]
    data_requirement: str
    fit: Callable[[str, str, pl.DataFrame], Submodel]
    predict: evaluation.CyclePredictor


LIVE_BIRTH_TASK = PrognosisTask(
    live_birth.TASK,
    live_birth.ROW_FILTERS,
    live_birth.has_enough_cycles,
    f"{live_birth.MIN_CYCLES:,} cycles, at least {live_birth.MIN_CLASS_SIZE} of them with a "
    "birth and as many without",
    live_birth.fit_live_birth,
    evaluation.predict_births,
)
TRANSFER_TASK = PrognosisTask(
    transfer.TASK,
    transfer.ROW_FILTERS,
    transfer.has_enough_transfers,
    f"{transfer.MIN_TRANSFERS} transfers, with {transfer.MIN_BIRTHS_PER_STRATEGY} births after one "
    f"embryo and as many after two, {transfer.MIN_MULTIPLES} of them twins (the outcome is the "
    "number of babies, not yes or no)",
    transfer.fit_transfer,
    evaluation.predict_transfers,
)


@dataclass(frozen=True)
class SubmodelAdjustment:
    """A submodel's recalibration, and its performance on the local cycles `before` it."""

    part: str
    changes: Mapping[str, float]
    before: SubmodelPerformance | None
    """`None` if the submodel had too few cycles and reused another submodel's changes."""


@dataclass(frozen=True)
class CoefficientEstimate:
    """A coefficient in log-odds: the spline's value `at` a knot, relative to its first knot."""

    part: str
    effect: str
    at: str
    value: Estimate


@dataclass(frozen=True)
class PrognosisTrainingSummary:
    """The result of `train_counsel`, `train_transfer` and `recalibrate`."""

    task: str
    model: str | None
    """The path of the saved model."""
    populations: dict[str, str]
    cycles: int
    births: int
    exclusions: dict[str, int]
    blank_inputs: dict[str, int]
    """Missing values per input, which the fit imputed by their conditional mean."""
    held_out: tuple[SubmodelPerformance, ...]
    adjustments: tuple[SubmodelAdjustment, ...]
    effects: tuple[CoefficientEstimate, ...]
    notes: tuple[str, ...]

    def to_document(self) -> Document:
        from ivfkit.prognosis.training_report import build_training_document

        return build_training_document(self)

    def to_frame(self) -> DataFrame:
        from ivfkit.prognosis.training_report import build_training_frame

        return build_training_frame(self)


def train_submodels(
    task: PrognosisTask, cycles: pl.DataFrame, source: str, seed: int
) -> tuple[PrognosisModel, tuple[SubmodelPerformance, ...]]:
    """Return every submodel that `cycles` support, fitted on all, and its held-out performance."""
    model, results = {}, []
    for name, row_filter in task.row_filters.items():
        if task.can_fit(rows := cycles.filter(row_filter)):
            fit = partial(task.fit, name, source)
            results.append(
                evaluate_submodel(name, rows, fit, task.predict, can_fit=task.can_fit, seed=seed)
            )
            model[name] = fit(rows)
    if not model:
        raise InputError(
            f"A {task.name} model needs {task.data_requirement}. The {cycles.height:,} usable rows "
            "do not meet that. `ivfkit recalibrate` adjusts a shipped model with fewer."
        )
    return model, tuple(results)


def train_from_tables(
    task: PrognosisTask,
    tables: Sequence[TableSource],
    options: CycleTableOptions,
    *,
    output: AnyPath | None,
    seed: int,
) -> PrognosisTrainingSummary:
    """Train the model of `task` on `tables`, save it to `output` and return the summary."""
    check_model_destination(output)
    check_ranges(seed=seed)
    data = read_cycles(tables, task.name, options)
    model, held_out = train_submodels(task, data.cycles, data.source, seed)
    return save_and_summarise(task, model, data, held_out, output=output, seed=seed)


def save_and_summarise(
    task: PrognosisTask,
    model: PrognosisModel,
    data: CycleDataset,
    held_out: tuple[SubmodelPerformance, ...],
    adjustments: tuple[SubmodelAdjustment, ...] = (),
    *,
    output: AnyPath | None,
    seed: int,
    remarks: Sequence[str] = (),
) -> PrognosisTrainingSummary:
    """Save `model` to `output`, if given, with `remarks` in its card, and return the summary."""
    results = {result.part: result for result in held_out}
    if output is not None:
        save_prognosis_model(model, output, task.name, data.cycles, results, seed, remarks)
    null_counts: dict[str, int] = {}
    for name, submodel in model.items():
        rows = data.cycles.filter(task.row_filters[name])
        for column in submodel.inputs:
            null_counts[column] = max(null_counts.get(column, 0), rows[column].null_count())
    skipped = [name for name in task.row_filters if name not in results]
    consequence = "not recalibrated on its own cycles" if adjustments else "left out of the model"
    notes = [f"Too few cycles for the part {name}, which was {consequence}." for name in skipped]
    return PrognosisTrainingSummary(
        task=task.name,
        model=None if output is None else str(output),
        populations={name: submodel.scope.population for name, submodel in model.items()},
        cycles=data.cycles.height,
        births=int(data.cycles["live_birth"].sum()),
        exclusions=data.exclusions,
        blank_inputs={column: count for column, count in null_counts.items() if count},
        held_out=held_out,
        adjustments=adjustments,
        effects=tuple(_iter_coefficients(model)),
        notes=(*data.notes, *notes),
    )


def _iter_coefficients(model: PrognosisModel) -> Iterator[CoefficientEstimate]:
    for name, submodel in model.items():
        glm = submodel.fitted
        for effect, indices in glm.formula.coefficient_indices.items():
            knots = (
                [f"{s.column} {knot:g} against {s.knots[0]:g}" for knot in s.knots[1:]]
                for s in glm.formula.effects[effect].curves
            )
            for labels, i in zip(product(*knots), indices, strict=True):
                value = compute_wald_interval(float(glm.coefficients[i]), glm.covariance[i, i])
                yield CoefficientEstimate(name, effect, ", ".join(labels), value)

"""The result of `train grader`."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from ivfkit.domain.options import DataFrame
from ivfkit.domain.scale import GradingScale
from ivfkit.grading.models.ensemble import TrainedGrader
from ivfkit.grading.models.perceptron import PerceptronDesign
from ivfkit.grading.models.scorers import DEEP_HEADS
from ivfkit.grading.training.evaluation import ScaleEvaluation
from ivfkit.grading.training.trainer import GraderTrainingResult
from ivfkit.io.tables.reader import BadCell
from ivfkit.reports.document import Document


@dataclass(frozen=True, kw_only=True)
class GraderReport:
    """`held_out`, `test`, `min_confidence` and `blend` are by scale.

    `blend` is each head's share in a deep model. A genetic search leaves its fittest `designs`
    and, in `search`, the least validation error after each generation.
    """

    model: Path
    name: str
    method: str
    scales: tuple[GradingScale, ...]
    images: int
    groups: int
    evaluation: str
    held_out: dict[str, ScaleEvaluation]
    test: dict[str, ScaleEvaluation] | None
    min_confidence: dict[str, float]
    blend: dict[str, dict[str, float]]
    designs: tuple[PerceptronDesign, ...]
    search: tuple[float, ...]
    cautions: tuple[str, ...]
    notes: tuple[str, ...]
    bad_cells: tuple[BadCell, ...]

    def to_document(self) -> Document:
        from ivfkit.grading.training.report import build_grader_document

        return build_grader_document(self)

    def to_frame(self) -> DataFrame:
        from ivfkit.grading.training.report import build_grader_frame

        return build_grader_frame(self)


def create_grader_report(
    path: Path,
    training_result: GraderTrainingResult,
    grader: TrainedGrader,
    test: dict[str, ScaleEvaluation] | None,
    notes: Sequence[str],
    bad_cells: tuple[BadCell, ...],
) -> GraderReport:
    links = {scale.name: link for scale, link in zip(grader.scales, grader.links, strict=True)}
    blend = {}
    for index, (name, link) in enumerate(links.items() if grader.scorer.head_count > 1 else ()):
        influence = link.weights * training_result.fitted.scores[:, index].std(axis=0)
        blend[name] = dict(
            zip(DEEP_HEADS, (influence / (influence.sum() or 1)).tolist(), strict=False)
        )
    return GraderReport(
        model=path,
        name=grader.settings.name,
        method=grader.settings.method,
        scales=grader.scales,
        images=training_result.model.card.counts["images"],
        groups=training_result.model.card.counts["groups"],
        evaluation=training_result.fitted.evaluation,
        held_out=training_result.held_out,
        test=test,
        min_confidence={name: link.min_probability for name, link in links.items()},
        blend=blend,
        designs=tuple(dict.fromkeys(grader.settings.designs)),
        search=training_result.fitted.search,
        cautions=tuple(_list_cautions(training_result, grader)),
        notes=tuple(notes),
        bad_cells=bad_cells,
    )


def _list_cautions(training_result: GraderTrainingResult, grader: TrainedGrader) -> Iterator[str]:
    for name, result in training_result.held_out.items():
        if result.accuracy is None:
            yield f"No held-out image has an agreed {name}, so it is untested. Do not rely on it."
        elif not result.beats_commonest:
            yield (
                f"For {name}, the model does not beat the commonest class: its accuracy is "
                f"{result.accuracy:.2f}, and always giving that class scores "
                f"{result.commonest:.2f}. Do not rely on it; check the labels, or add images."
            )
    if not (scale := grader.scales[0]).best_first:
        yield (
            f"Nothing says whether {scale.labels[0]} or {scale.labels[-1]} is the better grade. "
            "Grading needs no more; for ranking, name the better one with --best."
        )
    if training_result.model.card.holds_training_data:
        yield (
            "The model holds the names and small pictures of the training embryos, to show similar "
            "ones. Keep it as private as the records, or train without --examples."
        )

"""The shipped Gardner grader, learned from embryologists' grades."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache

import msgspec
import numpy as np

from ivfkit.domain.grade import EXPANSION_NAMES, Call, Gardner
from ivfkit.domain.typing import FloatArray
from ivfkit.grading.examination import GraderViews, average_latents, examine_embryo
from ivfkit.grading.models.calibration import (
    LABELS,
    GardnerCalibration,
    compute_score,
)
from ivfkit.grading.models.network import GraderNetwork, GraderOutput
from ivfkit.grading.quality_checks import Examination
from ivfkit.grading.results import GradingResult
from ivfkit.grading.rules import SHED_ZONA
from ivfkit.imaging.inference import requested_provider
from ivfkit.imaging.measurements import Measurements
from ivfkit.imaging.weights import NETWORK_PREFIX, select_prefix
from ivfkit.io.images import Photograph
from ivfkit.io.model_file import SHIPPED_MODEL_DIRECTORY, ModelFile, read_model

TASK = "gardner"
SHIPPED_GRADER = SHIPPED_MODEL_DIRECTORY / "grader.ivfkit"
_UNCERTAIN_DEVIATIONS = 0.8  # more gives steadier grades, from more crops
_MAX_VIEWS = 3
PART_NAMES = {"expansion": "expansion", "icm": "ICM", "te": "TE"}


class GardnerGrader:
    """A network and the calibration of its latents."""

    def __init__(self, model: ModelFile) -> None:
        parameters = model.card.parameters
        self.name: str = parameters["name"]
        self.calibration = msgspec.convert(parameters["calibration"], GardnerCalibration)
        self.network = GraderNetwork(select_prefix(NETWORK_PREFIX, model.arrays))

    def examine_planes(self, planes: Sequence[Photograph]) -> Examination[GraderOutput]:
        return examine_embryo(planes, self.network, self._needs_another_view)

    def _needs_another_view(self, views: GraderViews) -> bool:
        return len(views) < _MAX_VIEWS and self.calibration.is_grade_uncertain(
            average_latents(views), _UNCERTAIN_DEVIATIONS / len(views)
        )

    def assign_grade(
        self, result: GradingResult, examination: Examination[GraderOutput], photo: Photograph
    ) -> GradingResult:
        """Return `result` with its grade, probabilities and score, unless there is an issue."""
        if examination.issue or (m := result.measurements) is None:
            return result
        latents = average_latents(examination.views)
        hatched = m.zona_cover < SHED_ZONA.at and not examination.views[0].is_truncated
        probabilities = self.calibration.compute_probabilities(latents, hatched=hatched)
        indices = self.calibration.select_grade(latents, hatched=hatched)
        parts = dict(zip(LABELS, probabilities[: len(indices)], strict=False))
        calls = zip(parts.items(), indices, strict=True)
        gardner = Gardner(*(_create_call(*part, index, m) for part, index in calls))
        summary = "; ".join(
            f"{PART_NAMES[part]} {format_probabilities(LABELS[part], values)}"
            for part, values in parts.items()
        )
        name = EXPANSION_NAMES[int(gardner.expansion.likeliest)].capitalize()
        return replace(
            result.with_gardner(gardner),
            reason=f"{name}: {summary}.",
            gardner_probabilities={
                part: dict(zip(LABELS[part][::-1], values[::-1].tolist(), strict=True))
                for part, values in parts.items()
            },
            score=compute_score(probabilities),
            score_margin=self.calibration.compute_score_margin(latents),
        )


def format_probabilities(labels: Sequence[str], probabilities: FloatArray) -> str:
    """Return the labels of at least 5%, most probable first: `2 (61%), 3 (35%)`."""
    order = [i for i in np.argsort(-probabilities, kind="stable") if probabilities[i] >= 0.05]
    return ", ".join(f"{labels[i]} ({min(probabilities[i], 0.99):.0%})" for i in order)


def _create_call(part: str, probabilities: FloatArray, index: int, m: Measurements) -> Call:
    runner_up = next(i for i in np.argsort(-probabilities, kind="stable") if i != index)
    label = LABELS[part][index]
    return Call(label, LABELS[part][runner_up], label, label, _describe_measurements(part, m))


def _describe_measurements(part: str, m: Measurements) -> str:
    if part == "te":
        return f"about {m.te_cells:.0f} cells in view, with evenness {m.te_evenness:.2f}"
    if part == "icm":
        if (m.icm_share or 0) < 0.01:
            return "no inner cell mass is outlined in this focal plane; it may lie above or below"
        return (
            f"the inner cell mass takes {m.icm_share:.0%} of the cross-section, "
            f"with compactness {m.icm_compactness:.2f}"
        )
    zona = f"the zona is {m.zona_ratio:.1%} of the diameter"
    return f"the trophectoderm encloses {m.lumen_share:.0%} of the cross-section; {zona}"


def read_shipped_grader_file() -> ModelFile:
    return read_model(SHIPPED_GRADER, TASK)


def get_shipped_grader() -> GardnerGrader:
    """Return the shipped grader on the execution provider that this thread requested."""
    return _load_shipped_grader(requested_provider.get())


@cache
def _load_shipped_grader(provider: str) -> GardnerGrader:
    return GardnerGrader(read_shipped_grader_file())

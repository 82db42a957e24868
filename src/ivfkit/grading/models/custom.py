"""Grading with a lab's model file: a trained grader, or a fine-tuned segmenter."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from ivfkit.domain.errors import InputError
from ivfkit.domain.scale import CUSTOM_SCALE
from ivfkit.grading import segmenter_examination
from ivfkit.grading.examination import examine_embryo
from ivfkit.grading.models import ensemble
from ivfkit.grading.models.attribution import explain_prediction
from ivfkit.grading.models.custom_segmenter import CustomSegmenterGrader
from ivfkit.grading.models.ensemble import TrainedGrader, create_gardner_grade, select_labels
from ivfkit.grading.models.network import GraderNetwork, has_grader_network
from ivfkit.grading.models.ordinal import ABSTAINED
from ivfkit.grading.models.preprocessing import extract_normalized_crop
from ivfkit.grading.models.shipped import PART_NAMES, format_probabilities
from ivfkit.grading.quality_checks import Examination
from ivfkit.grading.results import GradingResult, GradingStatus
from ivfkit.imaging import network
from ivfkit.imaging.serialization import load_segmenter
from ivfkit.imaging.weights import NETWORK_PREFIX, select_prefix
from ivfkit.io.images import Photograph
from ivfkit.io.model_file import MalformedModelError, ModelFile, load_model

NOVELTY_REASON = (
    "It is unlike the images that this model was trained on. Check the focus, the camera and the "
    "embryo's stage, or grade it by eye."
)
_BASELINE_CAUTION = " In testing, this model did not beat always giving the commonest grade."

type Examiner = Callable[[Sequence[Photograph]], Examination[Any]]


def load_examiner(model: ModelFile) -> Examiner:
    """Return the function that finds and measures an embryo with the network in `model`."""
    if has_grader_network(model):
        grader_network = GraderNetwork(select_prefix(NETWORK_PREFIX, model.arrays))
        return partial(examine_embryo, network=grader_network, needs_another_view=lambda _: False)
    return partial(segmenter_examination.examine_planes, network=load_segmenter(model))


class CustomGrader:
    """A grader from `train grader`, with the network that its file holds."""

    def __init__(self, model: ModelFile, *, explain: bool = False) -> None:
        self.ensemble, self._examiner = TrainedGrader(model), load_examiner(model)
        self.name, self._explain = self.ensemble.settings.name, explain
        # A grader on a segmenter gives ranges and no score, and its answers must not change.
        self._gives_ranges = not has_grader_network(model)

    def examine_planes(self, planes: Sequence[Photograph]) -> Examination[Any]:
        return self._examiner(planes)

    def assign_grade(
        self, result: GradingResult, examination: Examination[Any], photo: Photograph
    ) -> GradingResult:
        """Return `result` with the ensemble's grade, or with its reason for abstaining."""
        grader, result = self.ensemble, replace(result, trained=True)
        if not examination.views or examination.issue not in (None, *grader.settings.waived):
            return result
        crop = extract_normalized_crop(examination, photo)
        prediction = grader.predict_crop(crop)
        if grader.is_novel(prediction):
            return replace(result, status=GradingStatus.POOR_IMAGE, reason=NOVELTY_REASON)
        parts = list(zip(grader.scales, prediction.probabilities, strict=True))
        gardner = None
        if grader.scales[0].name != CUSTOM_SCALE:
            gardner = create_gardner_grade(parts, ranges=self._gives_ranges)
            parts = parts if gardner.icm else parts[:1]
        summary = "; ".join(
            f"{PART_NAMES.get(scale.name, '')} {format_probabilities(scale.labels, p)}".strip()
            for scale, p in parts
        )
        indices = select_labels(prediction.probabilities, grader.links)
        if indices[0] == ABSTAINED:
            reason = f"The model is in too much doubt: {summary}. Grade it by eye."
            return replace(result, status=GradingStatus.POOR_IMAGE, reason=reason)
        if self._explain:
            try:
                explanation = explain_prediction(grader, crop.view, prediction, len(parts))
            except MalformedModelError as error:
                raise InputError(f"The model cannot explain its grades: {error}.") from error
            result = replace(result, explanation=explanation)
        caution = "" if grader.settings.beats_commonest else _BASELINE_CAUTION
        reason = f"The lab's model gives {summary}.{caution}"
        result = replace(result, status=GradingStatus.GRADED, reason=reason)
        by_part = {s.name: dict(zip(s.labels, p.tolist(), strict=True)) for s, p in parts}
        if gardner is None:
            label, position = (
                grader.scales[0].labels[indices[0]],
                grader.locate_on_scale(prediction),
            )
            return replace(result, grade=label, probabilities=by_part[CUSTOM_SCALE], scale=position)
        result = replace(result.with_gardner(gardner), gardner_probabilities=by_part)
        if self._gives_ranges:
            return result
        score, margin = grader.compute_gardner_score(prediction)
        return replace(result, score=score, score_margin=margin)


def load_custom_grader(path: Path, *, explain: bool) -> CustomGrader | CustomSegmenterGrader:
    schemas: dict[str, Callable[[ModelFile], CustomGrader | CustomSegmenterGrader]] = {
        ensemble.TASK: partial(CustomGrader, explain=explain),
        network.TASK: lambda model: CustomSegmenterGrader(load_segmenter(model)),
    }
    return load_model(path, schemas)


def load_custom_segmenter(path: Path) -> network.Segmenter:
    """Return the segmenter in a model file, or the shipped one for a grader that holds none."""

    def deserialize_segmenter(model: ModelFile) -> network.Segmenter:
        return (
            network.get_shipped_segmenter() if has_grader_network(model) else load_segmenter(model)
        )

    return load_model(path, dict.fromkeys((ensemble.TASK, network.TASK), deserialize_segmenter))

"""The shipped grader, with outlines and measurements from a lab's fine-tuned segmenter."""

from collections.abc import Sequence
from dataclasses import replace

from ivfkit.grading.examination import replace_maps
from ivfkit.grading.models.network import GraderOutput
from ivfkit.grading.models.shipped import get_shipped_grader
from ivfkit.grading.quality_checks import Examination
from ivfkit.grading.results import GradingResult
from ivfkit.grading.segmenter_examination import examine_planes
from ivfkit.imaging.measurements import measure_embryo
from ivfkit.imaging.network import Segmenter
from ivfkit.imaging.segmentation import refine_crop
from ivfkit.io.images import Photograph


class CustomSegmenterGrader:
    def __init__(self, segmenter: Segmenter) -> None:
        self._segmenter, self._grader, self.name = segmenter, get_shipped_grader(), segmenter.name

    def examine_planes(self, planes: Sequence[Photograph]) -> Examination[GraderOutput]:
        """Return the shipped grader's examination, with the segmenter's maps where it has any."""
        examination = self._grader.examine_planes(planes)
        if examination.measurements is None:
            return examination
        photo, (first, *others) = planes[examination.plane_index], examination.views
        own = examine_planes(planes, self._segmenter)
        is_measured = own.measurements and own.plane_index == examination.plane_index
        outlined = (
            own.views[0]
            if is_measured
            else refine_crop(photo.grey, first.fitted_frame, self._segmenter)
        )
        if outlined is None:
            return examination
        first = replace_maps(first, outlined, photo)
        is_blastocyst = examination.measurements.cavity_share is not None
        measurements = measure_embryo([first], photo.scale, blastocyst=is_blastocyst)
        if is_measured and own.stage is examination.stage:
            measurements = own.measurements or measurements
        return replace(examination, views=(first, *others), measurements=measurements)

    def assign_grade(
        self, result: GradingResult, examination: Examination[GraderOutput], photo: Photograph
    ) -> GradingResult:
        return self._grader.assign_grade(result, examination, photo)

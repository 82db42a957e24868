"""Grading of embryos from their files, on every core."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any, Protocol

from ivfkit.domain.errors import InputError
from ivfkit.grading.models.shipped import get_shipped_grader
from ivfkit.grading.quality_checks import Examination
from ivfkit.grading.results import GradingResult, GradingStatus
from ivfkit.imaging.network import RegionOutput
from ivfkit.imaging.overlays import render_embryo_images
from ivfkit.imaging.parallel import map_in_threads
from ivfkit.io.files import escape_surrogates
from ivfkit.io.image_discovery import EmbryoFiles
from ivfkit.io.images import MAX_FOCAL_PLANES, Photograph, read_focal_planes

PIXEL_SIZES_UM = (0.01, 10.0)


class ImageGrader[Output: RegionOutput](Protocol):
    name: str

    def examine_planes(self, planes: Sequence[Photograph]) -> Examination[Output]: ...

    def assign_grade(
        self, result: GradingResult, examination: Examination[Output], photo: Photograph
    ) -> GradingResult:
        """Return `result`, which holds the findings of `examination`, with any grade added."""


def grade_files(
    embryos: Iterable[EmbryoFiles],
    *,
    model: Path | None = None,
    pixel_size_um: float | None = None,
    pictures: bool = False,
    explain: bool = False,
    read: Callable[[Path], list[Photograph]] = read_focal_planes,
) -> Iterator[GradingResult]:
    """Return a result for each of `embryos`, in order, with only a few images in memory at once."""
    low, high = PIXEL_SIZES_UM
    if pixel_size_um is not None and not low <= pixel_size_um <= high:
        raise InputError(f"A pixel size of {pixel_size_um:g} µm is outside {low:g}-{high:g} µm.")
    grader = load_grader(model, explain=explain)
    grade = partial(
        _grade_embryo, grader=grader, pixel_size_um=pixel_size_um, pictures=pictures, read=read
    )
    return map_in_threads(grade, embryos)


def load_grader(model: Path | None, *, explain: bool = False) -> ImageGrader[Any]:
    """Return the grader for the file `model`, or the shipped one."""
    if model is None:
        grader: ImageGrader[Any] = get_shipped_grader()
    else:
        from ivfkit.grading.models.custom import CustomGrader, load_custom_grader

        if isinstance(grader := load_custom_grader(model, explain=explain), CustomGrader):
            return grader
    if explain:
        raise InputError(
            "--explain needs a --model from `ivfkit train grader`. The shipped grader's grade is "
            "explained by its probabilities, its measurements and --overlays."
        )
    return grader


def _grade_embryo(
    files: EmbryoFiles,
    *,
    grader: ImageGrader[Any],
    pixel_size_um: float | None,
    pictures: bool,
    read: Callable[[Path], list[Photograph]],
) -> GradingResult:
    photos: list[Photograph] = []
    paths: list[Path] = []
    errors = []
    if len(files.planes) > MAX_FOCAL_PLANES:
        errors.append(
            f"{files.name}: It has more than {MAX_FOCAL_PLANES} focal planes. Give fewer."
        )
    for path in () if errors else files.planes:
        try:
            photos += read(path)
            paths += [path] * (len(photos) - len(paths))
        except InputError as error:
            errors.append(f"{escape_surrogates(path.name)}: {error}")
    create_result = partial(
        GradingResult,
        embryo=files.name,
        planes=files.planes,
        folder=files.folder,
        unreadable=tuple(errors),
        model=grader.name,
    )
    if not photos:
        reason = " ".join(errors)
        return create_result(image=files.planes[0], status=GradingStatus.UNREADABLE, reason=reason)

    examination = grader.examine_planes(photos)
    photo, measurements = photos[examination.plane_index], examination.measurements
    if measurements and (pixel_size_um := pixel_size_um or photo.pixel_size_um):
        measurements = measurements.with_pixel_size(pixel_size_um)
    result = create_result(
        image=paths[examination.plane_index],
        status=examination.status,
        reason=examination.reason,
        stage=examination.stage,
        measurements=measurements,
        pictures=render_embryo_images(photo, examination.views[:1]) if pictures else None,
    )
    return grader.assign_grade(result, examination, photo)

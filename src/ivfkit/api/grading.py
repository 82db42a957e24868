"""`ivfkit grade`."""

import os
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import replace
from pathlib import Path

from ivfkit.domain.errors import InputError
from ivfkit.domain.options import AnyPath
from ivfkit.grading.pipeline import grade_files
from ivfkit.grading.results import GradingResult
from ivfkit.imaging.overlays import render_side_by_side
from ivfkit.io.files import make_private_directory, write_atomically
from ivfkit.io.image_discovery import OVERLAY_SUFFIX, find_embryos


def grade(
    images: AnyPath | Iterable[AnyPath],
    *,
    model: AnyPath | None = None,
    pixel_size_um: float | None = None,
    overlays: AnyPath | None = None,
    pictures: bool = False,
    explain: bool = False,
    progress: Callable[[int, int], None] | None = None,
) -> list[GradingResult]:
    """Return a grade for each embryo in `images` (files or directories), or the reason for none.

    Focal planes of one embryo give one result. An unreadable file gives a result with the status
    `unreadable`. `overlays` is a directory to write each embryo's outlines to; `pictures` keeps
    them on the results. `pixel_size_um` overrides the size in a TIFF's metadata. `progress` is
    called with the number done and the total.

    Without `model`, the shipped grader gives Gardner's grade. A model from `train_grader` grades on
    its own scale, and with `explain` adds feature contributions, in a few seconds an embryo.
    """
    paths = [Path(images)] if isinstance(images, str | os.PathLike) else list(map(Path, images))
    embryos = find_embryos(paths)
    if not embryos:
        locations = ", ".join(map(str, paths[:3])) or "an empty list"
        raise InputError(f"There is no JPEG, PNG, BMP or TIFF image in {locations}.")
    overlay_directory = None if overlays is None else make_private_directory(Path(overlays))
    results: list[GradingResult] = []
    name_counts: Counter[str] = Counter()
    for result in grade_files(
        embryos,
        model=None if model is None else Path(model),
        pixel_size_um=pixel_size_um,
        explain=explain,
        pictures=pictures or bool(overlay_directory),
    ):
        if overlay_directory and result.pictures:
            name_counts[key := result.embryo.casefold()] += 1
            name = result.embryo + (f" ({name_counts[key]})" if name_counts[key] > 1 else "")
            write_atomically(
                overlay_directory / f"{name}{OVERLAY_SUFFIX}", render_side_by_side(result.pictures)
            )
        results.append(result if pictures else replace(result, pictures=None))
        if progress:
            progress(len(results), len(embryos))
    return results

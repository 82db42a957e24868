"""Synthetic stills and recordings for the benchmarks."""

from functools import cache

import cv2
import numpy as np
import polars as pl

from ivfkit.synthetic.embryos.rendering import render_embryo
from ivfkit.synthetic.examples.images import PARAMETERS_BY_GRADE
from ivfkit.synthetic.recordings.development import sample_development
from ivfkit.synthetic.recordings.rendering import render_recording, save_frames

SIZE_PX = 500
START_HOURS, INTERVAL_MINUTES = 1, 30


def write_stills(directory, count, rng):
    """Write `count` rotated copies of 12 rendered blastocysts to `directory`.

    Masks and labels are written beside `directory`, where `grade` does not find them.
    """
    grades = [list(PARAMETERS_BY_GRADE)[index % len(PARAMETERS_BY_GRADE)] for index in range(count)]
    rendered = [
        render_embryo(PARAMETERS_BY_GRADE[grade], rng, size=SIZE_PX) for grade in grades[:12]
    ]
    (masks := directory.with_suffix(".masks")).mkdir()
    for index in range(count):
        transform = cv2.getRotationMatrix2D(
            (SIZE_PX / 2,) * 2, rng.uniform(0, 360), rng.uniform(0.92, 1)
        )
        embryo = rendered[index % len(rendered)]
        image = cv2.warpAffine(
            embryo.image, transform, (SIZE_PX, SIZE_PX), borderMode=cv2.BORDER_REFLECT
        )
        mask = cv2.warpAffine(
            embryo.regions.astype(np.uint8), transform, (SIZE_PX, SIZE_PX), flags=cv2.INTER_NEAREST
        )
        cv2.imwrite(
            directory / f"e{index}.jpg", cv2.convertScaleAbs(image, alpha=rng.uniform(0.85, 1.1))
        )
        cv2.imwrite(masks / f"e{index}_mask.png", mask)
    labels = {"image": [f"e{index}.jpg" for index in range(count)], "grade": grades}
    labels["patient"] = [index // len(PARAMETERS_BY_GRADE) for index in range(count)]
    pl.DataFrame(labels).write_csv(directory.with_suffix(".csv"))


@cache
def _render_cached_recording(rng):
    development, hours = sample_development(rng), np.arange(START_HOURS, 116, INTERVAL_MINUTES / 60)
    return development, list(
        render_recording(development, hours, int(rng.integers(2**31)), size=SIZE_PX)
    )


def write_recordings(directory, count, rng, until_hours=116):
    """Write `count` wells to `directory`, each hard-linked to one rendered recording."""
    development, frames = _render_cached_recording(rng)
    selected = frames[: (until_hours - START_HOURS) * 60 // INTERVAL_MINUTES]
    save_frames(selected, source_directory := directory.with_suffix(".frames"))
    names = [f"P{index}-1" for index in range(count)]
    for name in names:
        (directory / name).mkdir()
        for frame in source_directory.iterdir():
            (directory / name / frame.name).hardlink_to(frame)
    events = {e.column: hours for e, hours in development.events.items() if hours < until_hours - 1}
    pl.DataFrame({"embryo": names, **events}).write_csv(directory.with_suffix(".csv"))


def write_first_days(directory, count, rng):
    write_recordings(directory, count, rng, until_hours=31)


def decode_images(directory):
    for file in directory.rglob("*.jpg"):
        cv2.imread(file, cv2.IMREAD_GRAYSCALE)

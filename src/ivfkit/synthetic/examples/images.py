"""Rendered example images and recordings. They support no clinical claim."""

from collections.abc import Iterator
from itertools import product

import cv2
import numpy as np
import polars as pl

from ivfkit.domain.embryo import Stage
from ivfkit.domain.events import PHASES
from ivfkit.domain.typing import FloatArray
from ivfkit.synthetic.embryos.cohort import render_cohort
from ivfkit.synthetic.embryos.parameters import EmbryoParameters
from ivfkit.synthetic.embryos.rendering import render_embryo
from ivfkit.synthetic.examples.tables import PATIENT
from ivfkit.synthetic.recordings.development import Development
from ivfkit.synthetic.recordings.rendering import render_recording

_Files = Iterator[tuple[str, FloatArray | pl.DataFrame]]

_EVENT_HOURS = (3, 8, 23, 26.5, 37.4, 38.1, 51, 52.5, 54.5, 57.2, 70, 88, 99, 109)
PARAMETERS_BY_GRADE = {
    "good": EmbryoParameters(stage=Stage.BLASTOCYST, zona=0.06, cells=19, wall=0.1, icm=0.38),
    "fair": EmbryoParameters(stage=Stage.BLASTOCYST, zona=0.13, cells=9, wall=0.13, icm=0.22),
    "poor": EmbryoParameters(stage=Stage.BLASTOCYST, zona=0.22, cells=6, wall=0.24, lopsided=0.5),
}
_SIZE_PX = 260


def render_example_stills() -> Iterator[FloatArray]:
    """Yield one patient's day-5 images, each marked as synthetic."""
    for image in render_cohort(0):
        cv2.putText(image, "SYNTHETIC", (8, 18), cv2.FONT_HERSHEY_SIMPLEX, 0.45, (255,))
        yield image


def iter_example_images() -> _Files:
    """Yield the relative path and content of each example image and of its label tables."""
    for number, image in enumerate(render_example_stills(), start=1):
        yield f"images/{PATIENT}/E{number}.png", image
    yield from _iter_recording_files()
    yield from _iter_graded_files()


def _iter_recording_files() -> _Files:
    """Yield frames at 15-minute intervals from 1 h, and rotated copies up to 30 h for training."""
    development = Development(events=dict(zip(PHASES, _EVENT_HOURS, strict=False)), fragments=1)
    hours = np.arange(1, 114, 0.25)
    early_events = {e.value: time for e, time in development.events.items() if time < 30}
    training_patients = ("SYN-D", "SYN-E", "SYN-F")
    for frame_number, frame in enumerate(render_recording(development, hours, seed=1), start=1):
        name = f"E1/SYNTHETIC_WELL1_RUN{frame_number}.jpg"
        yield f"slide/{PATIENT}/{name}", frame
        for quarter_turns, patient in enumerate(
            training_patients if hours[frame_number - 1] < 30 else (), start=1
        ):
            rotated = np.ascontiguousarray(np.rot90(frame, quarter_turns))
            yield f"recordings/{patient}/{name}", rotated
    yield "times.csv", pl.DataFrame({"frame": range(1, len(hours) + 1), "hours": hours})
    rows = [{"patient": patient, "embryo": "E1", **early_events} for patient in training_patients]
    yield "annotations.csv", pl.DataFrame(rows)


def _iter_graded_files() -> _Files:
    """Yield three embryos, rotated for each patient. They are too few to train a useful model."""
    rng, rows = np.random.default_rng(0), []
    rendered = {
        grade: render_embryo(params, np.random.default_rng(1), size=_SIZE_PX, radius=92, well=False)
        for grade, params in PARAMETERS_BY_GRADE.items()
    }
    for patient, (number, grade) in product(range(11), enumerate(rendered, start=1)):
        transform = cv2.getRotationMatrix2D(
            (_SIZE_PX / 2,) * 2, rng.uniform(0, 360), rng.uniform(0.92, 1.05)
        )
        image, mask = (
            cv2.warpAffine(
                layer,
                transform,
                (_SIZE_PX, _SIZE_PX),
                flags=interpolation,
                borderMode=cv2.BORDER_REFLECT,
            )
            for layer, interpolation in (
                (rendered[grade].image, cv2.INTER_LINEAR),
                (rendered[grade].regions.astype(np.uint8), cv2.INTER_NEAREST),
            )
        )
        image = cv2.convertScaleAbs(image * rng.uniform(0.8, 1.1) + rng.normal(0, 1.5, image.shape))
        if not patient:
            yield f"cohort/E{number}.png", np.asarray(image, np.uint8)
            continue
        name = f"SYN{patient}-E{number}.png"
        rows.append({"image": name, "grade": grade, "patient": f"SYN{patient}"})
        yield f"photos/{name}", np.asarray(image, np.uint8)
        if patient <= 2:
            yield f"masks/{name}", np.asarray(mask, np.uint8)
    yield "labels.csv", pl.DataFrame(rows)

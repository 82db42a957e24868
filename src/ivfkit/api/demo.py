"""`ivfkit demo`."""

from dataclasses import dataclass
from pathlib import Path

import cv2

from ivfkit.api.ranking import rank
from ivfkit.domain.errors import InputError
from ivfkit.domain.options import AnyPath
from ivfkit.io.files import make_private_directory, write_atomically
from ivfkit.ranking.report import render_cohort_html
from ivfkit.ranking.results import RankedEmbryo
from ivfkit.synthetic.embryos.cohort import PIXEL_SIZE_UM
from ivfkit.synthetic.examples.images import render_example_stills


@dataclass(frozen=True)
class DemoResult:
    images: Path
    report: Path
    cohort: list[RankedEmbryo]
    synthetic: bool = True


def demo(folder: AnyPath = "ivfkit-demo", *, examples: bool = False) -> DemoResult:
    """Render a synthetic cohort into `folder`, rank it, write its report, and return the paths.

    `examples` also writes the synthetic tables, images and recordings that the manual uses.
    """
    if examples:
        from ivfkit.synthetic.examples.writer import write_examples

        write_examples(Path(folder))
    image_directory = make_private_directory(Path(folder, "synthetic-patient"))
    files = {
        image_directory / f"synthetic-{n}.png": image
        for n, image in enumerate(render_example_stills(), 1)
    }
    if any(
        path not in files and not path.name.startswith(".") for path in image_directory.iterdir()
    ):
        raise InputError(f"{image_directory} contains other files. Choose an empty folder.")
    for path, image in files.items():
        write_atomically(path, cv2.imencode(".png", image)[1].tobytes())
    cohort = rank(image_directory, pixel_size_um=PIXEL_SIZE_UM, pictures=True)
    report_path = Path(folder, "synthetic-cohort.html")
    write_atomically(report_path, render_cohort_html(cohort, synthetic=True).encode())
    return DemoResult(image_directory, report_path, cohort)

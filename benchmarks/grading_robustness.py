"""The shipped grader on altered images and other cameras.

    python benchmarks/grading_robustness.py [DATA_DIRECTORY]

training/grader/build.py measures its agreement with embryologists, and stores that in its card.
"""

import csv
import sys
import tempfile
from collections import Counter
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np

import ivfkit
from ivfkit.imaging.transforms import CropFrame
from ivfkit.io.images import read_image

DATA = Path(sys.argv[1] if len(sys.argv) > 1 else "../shared/data")
KROMP, NANTES = DATA / "blastocysts/kromp-graded", DATA / "timelapse/nantes"


def rotate_image(image: np.ndarray, degrees: float, fill: float) -> np.ndarray:
    """Return `image` rotated on a canvas of value `fill` that is large enough to hold it."""
    rows, columns = image.shape
    step = np.exp(1j * np.radians(degrees))
    centre, side = complex(columns - 1, rows - 1) / 2, int(np.hypot(rows, columns))
    frame = CropFrame(centre, step, step * 1j, side)
    return frame.sample_image(image, cv2.INTER_CUBIC, cv2.BORDER_CONSTANT, fill)


ALTERATIONS = {
    "quarter turn": np.rot90,
    "mirror": np.fliplr,
    "37° on grey": lambda image: rotate_image(image, 37, float(np.median(image))),
    "200° on black": lambda image: rotate_image(image, 200, 0),
    "half size": lambda image: cv2.resize(image, None, None, 0.5, 0.5, cv2.INTER_AREA),
    "JPEG quality 70": lambda image: cv2.imdecode(
        cv2.imencode(".jpg", image, [cv2.IMWRITE_JPEG_QUALITY, 70])[1], cv2.IMREAD_GRAYSCALE
    ),
}


def read_rows(path: Path) -> list[dict]:
    with path.open(newline="") as file:
        return list(csv.DictReader(file))


def grade_altered(paths: list[Path], alter) -> list:
    """Return the results for copies of `paths` to which `alter` was applied."""
    with tempfile.TemporaryDirectory() as directory:
        copies = [Path(directory, f"embryo{index}.bmp") for index in range(len(paths))]
        for path, copy in zip(paths, copies, strict=True):
            cv2.imwrite(str(copy), alter(read_image(path).grey))
        return ivfkit.grade(copies)


def report_stability(name: str, paths: list[Path]) -> None:
    originals = ivfkit.grade(paths)
    print(f"Grade unchanged, {name} ({len(paths)} images)")
    for label, alter in ALTERATIONS.items():
        pairs = zip(originals, grade_altered(paths, alter), strict=True)
        print(f"  {label}: {np.mean([a.grade == b.grade for a, b in pairs]):.1%}")


def report_stork_order() -> None:
    paths = sorted(DATA.glob("blastocysts/stork/*/*_0_*.jpg"))
    cohort = [replace(result, folder=Path("stork")) for result in ivfkit.grade(paths)]
    print("STORK, central planes, ranked together")
    for row in ivfkit.rank(cohort):
        print(f"  {row.rank} {row.grading.image.parent.name} {row.grade} {row.grading.score}")


def report_abstentions(blastocysts: list[Path]) -> None:
    stills = read_rows(NANTES / "stills/labels.csv")
    cleavage_phases = {f"t{count}" for count in range(2, 9)} | {"t9+"}
    groups = {
        "cattle blastocysts": sorted(DATA.glob("blastocysts/bovine/*.jpg")),
        "STORK-V": sorted(DATA.glob("timelapse/stork-v/*.jpg")),
        "Nantes AA83-7, never a blastocyst": sorted((NANTES / "recordings/AA83-7").iterdir()),
        "Nantes cleavage stills": [
            NANTES / "stills" / row["image"]
            for row in stills
            if row["phase"] in cleavage_phases and row["label_ok"] == "1"
        ],
        "Nantes empty wells": [
            NANTES / "stills" / row["image"] for row in stills if row["no_embryo_visible"] == "1"
        ],
    }
    results = {name: grade_altered(paths, np.asarray) for name, paths in groups.items()}
    results["negatives"] = grade_altered(blastocysts, np.invert)
    results["left quarter only"] = grade_altered(blastocysts, lambda i: i[:, : i.shape[1] // 4])
    for name, group in results.items():
        print(f"{name}: {dict(Counter(str(result.status) for result in group))}")


if __name__ == "__main__":
    rows = read_rows(KROMP / "labels.csv")
    consensus = [KROMP / row["image"] for row in rows if row["consensus_expansion"]]
    incubator = sorted(DATA.glob("blastocysts/stork/*/*_0_*.jpg"))
    incubator += sorted(DATA.glob("blastocysts/stork-a/*.jpg"))
    report_stork_order()
    report_abstentions(consensus[::3] + incubator)
    report_stability("Kromp's validation patients", consensus)
    report_stability("incubators", incubator)

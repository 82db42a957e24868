"""Training and using a grader on the bovine set: python benchmarks/grader_speed.py [DATA_FOLDER]

Takes about five minutes on two cores. Needs the `train` and `bench` extras.
"""

import sys
import tempfile
import time
from pathlib import Path

import cv2
import numpy as np
from grading_speed import DATA
from measuring import measure_command
from skimage import color, exposure, feature, filters, io, segmentation, transform

from ivfkit.grading.models import texture
from ivfkit.grading.models.features import GLCM_DISTANCES_PX, compute_named_features
from ivfkit.grading.models.preprocessing import extract_normalized_crop
from ivfkit.grading.segmenter_examination import examine_planes
from ivfkit.imaging.network import get_shipped_segmenter
from ivfkit.io.images import read_image

BOVINE = DATA / "blastocysts" / "bovine"


def extract_features(path: Path) -> None:
    """From the file, so it includes finding and outlining the embryo."""
    photo = read_image(path)
    compute_named_features(
        extract_normalized_crop(examine_planes([photo], get_shipped_segmenter()), photo)
    )


def with_scikit_image(path: Path) -> None:
    """The paper's steps as one would first write them, on the image at 640 x 480."""
    grey = transform.resize(color.rgb2gray(io.imread(path)), (480, 640))
    grey = exposure.rescale_intensity(grey, tuple(np.percentile(grey, (1, 99))), (0, 1))
    radii = np.arange(80, 240, 2)
    votes = transform.hough_circle(feature.canny(grey, 2), radii)
    _, (x,), (y,), (radius,) = transform.hough_circle_peaks(votes, radii, total_num_peaks=1)
    away = np.hypot(*(np.indices(grey.shape) - np.reshape([y, x], (2, 1, 1))))
    whole = away < radius
    icm = whole & (filters.gaussian(grey, 6) < filters.threshold_otsu(grey[whole]))
    basins = segmentation.watershed(filters.gaussian(grey, 3), mask=whole)
    responses = [
        np.hypot(*filters.gabor(grey, 1 / period, angle))
        for period in texture.GABOR_PERIODS_PX.values()
        for angle in texture.GABOR_ANGLES
    ]
    for region in (whole, icm, whole & ~icm):
        levels = (grey * region * 255).astype(np.uint8)
        pairs = feature.graycomatrix(levels, list(GLCM_DISTANCES_PX.values()), texture.GABOR_ANGLES)
        for name in texture.GLCM_PROPERTIES:
            feature.graycoprops(pairs, name)
        np.unique(basins[region], return_counts=True)
        for response in responses:
            response[region].mean()


def cpu_seconds(work, paths: list[Path]) -> float:
    start = time.process_time()
    for path in paths:
        work(path)
    return (time.process_time() - start) / len(paths)


def features() -> None:
    cv2.setNumThreads(1)
    paths = sorted(BOVINE.glob("*.jpg"))
    extract_features(paths[0])
    slow, fast = (
        cpu_seconds(with_scikit_image, paths[:2]),
        cpu_seconds(extract_features, paths[:40]),
    )
    print(f"features, scikit-image  {slow * 1000:6.0f} ms an image")
    print(f"features, ivfkit        {fast * 1000:6.0f} ms: {slow / fast:.0f} times (target 50)")


def main() -> None:
    sys.stdout.reconfigure(line_buffering=True)
    common = (BOVINE / "labels.csv", "--images", BOVINE, "--target", "grade", "--group", "batch")
    with tempfile.TemporaryDirectory() as scratch:
        for method, limit in (("ann-ga", 180), ("deep", 300)):
            model = Path(scratch, method)
            seconds, _, peak, _ = measure_command(
                "train", "grader", *common, "--method", method, "-o", model
            )
            print(f"train {method:17} {seconds:6.0f} s, {peak:.0f} MB (targets {limit} s, 3000 MB)")
            choices = 3 * [(), ("--model", model)]  # in turn, so that both meet the same load
            times = [measure_command("grade", BOVINE, *choice, "--json").wall for choice in choices]
            starter, seconds = min(times[::2]), min(times[1::2])
            print(f"grade {method:17} {starter / seconds:6.2f} of the starter's rate (target 0.5)")
    features()


if __name__ == "__main__":
    main()

"""Overlap of both shipped networks with model-labelled outlines of held-out embryos.

python benchmarks/segmentation_accuracy.py [DATA_DIRECTORY]
"""

import sys
from collections import defaultdict
from pathlib import Path

import numpy as np

from ivfkit.domain.embryo import Region
from ivfkit.grading.models.custom import load_examiner
from ivfkit.grading.models.shipped import read_shipped_grader_file
from ivfkit.imaging.network import read_shipped_segmenter_file
from ivfkit.imaging.overlays import compute_region_map
from ivfkit.imaging.transforms import CropFrame
from ivfkit.io.images import read_image

sys.path.insert(0, str(Path(__file__).parents[1] / "training" / "segmenter"))
from outlines import paint, read_outlines

DATA = Path(sys.argv[1] if len(sys.argv) > 1 else "../shared/data")
EMBRYO = [region for region in Region if region not in (Region.BACKGROUND, Region.HERNIA)]
PARTS = {"embryo": EMBRYO, "cavity": Region.CAVITY, "zona": Region.ZONA, "ICM": Region.ICM}

if __name__ == "__main__":
    for model in (read_shipped_grader_file(), read_shipped_segmenter_file()):
        examine_planes, overlaps = load_examiner(model), defaultdict(list)
        for record in (record for record in read_outlines() if record["held_out"]):
            photo = read_image(DATA / record["image"])
            (rows, columns), side = photo.grey.shape, max(photo.grey.shape)
            frame = CropFrame((side - 1) * (0.5 + 0.5j), 1, 1j, side)
            predicted = compute_region_map(examine_planes([photo]).views, frame)[:rows, :columns]
            for name, regions in PARTS.items():
                a, b = np.isin(predicted, regions), np.isin(paint(record, (rows, columns)), regions)
                overlaps[name].append((a & b).sum() / (a | b).sum())
        for name, values in overlaps.items():
            summary = f"{np.mean(values):.2f} ({min(values):.2f} to {max(values):.2f})"
            print(f"{model.card.task}, {name}: IoU {summary}")

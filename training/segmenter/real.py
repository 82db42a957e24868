"""Samples from the real images whose licences allow training a shipped model."""

import json
from collections import defaultdict
from pathlib import Path

import cv2
import numpy as np
from outlines import paint

from ivfkit.domain.embryo import Disc, Region, Stage
from ivfkit.imaging.training.samples import (
    UNKNOWN,
    SegmentationSample,
    encode_region_map,
    encode_regions,
)
from ivfkit.io.images import read_image

RADIUS_PX = 110.0


def real_scenes(data: Path, outlines: list[dict], species: str) -> list[list[SegmentationSample]]:
    """Return the samples of each embryo of `species` that is not held out."""
    embryos = defaultdict(list)
    for record in outlines:
        if record["species"] == species and not record["held_out"]:
            path = data / record["image"]
            embryos[record["embryo"]] += [
                _build_sample(record, p, is_near_focus)
                for p, is_near_focus in _list_focal_planes(path)
            ]
    return list(embryos.values())


def _list_focal_planes(path: Path) -> list[tuple[Path, bool]]:
    """Return `(path, is_near_focus)` pairs; the three central STORK planes are listed twice."""
    if path.parents[1].name != "stork":
        return [(path, True)]
    planes = (-45, -30, -15, -15, 0, 0, 15, 15, 30, 45)
    return [(path.with_name(path.name.replace("_0_", f"_{z}_")), abs(z) <= 15) for z in planes]


def _build_sample(record: dict, path: Path, is_near_focus: bool) -> SegmentationSample:
    outer = np.array(record["zona_outer"], np.float32)
    scale = RADIUS_PX / np.sqrt(cv2.contourArea(outer) / np.pi)
    grey = read_image(path).grey
    image = cv2.resize(grey, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
    regions = paint(record, image.shape, scale)
    allowed = encode_region_map(regions)
    cells = regions == Region.CELLS
    gap_label = encode_regions(Region.PERIVITELLINE, Region.FRAGMENT)
    allowed[regions == Region.PERIVITELLINE] = gap_label
    stage, blastomeres = Stage(record["stage"]), None
    if stage is Stage.CLEAVAGE:
        allowed[cells] = gap_label
        labels = {
            "cell": encode_regions(Region.CELLS, Region.NUCLEUS),
            "fragment": encode_regions(Region.FRAGMENT),
        }
        for name, label in labels.items():
            for polygon in read_labelme_polygons(path, name):
                cv2.fillPoly(allowed, [np.round(polygon * scale).astype(np.int32)], label)
        blastomeres = tuple(
            _fit_disc(polygon * scale) for polygon in read_labelme_polygons(path, "cell")
        )
    elif stage is Stage.BLASTOCYST and "icm" not in record:
        # An inner cell mass that was not outlined may still be present.
        depth = cv2.distanceTransform((regions >= Region.CELLS).astype(np.uint8), cv2.DIST_L2, 3)
        allowed[cells & (depth > 0.25 * RADIUS_PX)] |= encode_regions(Region.ICM)
    if record["embryo"] == "78645636":  # its hernia is obscured by the rim's glare
        rows, columns = np.indices(image.shape) / scale
        allowed[(rows > 690) & (abs(columns - 300) < 130) & (regions == 0)] = UNKNOWN

    def scale_point(xy: np.ndarray) -> complex:
        return complex(*(np.add(xy, 0.5) * scale - 0.5))

    te_cells = None
    if stage is not Stage.BLASTOCYST or (is_near_focus and "te_cells" in record):
        te_cells = tuple(map(scale_point, record.get("te_cells", ())))
    return SegmentationSample(
        image, allowed, scale_point(outer.mean(axis=0)), RADIUS_PX, stage, te_cells, blastomeres
    )


def _fit_disc(polygon: np.ndarray) -> Disc:
    moments = cv2.moments(polygon.astype(np.float32))  # float64 would be read as an image
    return Disc(
        complex(moments["m10"], moments["m01"]) / moments["m00"], np.sqrt(moments["m00"] / np.pi)
    )


def read_labelme_polygons(path: Path, label: str) -> list[np.ndarray]:
    """Return the publishers' polygons with `label` for the CleavageEmbryo frame at `path`."""
    shapes = json.loads(path.with_suffix(".json").read_text())["shapes"]
    return [np.array(s["points"], np.float32) for s in shapes if s["label"] == label]

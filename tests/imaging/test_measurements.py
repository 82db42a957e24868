"""Measurements of ideal maps, whose answers follow from geometry."""

import numpy as np
import pytest

from ivfkit.domain.embryo import Region
from ivfkit.imaging.detection import find_blobs
from ivfkit.imaging.measurements import measure_embryo
from ivfkit.imaging.network import RegionOutput
from ivfkit.imaging.segmentation import Segmentation
from ivfkit.imaging.transforms import CropFrame, get_pixel_offsets

FINE = get_pixel_offsets(88 * 4) / 4


def create_segmentations(*layers, cells=(), coverage=None):
    regions = np.zeros(FINE.shape, int)
    for region, mask in layers:
        regions[mask] = region
    probabilities = (
        np.eye(len(Region), dtype=np.float32)[regions].reshape(88, 4, 88, 4, -1).mean((1, 3))
    )
    density = np.zeros((88, 88), np.float32)
    for at in cells:
        density += np.exp(-(np.abs(get_pixel_offsets(88) - at) ** 2) / 8) / (8 * np.pi)
    maps = probabilities.transpose(2, 0, 1) * (1 if coverage is None else coverage)
    output = RegionOutput(maps.copy(), density, None, coverage=coverage)
    frame = CropFrame.from_disc(250 + 200j, radius=136)
    return [Segmentation(frame, None, output, blob) for blob in find_blobs(output)]


def create_disc(radius, at=0):
    return np.abs(FINE - at) < radius


BLASTOCYST = (
    (Region.ZONA, create_disc(34)),
    (Region.CELLS, create_disc(30)),
    (Region.CAVITY, create_disc(24)),
)


def place_on_ring(count, turns=1):
    return 27 * np.exp(2j * np.pi * turns * np.arange(count) / count)


def test_a_round_blastocyst_measures_as_geometry_says():
    views = create_segmentations(
        *BLASTOCYST,
        (Region.ICM, create_disc(10, 12)),
        (Region.HERNIA, create_disc(4, 39j)),
        cells=place_on_ring(12),
    )
    m = measure_embryo(views, scale=2, blastocyst=True)
    assert (m.centre_x_px, m.centre_y_px) == pytest.approx((500.5, 400.5), abs=0.5)
    assert m.diameter_px == pytest.approx(544, rel=0.01)
    assert m.zona_ratio == pytest.approx(4 / 68, rel=0.03)
    assert m.lumen_share == pytest.approx(24**2 / 30**2, rel=0.02)
    assert m.cavity_share == pytest.approx((24**2 - 10**2) / 30**2, rel=0.02)
    assert m.icm_share == pytest.approx(10**2 / 30**2, rel=0.02)
    assert m.hernia_share == pytest.approx(4**2 / 30**2, rel=0.05)
    assert m.te_cells == pytest.approx(12, abs=0.1)
    assert min(m.fill, m.zona_cover, m.icm_compactness, m.te_evenness) > 0.95


def test_an_elongated_icm_is_less_compact():
    ellipse = np.hypot(FINE.real / 18, FINE.imag / 6) < 1
    m = measure_embryo(create_segmentations(*BLASTOCYST, (Region.ICM, ellipse)), 1, blastocyst=True)
    assert m.icm_compactness == pytest.approx(2 * 18 * 6 / (18**2 + 6**2), abs=0.02)


def test_cells_on_one_side_are_uneven():
    assert (
        measure_embryo(
            create_segmentations(*BLASTOCYST, cells=place_on_ring(12, 0.5)), 1, blastocyst=True
        ).te_evenness
        < 0.3
    )


def test_embryos_whose_zonas_touch_are_two():
    zonas, bodies = (
        create_disc(20, -20) | create_disc(20, 20),
        create_disc(16, -20) | create_disc(16, 20),
    )
    segmentations = create_segmentations((Region.ZONA, zonas), (Region.CELLS, bodies))
    assert [view.blob.radius for view in segmentations] == pytest.approx([20, 20], rel=0.02)


def test_a_truncated_embryo_keeps_its_diameter_centre_and_zona():
    coverage = (get_pixel_offsets(88).imag < 8).astype(np.uint8)
    m = measure_embryo(create_segmentations(*BLASTOCYST, coverage=coverage), 1, blastocyst=True)
    assert m.diameter_px == pytest.approx(272, rel=0.02)
    assert (m.centre_x_px, m.centre_y_px) == pytest.approx((250, 200), abs=3)
    assert m.zona_ratio == pytest.approx(4 / 68, rel=0.08)
    assert m.zona_cover > 0.95


def test_a_pixel_size_gives_micrometres():
    views = create_segmentations(*BLASTOCYST, (Region.ICM, create_disc(10, 12)))
    m = measure_embryo(views, 1, blastocyst=True).with_pixel_size(0.5)
    # One map pixel is 4 image pixels, and so 2 µm.
    assert (m.diameter_um, m.zona_thickness_um) == pytest.approx((136, 8), rel=0.03)
    assert m.icm_area_um2 == pytest.approx(np.pi * 20**2, rel=0.04)

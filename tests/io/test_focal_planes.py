import numpy as np
import pytest
from PIL import Image

from ivfkit import InputError
from ivfkit.io.images import MAX_FOCAL_PLANES, read_focal_planes, read_image

OME = '<OME><Pixels DimensionOrder="XYCZT" SizeT="1" {}/></OME>'


def write_stack(path, page_count, **tags):
    """Write a TIFF in which each page's grey level is its index."""
    first, *rest = (Image.fromarray(np.full((48, 64), i, np.uint8)) for i in range(page_count))
    first.save(path, save_all=True, append_images=rest, **tags)
    return path


@pytest.mark.parametrize(
    ("page_count", "description", "expected_pages"),
    [
        (1, "", [0]),
        (3, "", [0, 1, 2]),
        (3, "ImageJ=1.54\nslices=3", [0, 1, 2]),
        (6, "ImageJ=1.54\nchannels=2\nslices=3", [0, 2, 4]),
        (6, OME.format('SizeC="2" SizeZ="3"'), [0, 2, 4]),
        (6, OME.replace("CZT", "ZCT").format('SizeC="2" SizeZ="3"'), [0, 1, 2]),
    ],
)
def test_pages_are_focal_planes(tmp_path, page_count, description, expected_pages):
    planes = read_focal_planes(write_stack(tmp_path / "a.tif", page_count, description=description))
    assert [plane.grey[0, 0] for plane in planes] == expected_pages


@pytest.mark.parametrize(
    ("page_count", "description"), [(4, "ImageJ=1.54\nframes=4"), (MAX_FOCAL_PLANES + 1, "")]
)
def test_time_series_and_oversized_stack_are_rejected(tmp_path, page_count, description):
    with pytest.raises(InputError):
        read_focal_planes(write_stack(tmp_path / "a.tif", page_count, description=description))


@pytest.mark.parametrize("page_count", [1, 3])
@pytest.mark.parametrize(
    ("tags", "expected_um"),
    [
        ({"description": OME.format('PhysicalSizeX="0.45" PhysicalSizeY="0.45"')}, 0.45),
        ({"description": OME.format('PhysicalSizeX="450" PhysicalSizeXUnit="nm"')}, 0.45),
        ({"description": OME.format('PhysicalSizeX="0.4" PhysicalSizeXUnit="µm"').encode()}, 0.4),
        ({"description": OME.format('PhysicalSizeX="0.45" PhysicalSizeY="0.9"')}, None),
        ({"description": OME.format('PhysicalSizeX="1" PhysicalSizeXUnit="pixel"')}, None),
        ({"description": "ImageJ=1.54\nunit=micron\n", "resolution": 2}, 0.5),
        ({"description": "ImageJ=1.54\nunit=\\u00B5m\n", "resolution": 4}, 0.25),
        ({"resolution_unit": 3, "resolution": 20_000}, 0.5),
        ({"dpi": (50_800, 50_800)}, 0.5),
        ({"resolution_unit": 1, "resolution": 1}, None),
        *(({"dpi": (dpi, dpi)}, None) for dpi in (0, 72, 96, 300, 1200)),
        ({}, None),
    ],
)
def test_pixel_size_is_read_from_metadata(tmp_path, page_count, tags, expected_um):
    planes = read_focal_planes(write_stack(tmp_path / "a.tif", page_count, **tags))
    assert [plane.pixel_size_um for plane in planes] == [pytest.approx(expected_um)] * page_count


def test_preview_in_a_raw_file_is_not_read(tmp_path):
    raw_file = write_stack(tmp_path / "a.tif", 1).rename(tmp_path / "a.dng")
    with pytest.raises(InputError):
        read_image(raw_file)

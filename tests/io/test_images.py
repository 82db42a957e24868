import struct
import zlib

import cv2
import numpy as np
import pytest
from PIL import Image, ImageOps

from ivfkit import InputError
from ivfkit.io.images import read_image


@pytest.fixture(scope="module")
def picture():
    """Smooth and with no symmetry, so that a turn or a wrong scale shows."""
    rows, columns = np.indices((240, 320))
    return (120 + 70 * np.sin(rows / 23) * np.cos(columns / 41 + 1) + columns / 8).astype(np.uint8)


def compute_correlation(a, b):
    return np.corrcoef(a.ravel(), b.ravel())[0, 1]


@pytest.mark.parametrize("suffix", ["jpg", "png", "bmp", "tif"])
@pytest.mark.parametrize("mode", ["L", "RGB"])
def test_each_format_gives_the_same_grey(tmp_path, picture, suffix, mode):
    Image.fromarray(picture).convert(mode).save(path := tmp_path / f"é 胚.{suffix}")
    assert np.abs(read_image(path).grey.astype(int) - picture).mean() < 1


@pytest.mark.parametrize(("mode", "suffix"), [("RGBA", "png"), ("P", "png"), ("CMYK", "jpg")])
def test_alpha_palette_and_cmyk_are_read(tmp_path, picture, mode, suffix):
    Image.fromarray(picture).convert(mode).save(path := tmp_path / f"a.{suffix}")
    assert compute_correlation(read_image(path).grey, picture) > 0.999


@pytest.mark.parametrize("suffix", ["png", "tif"])
@pytest.mark.parametrize("channels", [1, 3])
@pytest.mark.parametrize(("gain", "black"), [(257, 0), (16, 0), (4, 0), (4, 30_000)])
def test_sixteen_bits_keep_their_detail(tmp_path, picture, suffix, channels, gain, black):
    deep = np.dstack([picture.astype(np.uint16) * gain + black] * channels)
    cv2.imwrite(str(path := tmp_path / f"a.{suffix}"), deep)
    grey = read_image(path).grey
    assert compute_correlation(grey, picture) > 0.999
    assert len(np.unique(grey)) > 100


@pytest.mark.parametrize("suffix", ["jpg", "png", "tif"])
@pytest.mark.parametrize("orientation", [2, 3, 6, 8])
def test_exif_orientation_is_applied(tmp_path, picture, suffix, orientation):
    image = Image.fromarray(picture)
    image.getexif()[0x0112] = orientation
    image.save(path := tmp_path / f"a.{suffix}", exif=image.getexif())
    assert (
        compute_correlation(read_image(path).grey, np.asarray(ImageOps.exif_transpose(image)))
        > 0.999
    )


def test_the_content_decides_the_format_and_not_the_name(tmp_path, picture):
    Image.fromarray(picture).save(path := tmp_path / "a.jpg", format="PNG")
    assert (read_image(path).grey == picture).all()


@pytest.mark.parametrize("lost", [1, 2, 30])
def test_a_jpeg_missing_its_last_bytes_is_read(tmp_path, picture, lost):
    Image.fromarray(picture).save(path := tmp_path / "a.jpg")
    path.write_bytes(path.read_bytes()[:-lost])
    assert compute_correlation(read_image(path).grey[:224], picture[:224]) > 0.999


@pytest.mark.parametrize("suffix", ["jpg", "png", "bmp", "tif"])
def test_half_a_file_is_refused(tmp_path, picture, suffix):
    Image.fromarray(picture).save(path := tmp_path / f"a.{suffix}")
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    with pytest.raises(InputError, match="Export it"):
        read_image(path)


@pytest.mark.parametrize("content", [b"", b"patient,grade\n"])
def test_a_file_that_is_no_image_is_refused(tmp_path, content):
    (path := tmp_path / "a.png").write_bytes(content)
    with pytest.raises(InputError, match="not a JPEG"):
        read_image(path)


@pytest.mark.parametrize("side", [7_000, 12_000, 60_000])
def test_too_many_pixels_are_refused_from_the_header_alone(tmp_path, side):
    def chunk(body):
        return struct.pack(">I", len(body) - 4) + body + struct.pack(">I", zlib.crc32(body))

    header = chunk(b"IHDR" + struct.pack(">IIBBBBB", side, side, 8, 0, 0, 0, 0))
    (path := tmp_path / "a.png").write_bytes(b"\x89PNG\r\n\x1a\n" + header + chunk(b"IDAT"))
    with pytest.raises(InputError, match="40 megapixels"):
        read_image(path)


@pytest.mark.parametrize("suffix", ["jpg", "bmp"])
def test_a_large_image_is_reduced_and_says_by_how_much(tmp_path, picture, suffix):
    cv2.imwrite(str(path := tmp_path / f"a.{suffix}"), cv2.resize(picture, (6000, 4200)))
    photo = read_image(path)
    assert photo.grey.shape == (1050, 1500)
    assert photo.scale == 4


def test_a_stack_is_refused_but_a_thumbnail_is_not(tmp_path, picture):
    page = Image.fromarray(picture)
    page.save(tmp_path / "stack.tif", save_all=True, append_images=[page])
    page.save(tmp_path / "one.tif", save_all=True, append_images=[page.resize((32, 24))])
    with pytest.raises(InputError, match="several images"):
        read_image(tmp_path / "stack.tif")
    assert (read_image(tmp_path / "one.tif").grey == picture).all()


def test_a_caption_at_full_white_does_not_blacken_a_ten_bit_image(tmp_path, picture):
    deep = picture.astype(np.uint16) * 4
    deep[10:20, 10:200] = 65535
    cv2.imwrite(str(path := tmp_path / "a.png"), deep)
    grey = read_image(path).grey
    assert compute_correlation(grey[20:], picture[20:]) > 0.999
    assert grey[20:].mean() > 100


@pytest.mark.parametrize("kind", [np.uint8, np.uint16])
def test_a_tiff_whose_zero_is_white_is_not_read_as_a_negative(tmp_path, picture, kind):
    Image.fromarray((255 - picture).astype(kind)).save(path := tmp_path / "a.tif")
    black_is_zero = struct.pack("<HHIH", 262, 3, 1, 1)
    path.write_bytes(path.read_bytes().replace(black_is_zero, struct.pack("<HHIH", 262, 3, 1, 0)))
    assert compute_correlation(read_image(path).grey, picture) > 0.999


def test_sixteen_bit_colours_stored_apart_are_refused_and_not_scrambled(tmp_path, picture):
    cv2.imwrite(str(path := tmp_path / "a.tif"), np.dstack([picture.astype(np.uint16)] * 3))
    interleaved = struct.pack("<HHIH", 284, 3, 1, 1)
    path.write_bytes(path.read_bytes().replace(interleaved, struct.pack("<HHIH", 284, 3, 1, 2)))
    with pytest.raises(InputError, match="one after another"):
        read_image(path)


@pytest.mark.parametrize("kept", [0.3, 0.6, 0.95])
def test_a_progressive_jpeg_cut_short_is_refused_and_not_read_blurred(tmp_path, picture, kept):
    Image.fromarray(picture).save(path := tmp_path / "a.jpg", progressive=True)
    assert compute_correlation(read_image(path).grey, picture) > 0.999
    path.write_bytes(path.read_bytes()[: int(kept * path.stat().st_size)])
    with pytest.raises(InputError, match="Export it again"):
        read_image(path)


def test_half_a_jpeg_filled_out_with_zeros_is_refused(tmp_path, picture):
    Image.fromarray(picture).save(path := tmp_path / "a.jpg")
    content = path.read_bytes()
    path.write_bytes(content[: len(content) // 2].ljust(len(content), b"\0"))
    with pytest.raises(InputError, match="missing"):
        read_image(path)


@pytest.mark.parametrize("progressive", [False, True])
def test_a_phones_photograph_may_carry_a_film_or_a_second_picture(tmp_path, picture, progressive):
    photo, path = Image.fromarray(picture).convert("RGB"), tmp_path / "a.jpg"
    photo.save(path, progressive=progressive)
    path.write_bytes(path.read_bytes() + b"ftypmp42" + b"\xff\xda" * 500)
    assert compute_correlation(read_image(path).grey, picture) > 0.999
    photo.save(path, "MPO", save_all=True, append_images=[photo.rotate(180)])
    assert compute_correlation(read_image(path).grey, picture) > 0.999


def test_a_phones_48_megapixels_are_read(tmp_path, picture):
    cv2.imwrite(path := tmp_path / "a.jpg", cv2.resize(picture, (8000, 6000)))
    assert compute_correlation(cv2.resize(read_image(path).grey, (320, 240)), picture) > 0.999

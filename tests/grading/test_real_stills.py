"""The shipped grader on real images."""

import csv

import cv2
import numpy as np
import pytest
from PIL import Image

import ivfkit
from ivfkit.domain.embryo import Stage
from ivfkit.io.images import read_image
from ivfkit.synthetic.embryos.parameters import EmbryoParameters
from ivfkit.synthetic.embryos.rendering import render_embryo

HELD_OUT = "blastocysts/stork/good/33996213_0_3AB.jpg"


@pytest.fixture
def grade_array(tmp_path):
    def grade(image):
        cv2.imwrite(str(tmp_path / "embryo.bmp"), image)
        return ivfkit.grade(tmp_path / "embryo.bmp")[0]

    return grade


@pytest.fixture(scope="module")
def good_image(data):
    return read_image(data / HELD_OUT).grey


def test_good_embryos_rank_above_poor_ones_whatever_their_names(data, tmp_path):
    files = sorted(data.glob("blastocysts/stork/*/*_0_*.jpg"), key=lambda path: path.name)
    for index, file in enumerate(files):
        (tmp_path / f"{index}.jpg").write_bytes(file.read_bytes())
    ranks = {"good": [], "poor": []}
    for row in ivfkit.rank(tmp_path):
        ranks[files[int(row.embryo)].parent.name].append(row.rank)
    assert max(ranks["good"]) < min(ranks["poor"])


def test_seven_planes_are_one_embryo(data):
    results = ivfkit.grade(data / "blastocysts/stork/good")
    assert [(len(r.planes), r.status) for r in results] == [(7, "graded")] * 4
    assert all(r.expansion >= 3 for r in results)


def test_planes_of_two_embryos_under_one_name_are_refused(data, tmp_path):
    (tmp_path / "E1_F0.jpg").write_bytes((data / HELD_OUT).read_bytes())
    other = data / "blastocysts/stork/poor/32898300_0_1B-B-.jpg"
    (tmp_path / "E1_F15.jpg").write_bytes(other.read_bytes())
    (result,) = ivfkit.grade(tmp_path)
    assert result.grade is None
    assert "names" in result.reason


def test_an_embryo_that_never_cavitates_is_found_and_never_graded(data):
    frames = sorted((data / "timelapse/nantes/recordings/AA83-7").iterdir())[::5]
    results = ivfkit.grade(frames)
    assert {result.grade for result in results} == {None}
    assert all(result.measurements for result in results)


def test_empty_wells_hold_no_embryo(data):
    stills = data / "timelapse/nantes/stills"
    with (stills / "labels.csv").open() as file:
        empty = [stills / r["image"] for r in csv.DictReader(file) if r["no_embryo_visible"] == "1"]
    assert [result.status for result in ivfkit.grade(empty)] == ["no_embryo"] * 6


def test_embryos_under_an_ordinary_microscope_are_found(data):
    images = [*sorted(data.glob("blastocysts/bovine/*.jpg"))[::18], data / "blastocysts/kromp"]
    assert all(result.measurements for result in ivfkit.grade(images))


def test_the_diameter_grows_as_a_blastocyst_expands(data):
    frames = sorted(data.glob("timelapse/stork-v/*.jpg"))[4:36:6]
    diameters = [result.measurements.diameter_px for result in ivfkit.grade(frames)]
    assert diameters == pytest.approx(sorted(diameters), rel=0.01)
    assert diameters[-1] > 1.05 * diameters[0]


@pytest.mark.parametrize("change", [np.rot90, np.fliplr, np.transpose])
def test_a_turned_or_mirrored_file_measures_the_same(good_image, grade_array, change):
    before, after = grade_array(good_image), grade_array(change(good_image))
    assert after.grade == before.grade
    assert after.score == pytest.approx(before.score, abs=1e-3)
    assert after.measurements.lumen_share == pytest.approx(before.measurements.lumen_share, 0.01)


@pytest.mark.parametrize("side", [200, 5000])
def test_the_diameter_is_in_the_files_own_pixels(good_image, grade_array, side):
    result = grade_array(cv2.resize(good_image, (side, side), interpolation=cv2.INTER_AREA))
    assert result.status == "graded"
    assert result.measurements.diameter_px / side == pytest.approx(375 / 500, rel=0.04)


def test_a_small_embryo_in_a_wide_field_is_found(data, grade_array):
    image = read_image(data / "blastocysts/bovine/blq1.jpg").grey[::2, ::2]
    field = np.pad(image, ((200, 1400), (1700, 300)), constant_values=int(np.median(image)))
    assert grade_array(field).status == "graded"


@pytest.mark.parametrize(
    ("degrade", "cause"),
    [
        (lambda image: cv2.GaussianBlur(image, (0, 0), 6), "blurred"),
        (lambda image: image[:, :190], "cut off"),
        (lambda image: np.pad(image[:, :190], 200, constant_values=128), "cut off"),
        (np.invert, "negative"),
        (lambda image: np.hstack([image, image]), "2 embryos"),
        (lambda image: cv2.resize(image, (90, 90), interpolation=cv2.INTER_AREA), "too small"),
        (lambda image: cv2.convertScaleAbs(image, alpha=3), "exposure"),
    ],
)
def test_a_poor_image_is_refused_with_its_cause(good_image, grade_array, degrade, cause):
    result = grade_array(degrade(good_image))
    assert (result.status, result.grade) == ("poor_image", None)
    assert cause in result.reason


@pytest.mark.parametrize(
    "image",
    [
        np.zeros((300, 300), np.uint8),
        np.full((1, 1), 255, np.uint8),
        np.full((3, 4000), 90, np.uint8),
        np.random.default_rng(0).integers(0, 256, (400, 400), np.uint8),
        cv2.circle(np.full((400, 400), 140, np.uint8), (200, 200), 120, 30, 12),
    ],
    ids=["black", "one pixel", "strip", "noise", "ring"],
)
def test_a_picture_of_nothing_holds_no_embryo(grade_array, image):
    assert grade_array(image).status == "no_embryo"


def test_a_synthetic_collapsed_blastocyst_is_not_graded(grade_array):
    plan = EmbryoParameters(
        stage=Stage.BLASTOCYST, zona=0.08, fill=0.7, cells=12, wall=0.3, lopsided=0.4
    )
    result = grade_array(render_embryo(plan, np.random.default_rng(1), radius=160).image)
    assert result.grade is None
    assert "collapsed" in result.reason


def test_a_sharp_ruler_does_not_hide_blur(good_image, grade_array):
    def add_ruler(image):
        cv2.line(image, (80, 260), (420, 260), 255, 2)
        return cv2.putText(image, "182 um", (160, 250), cv2.FONT_HERSHEY_SIMPLEX, 0.9, 255, 2)

    assert "blurred" in grade_array(add_ruler(cv2.GaussianBlur(good_image, (0, 0), 6))).reason
    assert grade_array(add_ruler(good_image.copy())).status == "graded"


def place_embryo(data, name, radius, centre, shape):
    """A cattle embryo alone, as its difference from the background, at this size and place."""
    file = data / f"blastocysts/bovine/{name}.jpg"
    m, grey = ivfkit.grade(file)[0].measurements, read_image(file).grey.astype(np.float32)
    zoom = 2 * radius / m.diameter_px
    x, y = centre[0] - zoom * m.centre_x_px, centre[1] - zoom * m.centre_y_px
    smooth = cv2.GaussianBlur(grey, (0, 0), 0.3 / zoom)
    moved = cv2.warpAffine(smooth, np.array([[zoom, 0, x], [0, zoom, y]]), shape[::-1])
    rows, columns = np.indices(shape)
    radii = np.hypot(columns - centre[0], rows - centre[1]) / radius
    background = np.median(moved[(radii > 1.03) & (radii < 1.15)])
    return (moved / background - 1) * np.clip((1.08 - radii) / 0.08, 0, 1)


def apply_illumination(contrast):
    return np.clip(150 * (1 + contrast), 0, 255).astype(np.uint8)


@pytest.mark.parametrize("radius", [60, 150])
def test_a_smaller_embryo_beside_it_in_a_wide_drop_is_noticed(data, grade_array, radius):
    first = place_embryo(data, "blq1", radius, (400, 480), (960, 1280))
    second = place_embryo(data, "blq10", 0.6 * radius, (400 + 1.7 * radius, 480), (960, 1280))
    assert grade_array(apply_illumination(first)).status == "graded"
    assert "2 embryos" in grade_array(apply_illumination(first + second)).reason


def test_two_centred_embryos_named_as_planes_are_not_graded_as_one(data, tmp_path):
    for name, file in (("blq1", "Z1.png"), ("blq10", "Z2.png")):
        cv2.imwrite(
            str(tmp_path / file),
            apply_illumination(place_embryo(data, name, 150, (250, 250), (500, 500))),
        )
    (result,) = ivfkit.grade(tmp_path)
    assert result.grade is None
    assert "do not look like one embryo" in result.reason


def test_planes_of_one_embryo_may_be_shifted(data, good_image, tmp_path):
    other = read_image(data / HELD_OUT.replace("_0_", "_15_")).grey
    cv2.imwrite(str(tmp_path / "E1_z1.png"), good_image)
    cv2.imwrite(str(tmp_path / "E1_z2.png"), np.roll(other, (15, -20), (0, 1)))
    assert [result.status for result in ivfkit.grade(tmp_path)] == ["graded"]


@pytest.fixture(scope="module")
def kromp(data):
    """The results and labels of every fourth validation image that has a consensus grade."""
    directory = data / "blastocysts/kromp-graded"
    with (directory / "labels.csv").open() as file:
        rows = [row for row in csv.DictReader(file) if row["consensus_expansion"]][::4]
    return ivfkit.grade([directory / row["image"] for row in rows]), rows


def test_tightly_framed_blastocysts_are_graded_close_to_the_consensus(kromp):
    errors = [
        abs(result.expansion - int(row["consensus_expansion"]))
        for result, row in zip(*kromp, strict=True)
        if result.grade
    ]
    assert len(errors) >= 0.94 * len(kromp[1])
    assert np.mean(errors) < 0.35


def test_each_grade_is_single_and_has_probabilities_for_its_parts(kromp):
    for result in (result for result in kromp[0] if result.grade):
        parts = result.gardner_probabilities.values()
        assert all(label in part for label, part in zip(result.grade, parts, strict=True))
        assert [sum(part.values()) for part in parts] == pytest.approx([1] * len(parts))
        assert 0 < result.score < 1


def test_no_outline_is_drawn_outside_the_image(good_image, tmp_path):
    cv2.imwrite(tmp_path / "embryo.png", good_image[:340])
    (result,) = ivfkit.grade(tmp_path, pictures=True)
    plain, overlay = (
        cv2.imdecode(np.frombuffer(jpeg, np.uint8), cv2.IMREAD_COLOR)
        for jpeg in (result.pictures.plain, result.pictures.overlay)
    )
    outside = cv2.erode((plain.max(axis=2) < 3).astype(np.uint8), np.ones((25, 25))) > 0
    assert outside[-40:, 200].all()
    assert overlay[outside].max() < 10


def test_a_tiff_stack_is_one_embryo_with_its_own_pixel_size(data, tmp_path):
    paths = [data / HELD_OUT.replace("_0_", f"_{depth}_") for depth in (-15, 0, 15)]
    first, *others = (Image.open(path).convert("L") for path in paths)
    tags = {"description": "ImageJ=1.54f\nimages=3\nslices=3\nunit=micron\n", "resolution": 2.0}
    first.save(tmp_path / "E1.tif", save_all=True, append_images=others, resolution_unit=1, **tags)
    (result,) = ivfkit.grade(tmp_path)
    assert result.status == "graded"
    assert result.measurements.diameter_um == pytest.approx(375 / 2, rel=0.04)

"""Which image files are one embryo, on real images, through Python and the command line."""

import shutil

import pytest
from PIL import Image

import ivfkit


@pytest.fixture
def write_images(data, tmp_path):
    """Return a function that saves a different blastocyst, or `sources`, under each name."""
    blastocysts = sorted((data / "blastocysts/kromp-graded").rglob("*.jpg"))

    def copy_images(names, sources=blastocysts):
        for name, source in zip(names, sources, strict=False):
            (tmp_path / "P" / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(source, tmp_path / "P" / name)
        return tmp_path / "P"

    return copy_images


@pytest.fixture
def frames(data):
    """Return two consecutive frames of one blastocyst."""
    return sorted((data / "timelapse/stork-v").glob("*.jpg"))[30:32]


def list_embryos(ranking):
    return sorted(f"{row.patient}/{row.embryo}" for row in ranking)


@pytest.mark.parametrize(
    ("pattern", "count"),
    [
        ("frame{}", 6),
        ("Frame_{:03}", 2),
        ("Smith_run{}", 2),
        ("Smith_run{}", 12),
        ("S1_WELL1_RUN{}", 2),
        ("0001_{:02}", 2),
        ("Smith_D{}", 2),
    ],
)
def test_different_embryos_are_not_merged_by_name(write_images, pattern, count):
    stems = [pattern.format(number) for number in range(1, count + 1)]
    ranking = ivfkit.rank(write_images([f"{stem}.jpg" for stem in stems]))
    assert list_embryos(ranking) == sorted(f"P/{stem}" for stem in stems)


def test_directories_of_frame_names_are_patients(cli, write_images):
    stems = [f"{patient}/frame{number}" for patient in ("Anna", "Berta") for number in (1, 2)]
    rows = cli("rank", write_images([f"{stem}.jpg" for stem in stems]), "--json").json
    assert sorted(f"{row['patient']}/{row['embryo']}" for row in rows) == stems


@pytest.mark.parametrize(("directory", "expected"), [("E1", "P/E1"), ("Anna", "Anna/frame2")])
def test_frames_that_show_one_embryo_are_merged(write_images, frames, directory, expected):
    names = [f"{directory}/frame{number}.jpg" for number in (1, 2)]
    assert list_embryos(ivfkit.rank(write_images(names, frames))) == [expected]


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        ("E1_d5,E1_d6,E2_d5", ["P/E1", "P/E2"]),
        ("E1 Day 5,e01-day6,E2 (D5)", ["P/E1", "P/E2"]),
        ("D5_E1,D6_E1", ["P/E1"]),
        ("E1d5,E1d6", ["P/E1"]),
        ("day5/E1,day6/E1,day6/E2", ["P/E1", "P/E2"]),
        ("day5/IMG_0100,day6/IMG_0100", ["P/day5/IMG_0100", "P/day6/IMG_0100"]),
        ("E1/d5,E1/d6", ["P/E1"]),
    ],
)
def test_days_of_one_embryo_are_merged(write_images, names, expected):
    directory = write_images([f"{name}.jpg" for name in names.split(",")])
    assert list_embryos(ivfkit.rank(directory)) == expected


def test_latest_day_is_graded(cli, write_images):
    rows = cli("rank", write_images(["E1_d5.jpg", "E1_d6.jpg", "E2_d5.jpg"]), "--json").json
    images = {row["embryo"]: row["grading"]["image"][-9:] for row in rows}
    assert images == {"E1": "E1_d6.jpg", "E2": "E2_d5.jpg"}


def test_identical_copy_is_one_embryo_with_a_note(cli, write_images):
    directory = write_images(["E1.jpg", "E2.jpg"])
    shutil.copy(directory / "E1.jpg", directory / "E1 - Copy.jpg")
    run = cli("rank", directory, "--json")
    assert sorted(row["embryo"] for row in run.json) == ["E1", "E2"]
    assert "E1 - Copy.jpg" in run.err


def test_resized_copy_is_one_embryo(write_images):
    directory = write_images(["E1.jpg", "E2.jpg"])
    with Image.open(directory / "E1.jpg") as image:
        image.resize((image.width * 3 // 4, image.height * 3 // 4)).save(directory / "best.png")
    assert list_embryos(ivfkit.rank(directory)) == ["P/E1", "P/E2"]


def test_unusual_extension_is_read_or_listed_as_unreadable(cli, write_images):
    directory = write_images(["E2", "Embryo 4.1"])
    for name in ("E5.dng", "E6.lif"):
        (directory / name).write_bytes(b"\x70\0\0\0 not decodable")
    run = cli("rank", directory, "--json")
    is_unreadable = {row["embryo"]: row["grading"]["status"] == "unreadable" for row in run.json}
    assert is_unreadable == {"E2": False, "Embryo 4.1": False, "E5": True, "E6": True}
    assert run.status == 1

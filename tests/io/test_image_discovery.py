import pytest

from ivfkit import InputError
from ivfkit.io.image_discovery import find_embryos, find_unread_files


def count_planes_by_embryo(directory, names):
    for name in names.split(","):
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).touch()
    return {
        (e.folder.relative_to(directory) / e.name).as_posix(): len(e.planes)
        for e in find_embryos([directory])
    }


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        ("7_-15_3AA.jpg,7_0_3AA.jpg,7_15_3AA.jpg,8_0_2BB.jpg", {"7_3AA": 3, "8_0_2BB": 1}),
        ("E1_F-15.jpg,E1_F0.jpg,E1_F15.jpg,E2_f0.JPG,E2_f+15.JPG", {"E1": 3, "E2": 2}),
        ("E1 z1.png,E1 z2.png,E2-z1.png,E2-z2.png", {"E1": 2, "E2": 2}),
        ("E1 (plane 1).tif,E1 (plane 2).tif", {"E1": 2}),
        ("F-15/E1.jpg,F0/E1.jpg,F-15/E2.jpg,F0/E2.jpg", {"E1": 2, "E2": 2}),
        ("E1/F0.jpg,E1/F15.jpg,E2/-15.jpg,E2/0.jpg", {"E1": 2, "E2": 2}),
        ("E1F-15.jpg,E1F0.jpg,E2F15.jpg,E2F30.jpg", {"E1": 2, "E2": 2}),
        ("E1/E1_F0.jpg,E1/E1_F15.jpg", {"E1": 2}),
        ("WELL01/F0/001.jpg,WELL01/F15/001.jpg", {"WELL01_001": 2}),
    ],
)
def test_planes_join_when_the_name_or_folder_says_so(tmp_path, names, expected):
    assert count_planes_by_embryo(tmp_path, names) == expected


@pytest.mark.parametrize(
    "names",
    [
        "0001_01.png,0001_02.png,0001_03.png",
        "embryo_0.jpg,embryo_15.jpg,embryo_30.jpg",
        "embryo-1.jpg,embryo-2.jpg",
        "smith - 1.jpg,smith - 2.jpg",
        "smith -1.jpg,smith -2.jpg",
        "smith_F1.jpg,smith_F2.jpg",
        "smith_F5.jpg,smith_F10.jpg",
        "F100/E1.jpg,F105/E1.jpg",
        "1/a.jpg,2/a.jpg",
        "E1.jpg,E1.png",
    ],
)
def test_numbered_embryos_stay_apart(tmp_path, names):
    assert list(count_planes_by_embryo(tmp_path, names).values()) == [1] * len(names.split(","))


def test_two_patients_with_the_same_file_names_stay_apart(tmp_path):
    names = "smith/E1_F0.jpg,smith/E1_F15.jpg,jones/E1_F0.jpg,jones/E1_F15.jpg"
    assert count_planes_by_embryo(tmp_path, names) == {"smith/E1": 2, "jones/E1": 2}


def test_other_files_are_passed_over_but_no_picture_is(tmp_path):
    names = "a.JPG,b.heic,labels.csv,LICENSE,._a.JPG,a.overlay.png,.cache/c.jpg"
    assert count_planes_by_embryo(tmp_path, names) == {"a": 1, "b": 1}


def test_a_file_named_twice_is_one_embryo(tmp_path):
    (tmp_path / "a.jpg").touch()
    assert len(find_embryos([tmp_path, tmp_path / "a.jpg", tmp_path / ".." / tmp_path.name])) == 1


def test_a_link_to_an_image_beside_it_is_not_another_embryo(tmp_path):
    (tmp_path / "best.jpg").symlink_to("E1.jpg")
    assert count_planes_by_embryo(tmp_path, "E1.jpg") == {"E1": 1}


def test_a_linked_patient_is_taken_up_once(tmp_path):
    count_planes_by_embryo(tmp_path, "archive/smith/E1.jpg,today/jones/E1.jpg")
    today = tmp_path / "today"
    links = {"smith": "../archive/smith", "twice": "smith", "alias": "jones", "jones/up": "../.."}
    for name, target in links.items():
        (today / name).symlink_to(target)
    assert [e.folder.name for e in find_embryos([today])] == ["jones", "smith"]


def test_a_missing_path_is_named(tmp_path):
    with pytest.raises(InputError, match="nowhere does not exist"):
        find_embryos([tmp_path / "nowhere"])


def test_image_without_image_extension_is_found_by_its_signature(tmp_path):
    for name in ("E2", "Embryo 4.1", "Embryo 4.2", "E3.dat"):
        (tmp_path / name).write_bytes(b"\xff\xd8\xff\xe0")
    names = [embryo.name for embryo in find_embryos([tmp_path])]
    assert names == ["E2", "E3.dat", "Embryo 4.1", "Embryo 4.2"]


def test_files_that_are_not_images_or_recordings_are_listed_as_unread(tmp_path):
    count_planes_by_embryo(
        tmp_path, "a.jpg,b.lif,c.avi,labels.csv,sub/E1.xyz,.DS_Store,Thumbs.db,a.overlay.png"
    )
    assert find_unread_files([tmp_path]) == [tmp_path / "labels.csv", tmp_path / "sub/E1.xyz"]

import sqlite3
import struct
from contextlib import closing

import av
import cv2
import numpy as np
import pytest
from PIL import Image

from ivfkit import InputError
from ivfkit.domain.events import Event
from ivfkit.io.recordings.discovery import find_recordings, is_recording
from ivfkit.io.recordings.timing import TimingError, TimingOptions
from ivfkit.timelapse.annotation_reader import (
    match_annotation_rows,
    read_annotation_rows,
    read_phases,
)

COUNT = 30
_FINE = {"qmax": "2"}


def create_frame(level):
    """Its grey level says which frame it is."""
    return np.full((64, 64), 10 + 7 * level, np.uint8)


def get_frame_index(photo):
    return round((float(photo.grey.mean()) - 10) / 7)


def encode_frame(value):
    return cv2.imencode(".jpg", create_frame(value))[1].tobytes()


def write_frames(directory, names):
    for value, name in enumerate(names):
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_bytes(encode_frame(value % COUNT)[:-2])
    return directory


def write_video(path, codec, first=0, title="embryo"):
    with av.open(str(path), "w") as file:
        fine = {"lossless": "1"} if codec == "vp9" else _FINE
        stream = file.add_stream(
            codec, 10, {"g": "8", "bf": "0" if codec in ("mjpeg", "wmv2") else "2"} | fine
        )
        file.metadata["title"] = stream.metadata["title"] = title
        stream.cctx.width = stream.cctx.height = 64
        stream.cctx.pix_fmt = "yuvj420p" if codec == "mjpeg" else "yuv420p"
        for value in range(first, first + COUNT):
            file.mux(stream.encode(av.VideoFrame.from_ndarray(create_frame(value), "gray")))
        file.mux(stream.encode())
    return path


def write_pdb(path, day):
    rows = [
        (well, run, plane, day + run / 96, encode_frame(run + plane))
        for well in (1, 2)
        for run in range(1, 13)
        for plane in range(3)
    ]
    with closing(sqlite3.connect(path)) as database, database:
        database.execute("CREATE TABLE IMAGES (Well, Run, Focal, Time, Image)")
        database.executemany("INSERT INTO IMAGES VALUES (?, ?, ?, ?, ?)", rows)
    return path


def open_single_recording(path):
    (recording,) = find_recordings([path])
    return recording, recording.open()


@pytest.fixture
def runs(tmp_path):
    """Runs 1 to 14, without run 5."""
    names = [f"D2013.01.28_S0717_I132_WELL7_RUN{run}.jpeg" for run in range(1, 15) if run != 5]
    return write_frames(tmp_path / "AB12-7", names)


def test_runs_are_in_order_of_number_and_may_lack_their_last_bytes(runs):
    recording, frames = open_single_recording(runs)
    assert (recording.name, recording.well, recording.folder) == ("AB12-7", 7, runs.parent)
    assert [get_frame_index(frames.read(index)) for index in range(13)] == list(range(13))
    assert is_recording(runs)
    assert not is_recording(runs.parent)
    assert recording.contains_file(next(runs.iterdir()))
    assert not recording.contains_file(runs / "label.jpg")


def test_a_slide_has_a_recording_for_each_well_in_either_layout(tmp_path):
    planes = [
        f"WELL0{well}/F{plane}/{number:03}.jpg"
        for well in (1, 2)
        for plane in (-15, 0, 15)
        for number in range(1, 13)
    ]
    flat = [f"D2024.10.20_S01055_I4778_P_WELL0{w}_RUN{r}.JPG" for w in (1, 2) for r in range(12)]
    nested = find_recordings([write_frames(tmp_path / "nested", planes)])
    assert [(r.name, r.open().planes) for r in nested] == [
        (f"WELL0{w}", (-15, 0, 15)) for w in "12"
    ]
    assert (
        get_frame_index(nested[0].open().read(0)),
        get_frame_index(nested[0].open().read(1, 15)),
    ) == (12, 25)
    mixed = find_recordings([write_frames(tmp_path / "flat", flat)])
    assert [(r.well, r.folder.name, len(r.open())) for r in mixed] == [
        (1, "flat", 12),
        (2, "flat", 12),
    ]


def test_the_nantes_planes_are_one_recording(tmp_path):
    names = [f"data{plane}/A1-1/RUN{run}.jpeg" for plane in ("", "_F-15") for run in range(12)]
    assert open_single_recording(write_frames(tmp_path, names))[1].planes == (-15, 0)


def test_a_cohort_of_stills_is_no_recording(tmp_path):
    write_frames(tmp_path, [f"embryo{number}.jpg" for number in range(1, 25)])
    assert find_recordings([tmp_path]) == []
    assert len(find_recordings([tmp_path], any_series=True)) == 1


@pytest.mark.parametrize(
    ("name", "codec"),
    [
        ("a.avi", "mjpeg"),
        ("a.avi", "mpeg4"),
        ("a.avi", "h264"),
        ("a.mp4", "h264"),
        ("a.mov", "h264"),
        ("a.mkv", "h264"),
        ("a.wmv", "wmv2"),
        ("a.webm", "vp9"),
    ],
)
def test_a_video_gives_any_frame_by_index(tmp_path, name, codec):
    _, frames = open_single_recording(write_video(tmp_path / name, codec))
    assert [
        get_frame_index(pending()) for pending in frames.iter_decoders(range(COUNT), 0)
    ] == list(range(COUNT))
    assert [get_frame_index(frames.read(index)) for index in (29, 7, 0, 17, 8)] == [29, 7, 0, 17, 8]
    assert frames.hours is None


def test_a_damaged_frame_in_a_video_does_not_shift_the_others(tmp_path):
    content = write_video(tmp_path / "a.avi", "mjpeg").read_bytes()
    parts = content.split(b"\xff\xd8")
    size = parts[6].rindex(b"\xff\xd9")
    parts[6] = bytes(size) + parts[6][size:]
    (tmp_path / "a.avi").write_bytes(b"\xff\xd8".join(parts))
    before, damaged, after = open_single_recording(tmp_path / "a.avi")[1].iter_decoders(
        [4, 5, 6], 0
    )
    assert (get_frame_index(before()), get_frame_index(after())) == (4, 6)
    with pytest.raises(InputError, match="damaged"):
        damaged()


def test_geri_videos_of_one_well_are_its_planes(tmp_path):
    write_video(tmp_path / "well01_zid05.mp4", "mpeg4", first=3)
    write_video(tmp_path / "well01_zid99.mp4", "mpeg4")
    recording, frames = open_single_recording(tmp_path)
    assert (
        recording.name,
        get_frame_index(frames.read(2)),
        get_frame_index(frames.read(2, 5)),
    ) == ("well01", 2, 5)


@pytest.mark.parametrize(
    "text",
    [
        "ffconcat version 1.0\nfile other.mp4\n",
        "#EXTM3U\n#EXT-X-TARGETDURATION:3\n#EXTINF:3,\nother.mp4\n#EXT-X-ENDLIST\n",
    ],
)
def test_a_playlist_named_as_a_video_is_not_followed(tmp_path, text):
    write_video(tmp_path / "other.mp4", "mpeg4")
    (tmp_path / "list.avi").write_text(text)
    with pytest.raises(InputError, match="not an AVI, MP4"):
        open_single_recording(tmp_path / "list.avi")


def test_a_movie_does_not_take_its_frames_from_a_file_that_it_names(tmp_path):
    content = write_video(tmp_path / "other.mov", "mjpeg").read_bytes()
    where = b"/" + bytes(tmp_path.name, "ascii") + b"/other.mov"
    alias = bytes(130) + struct.pack(">hh16xhh", 1, 1, 2, len(where) + len(where) % 2)
    alias += where + bytes(len(where) % 2) + struct.pack(">hh", -1, 0)
    alias = struct.pack(">I4sI", 12 + len(alias), b"alis", 0) + alias
    content = bytearray(content.replace(b"\xff\xd8", b"\0\0"))  # its own frames are no use
    at = content.rindex(b"dref") + 12
    for box in (b"moov", b"trak", b"mdia", b"minf", b"dinf", b"dref"):
        start = content.rindex(box, 0, at) - 4
        size = int.from_bytes(content[start : start + 4]) + len(alias) - 12
        content[start : start + 4] = size.to_bytes(4)
    content[at : at + 12] = alias
    (path := tmp_path / "naming.mov").write_bytes(content)
    with av.open(str(path), options={"enable_drefs": "1"}) as trusting:
        assert len(list(trusting.decode(video=0))) == COUNT
    with pytest.raises(InputError, match="Export"):
        open_single_recording(path)[1].read(0)


@pytest.mark.parametrize(("order", "page"), [("XYZCT", 4 * 2 + 1), ("XYTZC", 4 + 15)])
def test_an_ome_tiffs_planes_are_not_taken_for_frames(tmp_path, order, page):
    first, *rest = (Image.fromarray(create_frame(value)) for value in range(COUNT))
    about = f'<OME><Pixels DimensionOrder="{order}" SizeC="1" SizeT="15" SizeZ="2"/></OME>'
    first.save(tmp_path / "a.tif", save_all=True, append_images=rest, description=about)
    _, frames = open_single_recording(tmp_path / "a.tif")
    assert (len(frames), get_frame_index(frames.read(4, 1))) == (15, page)


@pytest.mark.parametrize(("description", "planes"), [("", 1), ("ImageJ=1\nslices=2\nframes=15", 2)])
def test_tiff_pages_are_frames_or_planes(tmp_path, description, planes):
    first, *rest = (Image.fromarray(create_frame(value)) for value in range(COUNT))
    first.save(tmp_path / "a.tif", save_all=True, append_images=rest, description=description)
    _, frames = open_single_recording(tmp_path / "a.tif")
    assert (len(frames), get_frame_index(frames.read(4, 0))) == (COUNT // planes, 4 * planes)


def test_a_pdb_gives_wells_planes_and_times(tmp_path):
    wells = find_recordings([write_pdb(tmp_path / "slide.pdb", day=0.5)])
    frames = wells[1].open()
    assert [well.name for well in wells] == ["slide_WELL01", "slide_WELL02"]
    assert (get_frame_index(frames.read(3)), get_frame_index(frames.read(3, 2))) == (5, 6)
    assert TimingOptions().hours(wells[1], frames)[:2] == pytest.approx([12.25, 12.5])


def test_dates_in_a_pdb_need_the_first_frames_hour(tmp_path):
    well = find_recordings([write_pdb(tmp_path / "slide.pdb", day=41302)])[0]
    with pytest.raises(TimingError, match="--start"):
        TimingOptions().hours(well, well.open())
    assert TimingOptions(start_hours=2).hours(well, well.open())[:2] == pytest.approx([2, 2.25])


def test_a_missing_run_is_a_gap_in_time(runs):
    hours = TimingOptions(interval_minutes=15, start_hours=2).hours(*open_single_recording(runs))
    assert hours[3:5].tolist() == [2.75, 3.25]


@pytest.mark.parametrize(
    "text",
    [
        "frame_index,time\n" + "".join(f"{run},{run / 2}\n" for run in range(1, 15)),
        "Run;Time (min)\n" + "".join(f"{run};{run * 30}\n" for run in range(14, 0, -1)),
        "filename,time_hours\n" + "".join(f"RUN{run}.jpg,{run / 2}\n" for run in range(1, 15)),
        "index,frame_id,hours\n" + "".join(f"{r - 1},{r},{r / 2}\n" for r in range(1, 15)),
        "".join(f"{run},{run / 2}\n" for run in range(1, 15)),
        "".join(f"{run / 2}\n" for run in range(1, 15) if run != 5),
        "frame,time (hh:mm)\n" + "".join(f"{r},{r // 2}:{r % 2 * 30:02}\n" for r in range(1, 15)),
        "frame,time\n" + "".join(f"{r},{r // 2}:{r % 2 * 30:02}:00\n" for r in range(1, 60)),
        "hours\n" + "".join(f"{run / 2}\n" for run in range(1, 15) if run != 5),
        "embryo,frame,hours\nother,1,90\n" + "".join(f"ab12-7,{r},{r / 2}\n" for r in range(1, 15)),
    ],
)
def test_a_table_of_times_beside_the_recording_is_used(runs, text):
    runs.with_name("AB12-7_timeElapsed.csv").write_text(text)
    assert TimingOptions().hours(*open_single_recording(runs))[3:5] == pytest.approx([2, 3])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("frame,time\n" + "".join(f"{r},{r + 8}:15\n" for r in range(1, 15)), "time of day"),
        ("".join(f"{2 * run},{run}\n" for run in range(1, 15)), "which column is which"),
    ],
)
def test_a_table_of_times_that_could_mean_two_things_is_refused(runs, text, message):
    runs.with_name("AB12-7_timeElapsed.csv").write_text(text)
    with pytest.raises(InputError, match=message):
        TimingOptions().hours(*open_single_recording(runs))


@pytest.mark.parametrize("form", ["{:02}{:02}", "20240131{:02}{:02}00"])
@pytest.mark.parametrize("minutes", [10, 15])
def test_times_of_day_in_the_names_are_not_taken_for_counts(tmp_path, form, minutes):
    names = [f"img_{form.format(*divmod(600 + at * minutes, 60))}.jpg" for at in range(14)]
    (recording,) = find_recordings([write_frames(tmp_path, names)], any_series=True)
    with pytest.raises(InputError, match="does not count intervals"):
        TimingOptions(interval_minutes=minutes, start_hours=1).hours(recording, recording.open())


def test_a_pdbs_lettered_wells_are_not_merged_into_one(tmp_path):
    with closing(sqlite3.connect(path := write_pdb(tmp_path / "a.pdb", 0.5))) as database, database:
        database.execute("UPDATE IMAGES SET Well = 'A' || Well")
    with pytest.raises(InputError, match="wells is not a whole number"):
        open_single_recording(path)


def test_links_lead_neither_in_circles_nor_to_other_patients_and_a_lost_one_is_listed(tmp_path):
    write_frames(
        tmp_path, [f"{who}/E1/RUN{run}.jpg" for who in ("ours", "other") for run in range(12)]
    )
    for name, target in (("up", ".."), ("again", "E1"), ("loop", "loop"), ("share", "absent")):
        (tmp_path / "ours" / name).symlink_to(target)
    found = find_recordings([tmp_path / "ours"], any_series=True)
    assert [recording.name for recording in found] == ["loop", "share", "E1"]
    with pytest.raises(InputError, match="links to absent"):
        found[1].open()


def test_a_table_that_lacks_its_last_row_is_not_shifted_over_a_gap(runs):
    table = {"frame": list(range(1, 14)), "hours": [run / 2 for run in range(1, 14)]}
    hours = TimingOptions(times=table).hours(*open_single_recording(runs))
    assert hours[3:5].tolist() == [2, 3]
    assert np.isnan(hours[-1])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "does not say when"),
        ({"interval_minutes": 15}, "needs --start"),
        ({"interval_minutes": 0.25, "start_hours": 0}, "in minutes"),
        ({"times": {"hours": [*range(1, 13), 3]}}, "run backwards: frame 13 is at 12 h"),
        ({"times": {"hours": [1, 2, 3]}}, "13 frames and the table of times 3 rows"),
        ({"times": {"1": [2], "0.5": [1]}}, "first row should be frame,hours, and is 1, 0.5"),
        ({"times": {"hours": [5] * 13}}, "share a time"),
    ],
)
def test_times_that_are_missing_or_wrong_are_refused(runs, options, message):
    with pytest.raises(InputError, match=message):
        TimingOptions(**options).hours(*open_single_recording(runs))


def test_stork_v_has_its_hours_in_its_names(data):
    hours = TimingOptions().hours(*open_single_recording(data / "timelapse/stork-v"))
    assert (len(hours), hours[0], hours[-1]) == (57, 95.2, 113.7)


@pytest.mark.parametrize(
    ("text", "events"),
    [
        (
            "Patient Name;Well;Well Description;t2;t3;t9+\nA;AA-7;;25,5;;70\nA;AA-8;;26;37;71\n",
            {Event.T2: 25.5, Event.T9: 70},
        ),
        (
            "Code,Patient,Dish position,State,t2,t8,Morula,Blastocyst\nX,A,7,,25.5,0,88,104\n",
            {Event.T2: 25.5, Event.M: 88, Event.B: 104},
        ),
    ],
)
def test_an_incubators_annotations_are_matched_by_well(runs, text, events):
    (table := runs.with_name("events.csv")).write_text(text)
    assert (
        match_annotation_rows(find_recordings([runs]), read_annotation_rows(table))[0].events
        == events
    )


def test_a_well_number_alone_does_not_choose_between_patients(runs):
    entries = read_annotation_rows({"Patient Name": ["A", "B"], "Well": [7, 8], "t2": [25, 26]})
    with pytest.raises(InputError, match="No row of the annotations"):
        match_annotation_rows(find_recordings([runs]), entries)


def test_names_that_differ_in_their_separators_are_different_embryos(runs):
    entries = read_annotation_rows({"embryo": ["AB1-27", "ab 12 07", None], "t2": [25, 26, None]})
    assert match_annotation_rows(find_recordings([runs]), entries)[0].events == {Event.T2: 26}


def test_annotations_out_of_order_are_refused():
    with pytest.raises(InputError, match="is before t2 at 30 h"):
        read_annotation_rows({"embryo": ["E1"], "t2": [30], "t4": [28]})


def test_nantes_phases_have_no_header(tmp_path):
    (path := tmp_path / "A_phases.csv").write_text("tPB2,5,24\nt8,25,88\nt9+,89,97\n")
    assert read_phases(path) == {Event.PB2: (5, 24), Event.T8: (25, 88), Event.T9: (89, 97)}


@pytest.mark.parametrize(
    ("name", "codec"),
    [("a.avi", "mjpeg"), ("a.mp4", "h264"), ("a.mov", "h264"), ("a.mkv", "h264")],
)
def test_video_with_non_utf8_metadata_is_decoded(tmp_path, name, codec):
    content = write_video(tmp_path / name, codec, title="DvoXXkovX").read_bytes()
    assert b"DvoXXkovX" in content
    (tmp_path / name).write_bytes(content.replace(b"DvoXXkovX", "Dvořáková".encode("cp1250")))
    _, frames = open_single_recording(tmp_path / name)
    assert [get_frame_index(frames.read(index)) for index in (0, 17, 29)] == [0, 17, 29]

import csv
import dataclasses
import re

import cv2
import numpy as np
import pytest

import ivfkit
from ivfkit.domain.events import TOLERANCE_HOURS, Event
from ivfkit.reports.html import to_html
from ivfkit.reports.pdf import to_pdf
from ivfkit.synthetic.recordings.rendering import render_recording, save_frames
from ivfkit.timelapse import events
from ivfkit.timelapse.report.document import build_annotation_document
from ivfkit.timelapse.report.tables import build_annotation_row

SHORT_TIMING = ("--interval", 30, "--start", 20)


def annotate_frames(frames, directory, **options):
    save_frames(frames, directory / "E")
    return ivfkit.annotate(directory / "E", **options)[0]


def test_most_events_of_a_full_recording_are_within_tolerance(annotation, development):
    errors = {e: annotation.events[e].estimate - development.events[e] for e in TOLERANCE_HOURS}
    assert sum(abs(error) <= TOLERANCE_HOURS[e] for e, error in errors.items()) >= 11
    assert errors[Event.T2] == 0
    assert "tHB" not in annotation.events
    assert {"t5", "t8", "tM", "tSB"} <= set(annotation.doubtful)
    assert "t2" not in annotation.doubtful
    assert all(time.low < time.estimate <= time.high for time in annotation.events.values())
    assert annotation.intervals["cc2"].estimate == pytest.approx(10.5, abs=1)
    assert not annotation.cleavage.direct
    assert not annotation.arrested


def test_empty_well_ends_the_track_and_the_last_detection_is_graded(annotation):
    assert annotation.last_hours == 117.5
    assert annotation.notes == ("The well is empty after 117.5 h.",)
    assert [frame.phase for frame in annotation.frames if frame.hours >= 118] == [None] * 12
    assert annotation.graded.expansion >= 3


def test_the_expansion_curve_rises_and_shows_the_collapse(annotation):
    (collapse,) = annotation.expansion.collapses
    assert (collapse.hours, collapse.recovered_hours) == pytest.approx((111, 114), abs=1.5)
    assert collapse.depth == pytest.approx(1 - 0.72**2, abs=0.15)
    assert 0.03 < annotation.expansion.rate < 0.12


def test_only_a_subset_is_segmented_without_every_frame(annotation, short_recording):
    assert (
        sum(frame.morphology is not None for frame in annotation.frames)
        < len(annotation.frames) / 2
    )
    (result,) = ivfkit.annotate(short_recording, interval=30, start=20, every_frame=True)
    first, last = result.frames[0].morphology, result.frames[-1].morphology
    assert all(frame.morphology for frame in result.frames)
    assert first.pronuclei is not None
    assert last.pronuclei is None
    assert first.diameter_px == pytest.approx(2 * 0.24 * 320, rel=0.1)
    assert last.blastomeres
    for cell in last.blastomeres:
        distance = np.hypot(cell.x_px - last.centre_x_px, cell.y_px - last.centre_y_px)
        assert distance < last.diameter_px / 2


def test_a_late_start_gives_no_earlier_events(frames, tmp_path):
    result = annotate_frames(frames[180:230], tmp_path, interval=30, start=91)
    assert result.first_phase is Event.M
    assert list(result.events) == ["tSB", "tB", "tEB"]


def test_frames_after_until_are_ignored(full_recording):
    (result,) = ivfkit.annotate(full_recording, interval=30, start=1, until=33)
    assert list(result.events)[-1] == "t2"
    assert result.frames[-1].hours == result.grade_hours == 33
    assert result.grade is None


@pytest.mark.parametrize("noise", [0, 3])
def test_repeated_frame_gives_no_events(frames, tmp_path, noise):
    rng = np.random.default_rng(0)
    copies = [
        np.clip(
            np.roll(frames[30], rng.integers(-noise, noise + 1, 2), (0, 1)) + pixel_noise, 0, 255
        )
        for pixel_noise in rng.normal(0, noise, (145, 320, 320))
    ]
    result = annotate_frames(np.array(copies, np.uint8), tmp_path, interval=30, start=1)
    assert result.events == {}
    assert result.arrested


def test_rotation_is_not_a_division(frames, tmp_path):
    rotated = frames[54:68] + [np.ascontiguousarray(np.rot90(frame)) for frame in frames[54:68]]
    assert annotate_frames(rotated, tmp_path, interval=30, start=31).events == {}


def test_short_cc2_is_direct_cleavage(development, tmp_path):
    direct_cleavage = dataclasses.replace(
        development, events={**development.events, Event.T3: 28, Event.T4: 30}
    )
    result = annotate_frames(
        render_recording(direct_cleavage, np.arange(20, 46, 0.5), 1),
        tmp_path,
        interval=30,
        start=20,
    )
    assert result.events["t3"].low <= 28 <= result.events["t3"].high <= 30
    assert result.cleavage.direct is True


def test_entered_times_decide_direct_cleavage(short_recording):
    entered = {"embryo": ["E1"], "t2": [25.5], "t3": [27]}
    (result,) = ivfkit.annotate(short_recording, interval=30, start=20, annotations=entered)
    assert result.intervals["cc2"].estimate == 1.5
    assert result.cleavage.direct is True


def test_corrupt_dark_and_missing_frames_do_not_move_an_event(cli, short_recording):
    (short_recording / "SYNTHETIC_WELL1_RUN4.jpg").write_bytes(b"not an image")
    (short_recording / "SYNTHETIC_WELL1_RUN6.jpg").unlink()
    cv2.imwrite(str(short_recording / "SYNTHETIC_WELL1_RUN18.jpg"), np.zeros((320, 320), np.uint8))
    run = cli("annotate", short_recording, *SHORT_TIMING, "--json")
    (result,) = run.json
    assert run.status == 1
    assert "RUN4.jpg" in run.err
    assert len(result["skipped"]) == 1
    assert result["notes"] == ["Frames left out as dark or blank: 1."]
    assert result["events"]["t2"]["estimate"] == 25.5


def test_an_event_in_a_gap_has_the_whole_gap_as_its_interval(short_recording):
    for run in range(9, 17):
        (short_recording / f"SYNTHETIC_WELL1_RUN{run}.jpg").unlink()
    (result,) = ivfkit.annotate(short_recording, interval=30, start=20)
    assert result.events["t2"].low <= 23.5 < 28 <= result.events["t2"].high
    assert "t2" in result.doubtful


def test_unreadable_well_does_not_abort_the_slide(cli, short_recording, frames):
    save_frames(frames[-10:], short_recording.with_name("E2"))
    (short_recording.parent / "E3.avi").write_bytes(b"RIFF")
    run = cli("annotate", short_recording.parent, *SHORT_TIMING, "--json")
    statuses = {result["embryo"]: result["status"] for result in run.json}
    assert statuses == {"E1": "annotated", "E2": "no_embryo", "E3": "unreadable"}
    assert run.status == 1
    single_well_run = cli("annotate", short_recording.with_name("E2"), *SHORT_TIMING)
    assert single_well_run.status == 2
    assert single_well_run.out == ""
    assert "No embryo was found" in single_well_run.err


def test_well_with_too_few_frames_is_unreadable(cli, short_recording):
    slide = short_recording.parent
    short_recording.rename(slide / "WELL01")
    (slide / "WELL02").mkdir()
    run = cli("annotate", slide, *SHORT_TIMING, "--json")
    assert [result["status"] for result in run.json] == ["annotated", "unreadable"]
    assert "WELL02: It has fewer than 3 frames" in run.err


def test_implausible_times_make_every_event_doubtful(frames, tmp_path):
    result = annotate_frames(frames[200:224], tmp_path, interval=30, start=0)
    assert "blastocyst stage at 0.0 h, which no embryo is" in result.notes[0]
    assert result.doubtful == tuple(result.events)


def test_pronuclei_count_is_unconfirmed_in_every_output(data):
    recording = data / "timelapse/nantes/recordings/AAL839-6"
    (annotation,) = ivfkit.annotate(recording, interval=15, start=1, until=25)
    assert annotation.cleavage.pronuclei == 2
    assert annotation.cleavage.doubtful == ("pronuclei",)
    row = build_annotation_row(annotation)
    assert "pn" not in row
    assert "pronuclei" not in row
    assert row["check"].endswith("pronuclei")
    page = to_html(build_annotation_document([annotation]))
    assert "perhaps 2; count them yourself" in page
    assert "95%" not in re.sub(r"<(style|svg).*?</\1>", "", page, flags=re.DOTALL)


def test_non_utf8_directory_name_is_escaped(cli, short_recording, tmp_path):
    slide = short_recording.parent.rename(tmp_path / "M\udcfcller")
    (slide / "E1").rename(slide / "\udce91")
    assert cli("annotate", slide, *SHORT_TIMING, "-o", tmp_path / "events.csv").status == 0
    assert "M\\xfcller,\\xe91," in (tmp_path / "events.csv").read_text("utf-8-sig")
    assert cli("annotate", slide, *SHORT_TIMING, "--json").json[0]["embryo"] == "\\xe91"


def test_missing_frame_times_exit_with_a_usage_error(cli, short_recording):
    run = cli("annotate", short_recording)
    assert run.status == 2
    assert set(re.findall(r"--\w+", run.err)) == {"--times", "--interval", "--start"}


def test_unordered_frames_raise_input_error(frames, tmp_path):
    shuffled = [frames[i] for i in np.random.default_rng(0).permutation(230)[:24]]
    with pytest.raises(ivfkit.InputError, match="do not follow on"):
        annotate_frames(shuffled, tmp_path, interval=15, start=1)


@pytest.mark.parametrize(
    ("layout", "header"),
    [
        ("embryoviewer", "Patient Name,Well,Well Description,tPB2,tPNa,tPNf,t2,"),
        ("miri", "Code,Patient,Dish position,State,t2,t3,t4,t5,t6,t7,t8,Morula,Blastocyst"),
    ],
)
def test_edited_export_is_read_as_entered_events(cli, short_recording, tmp_path, layout, header):
    table = tmp_path / "events.csv"
    assert (
        cli("annotate", short_recording, *SHORT_TIMING, "--layout", layout, "-o", table).status == 0
    )
    text = table.read_text("utf-8-sig")
    assert text.startswith(header)
    assert next(csv.DictReader(text.splitlines()))["t2"] == "25.5"
    table.write_text(text.replace("25.5", "27.1"))
    (result,) = cli(
        "annotate", short_recording, *SHORT_TIMING, "--annotations", table, "--json"
    ).json
    assert result["events"]["t2"] == {"estimate": 27.1, "low": None, "high": None}
    assert "t2" in result["entered"]
    assert next(frame["hours"] for frame in result["frames"] if frame["phase"] == "t2") == 27


def test_the_report_shows_the_frames_either_side_of_each_event(annotation):
    document = build_annotation_document([dataclasses.replace(annotation, embryo="<b>E1</b>")])
    page = to_html(document)
    assert page.count("data:image/jpeg") == 2 * len(annotation.events)
    assert ">25.0 h<" in page
    assert "<b>E1" not in page
    assert to_pdf(document).count(b"/DCTDecode") >= len(annotation.events)


def test_real_cavity_in_the_final_hours_is_reported(data, tmp_path):
    for run in range(370, 432):
        (frame,) = data.glob(f"timelapse/nantes/recordings/AAL839-6/*_RUN{run}.jpeg")
        (tmp_path / frame.name).symlink_to(frame)
    cv2.imwrite(str(tmp_path / frame.name.replace("431", "432")), erase_embryo(frame))
    (result,) = ivfkit.annotate(tmp_path, interval=15, start=93)
    assert result.graded.stage == "blastocyst"
    assert "tSB" in result.events or any("last frames may show" in note for note in result.notes)


def test_suspected_phase_has_a_note_and_no_time(frames, tmp_path, monkeypatch):
    monkeypatch.setattr(events, "is_supported", lambda event, *_: event.order < Event.SB.order)
    result = annotate_frames(frames[170:206], tmp_path, interval=30, start=86)
    assert "tSB" not in result.events
    assert any("The last frames may show t" in note for note in result.notes)


def erase_embryo(frame):
    grey = cv2.imread(str(frame), cv2.IMREAD_GRAYSCALE)
    embryo = cv2.circle(np.zeros_like(grey), (280, 275), 150, 255, -1)
    return cv2.inpaint(grey, embryo, 5, cv2.INPAINT_TELEA)


def test_a_real_zygote_repeated_for_three_days_does_not_cleave(data, tmp_path):
    (frame,) = data.glob("timelapse/nantes/recordings/AAL839-6/*_RUN60.jpeg")
    for run in range(1, 290):
        (tmp_path / f"RUN{run}.jpeg").symlink_to(frame)
    assert ivfkit.annotate(tmp_path, interval=15, start=0)[0].events == {}

import dataclasses
import shutil

import numpy as np
import pytest

import ivfkit
from ivfkit.domain.events import Event
from ivfkit.imaging.network import get_shipped_segmenter
from ivfkit.io.model_file import read_model, write_model
from ivfkit.io.recordings.discovery import find_recordings
from ivfkit.io.recordings.timing import TimingOptions
from ivfkit.synthetic.recordings.rendering import save_frames
from ivfkit.timelapse.training.dataset import build_labelled_recording
from ivfkit.timelapse.training.evaluation import evaluate_stagers
from ivfkit.timelapse.training.report import build_stager_document, build_stager_frame

TIMES = {"interval": 30, "start": 14}
LABELS = "tPNa,1,18\ntPNf,19,23\nt2,24,40\n"


@pytest.fixture(scope="module")
def training_run(frames, tmp_path_factory):
    """Return a Nantes-layout root, its model and its report. CD2-2 has wrong labels."""
    root = tmp_path_factory.mktemp("lab")
    (labels := root / "embryo_dataset_annotations").mkdir()
    for quarter_turns, name in enumerate(["AB1-1", "AB1-2", "CD2-1", "CD2-2", "EF3-1", "GH4-1"]):
        rotated = [np.ascontiguousarray(np.rot90(frame, quarter_turns)) for frame in frames[26:66]]
        save_frames(rotated, root / "embryo_dataset" / name)
        if name != "GH4-1":
            text = "tPNa,1,33\ntPNf,34,36\nt2,37,40\n" if name == "CD2-2" else LABELS
            (labels / f"{name}_phases.csv").write_text(text)
    model = root / "lab.ivfkit"
    return root, model, ivfkit.train_stager(root / "embryo_dataset", output=model, **TIMES)


def test_folds_are_by_patient_and_conflicting_labels_are_flagged(training_run):
    _, model, report = training_run
    assert (report.recordings, report.patients, report.folds) == (4, 3, 3)
    assert [(item.embryo, item.reason) for item in report.flagged] == [
        ("CD2-2", "t2 is labelled at 32.0 h, and shows at 25.5 h.")
    ]
    assert report.unlabelled == ("GH4-1",)
    assert read_model(model, "stager").card.counts["patients"] == 3
    assert "3 patients" in build_stager_document(report).blocks[0].text
    assert build_stager_frame(report)["of"].n_unique() == 3


def test_the_saved_stager_annotates_another_recording(training_run):
    root, model, _ = training_run
    (result,) = ivfkit.annotate(root / "embryo_dataset" / "GH4-1", model=model, **TIMES)
    assert result.model.startswith("lab ")
    assert result.events[Event.T2].estimate == 25.5


def test_training_learns_a_systematic_label_offset(training_run):
    """tPNf is labelled two hours before the pronuclei fade."""
    timing, early_labels = (
        TimingOptions(interval_minutes=30, start_hours=14),
        {Event.PNA: 14, Event.PNF: 21, Event.T2: 25.5},
    )
    samples = [
        build_labelled_recording(
            recording, recording.name, early_labels, {}, timing, get_shipped_segmenter()
        )
        for recording in find_recordings([training_run[0] / "embryo_dataset"])[:2]
    ]
    trained, starter, _ = evaluate_stagers(samples * 20, [0, 1] * 20)
    assert trained.frame_accuracy.estimate > starter.frame_accuracy.estimate + 0.04
    assert trained.by_event[0].median_error_hours == pytest.approx(0, abs=0.5)
    assert starter.by_event[0].within == 0


def test_training_reads_an_embryoviewer_table(cli, training_run, tmp_path):
    recordings = [training_run[0] / "embryo_dataset" / name for name in ("AB1-1", "EF3-1")]
    table = tmp_path / "events.csv"
    table.write_text("Patient Name;Well Description;tPNf;t2\nA;AB1-1;23;25,5\nB;EF3-1;23;25,5\n")
    options = ("--annotations", table, "--interval", 30, "--start", 14, "--json")
    run = cli("train", "stager", *recordings, *options, "-o", tmp_path / "m.ivfkit")
    assert run.status == 0
    last = run.json["held_out"]["by_event"][-1]
    assert (last["event"], last["within"]) == ("t2", 2)
    assert cli("train", "stager", *recordings, *options, "-o", table).status == 2


@pytest.mark.parametrize("invalid_array", [np.zeros(3), np.full((10, 16), np.nan)])
def test_malformed_stager_raises_input_error(training_run, tmp_path, invalid_array):
    model = read_model(training_run[1], "stager")
    write_model(
        dataclasses.replace(model, arrays={**model.arrays, "onsets": invalid_array}), tmp_path / "m"
    )
    with pytest.raises(ivfkit.InputError, match="onsets"):
        ivfkit.annotate(training_run[0] / "embryo_dataset", model=tmp_path / "m", **TIMES)


def test_the_real_mislabelled_recording_is_flagged_by_its_frames_too(cli, data, tmp_path):
    real = data / "timelapse/nantes/recordings"
    run = cli("train", "stager", real / "AAL839-6", "-o", tmp_path / "m")
    assert run.status == 2
    assert "AAL839-6: Its labels contradict its frames" in run.err
    # With the labels past the last frame removed, only the images reveal the conflict.
    (copy := tmp_path / "AAL839-6").mkdir()
    for frame in real.glob("AAL839-6/*.jpeg"):
        if int(frame.stem.split("RUN")[1]) <= 136:
            shutil.copy(frame, copy)
    lines = (real / "AAL839-6_phases.csv").read_text().splitlines()[:4]
    (tmp_path / "AAL839-6_phases.csv").write_text("\n".join(lines))
    run = cli("train", "stager", copy, "--interval", 15, "--start", 1, "-o", tmp_path / "m")
    assert "t2 is labelled at 30.8 h, and shows at 2" in run.err

"""The starter stager against reference annotations and against rendered recordings.

python benchmarks/annotation_accuracy.py [DATA_FOLDER] [--segmenter MODEL] [--only real|synthetic]
"""

import argparse
import csv
import tempfile
from collections import Counter
from dataclasses import replace
from pathlib import Path
from unittest.mock import patch

import numpy as np

import ivfkit
from ivfkit.domain.events import PHASES, Event
from ivfkit.io.durations import load_shipped_durations
from ivfkit.io.recordings.discovery import find_recordings
from ivfkit.io.recordings.timing import TimingOptions
from ivfkit.synthetic.recordings.development import Abnormality, sample_development
from ivfkit.synthetic.recordings.rendering import render_recording, save_frames
from ivfkit.timelapse import emissions
from ivfkit.timelapse.annotation_reader import read_phases
from ivfkit.timelapse.training.metrics import (
    UNLABELLED,
    PhaseLabels,
    RecordingScore,
    assign_phases,
    score_clock_baseline,
    score_recording,
)

parser = argparse.ArgumentParser()
parser.add_argument("data", nargs="?", type=Path, default=Path("../shared/data"))
parser.add_argument("--segmenter", type=Path)
parser.add_argument("--only", choices=["real", "synthetic"])
OPTIONS = parser.parse_args()
TIMELAPSE_DIRECTORY = OPTIONS.data / "timelapse"


def annotate_and_score(directory: Path, hours: np.ndarray, events: dict, end: float = np.inf):
    (result,) = ivfkit.annotate(directory, times={"hours": hours}, segmenter=OPTIONS.segmenter)
    truth = np.where(hours <= end, assign_phases(hours, events, UNLABELLED), UNLABELLED)
    labels = PhaseLabels(hours, truth, events)
    phases = np.array([frame.phase.order if frame.phase else -2 for frame in result.frames])
    proposed = {Event(name): time.estimate for name, time in result.events.items()}
    return result, labels, score_recording(labels, phases, proposed)


def print_totals(name: str, *scores: RecordingScore) -> None:
    correct_count, frames, within, events, later = np.sum(
        [
            (
                s.correct_frame_count,
                s.frame_count,
                len(s.within_tolerance),
                len(s.errors),
                s.later_event_count,
            )
            for s in scores
        ],
        axis=0,
    )
    print(
        f"  {name:28}frames {correct_count / frames:.3f}, "
        f"events {within}/{events}, later events {later}"
    )


def compute_coverage(result, labels: PhaseLabels) -> list[bool]:
    times = {e: result.events[e] for e in labels.scored_events if e in result.events}
    return [t.low - 0.01 <= labels.events[e] <= t.high + 0.01 for e, t in times.items()]


def print_events(result, labels: PhaseLabels, score: RecordingScore) -> None:
    for event, error in score.errors.items():
        time = f"{result.events[event]:.1f}" if event in result.events else "missed"
        marks = " outside" * (event not in score.within_tolerance) + " check" * (
            event in result.doubtful
        )
        print(f"    {event:5} {labels.events[event]:6.1f}  {time:26}{error:+5.1f}{marks}")
    coverage = compute_coverage(result, labels)
    print(
        f"    intervals that hold the label: {sum(coverage)}/{len(coverage)};",
        f"all: {[*result.events]}",
    )


def evaluate_nantes() -> None:
    directory = TIMELAPSE_DIRECTORY / "nantes/recordings/AA83-7"
    (recording,) = find_recordings([directory])
    frames = recording.open()
    spans = read_phases(directory.with_name("AA83-7_phases.csv"))
    print("AA83-7 (targets: frames 0.74, events 66%, no later event)")
    for name, time_scale in (("as recorded", 1), ("slowed by a quarter", 1.25)):
        hours = TimingOptions().hours(recording, frames) * time_scale
        events = {e: np.interp(first, frames.numbers, hours) for e, (first, _) in spans.items()}
        end = np.interp(max(last for _, last in spans.values()), frames.numbers, hours)
        result, labels, score = annotate_and_score(directory, hours, events, end)
        print_totals(name, score)
        print_totals("  the clock alone", score_clock_baseline(labels, load_shipped_durations()))
        if time_scale == 1:
            print_events(result, labels, score)


def evaluate_stork() -> None:
    names = sorted(path.stem.split("_") for path in TIMELAPSE_DIRECTORY.glob("stork-v/*.jpg"))
    hours = np.array([float(name[2]) for name in names])
    events = {Event(f"t{name[3]}"): float(name[2]) for name in reversed(names)}
    print("STORK-V (target: tB and tEB within tolerance, by a network that has not seen it)")
    events = dict(reversed(events.items()))
    print_events(*annotate_and_score(TIMELAPSE_DIRECTORY / "stork-v", hours, events))
    # The lumen threshold for tB was set on this embryo, so check the sensitivity to it.
    for lumen in (0.4, 0.5, 0.6, 0.7):
        with patch.object(emissions, "FULL_CAVITY", replace(emissions.FULL_CAVITY, at=lumen)):
            errors = annotate_and_score(TIMELAPSE_DIRECTORY / "stork-v", hours, events)[2].errors
        print(f"    with tB at a lumen of {lumen}:", *(f"{e} {x:+.1f}" for e, x in errors.items()))


def evaluate_stills() -> None:
    rows = csv.DictReader(
        (TIMELAPSE_DIRECTORY / "nantes/stills/labels.csv").read_text().splitlines()
    )
    valid_rows = [row for row in rows if row["label_ok"] == "1"]
    pairs = Counter()
    for row in valid_rows:
        (result,) = ivfkit.grade(
            TIMELAPSE_DIRECTORY / "nantes/stills" / row["image"], model=OPTIONS.segmenter
        )
        pairs[Event(row["phase"]).stage.value, str(result.stage)] += 1
    correct_count = sum(count for (label, predicted), count in pairs.items() if label == predicted)
    print(
        f"Nantes stills, four stages (target 85%): {correct_count}/{len(valid_rows)}",
        f"= {correct_count / len(valid_rows):.1%}",
    )
    print("  wrong (label, ours):", {pair: n for pair, n in pairs.items() if pair[0] != pair[1]})


def evaluate_repeated_frame() -> None:
    (frame,) = TIMELAPSE_DIRECTORY.glob("nantes/recordings/AAL839-6/*_RUN60.jpeg")
    with tempfile.TemporaryDirectory() as directory:
        for run in range(289):
            Path(directory, f"RUN{run}.jpeg").symlink_to(frame.resolve())
        (result,) = ivfkit.annotate(directory, interval=15, start=0, segmenter=OPTIONS.segmenter)
    print(f"One zygote frame for 72 hours (target: no cleavage): events {[*result.events]}")


def evaluate_synthetic() -> None:
    """Score recordings with seeds from 100; lower seeds were used to develop the stager."""
    hours, starter_scores, clock_scores, coverage = np.arange(1, 124, 1 / 3), [], [], []
    true_positives, false_positives = Counter(), Counter()
    for seed, abnormality in enumerate(3 * [None, *Abnormality], start=100):
        development = sample_development(np.random.default_rng(seed), abnormality)
        events = {
            e: development.events[e]
            for e in PHASES
            if development.events.get(e, np.inf) <= hours[-1]
        }
        with tempfile.TemporaryDirectory() as directory:
            save_frames(render_recording(development, hours, seed), Path(directory))
            result, labels, score = annotate_and_score(Path(directory), hours, events)
        starter_scores.append(score)
        clock_scores.append(score_clock_baseline(labels, load_shipped_durations()))
        coverage += compute_coverage(result, labels)
        cleavage = result.cleavage
        collapsed = result.expansion and result.expansion.collapses
        predictions = cleavage.direct, cleavage.reverse, result.arrested, cleavage.pronuclei == 1
        for kind, is_predicted in zip(
            Abnormality, (*predictions, cleavage.pronuclei == 3, collapsed), strict=True
        ):
            (true_positives if kind is abnormality else false_positives)[kind.value] += bool(
                is_predicted
            )
    print(f"{len(starter_scores)} synthetic recordings, which support no clinical claim")
    print_totals("starter", *starter_scores)
    print_totals("the clock alone", *clock_scores)
    print(f"  intervals that hold the truth: {sum(coverage)}/{len(coverage)}")
    print(
        f"  found, of 3 each: {dict(true_positives)}\n  false, of 18 each: {dict(false_positives)}"
    )


if OPTIONS.only != "synthetic":
    evaluate_nantes()
    evaluate_stork()
    evaluate_stills()
    evaluate_repeated_frame()
if OPTIONS.only != "real":
    evaluate_synthetic()

"""Cross-validation of a stager by patient."""

from collections.abc import Sequence

import numpy as np

from ivfkit.domain.events import TOLERANCE_HOURS, Event
from ivfkit.model_selection.cross_validation import cross_validate
from ivfkit.model_selection.splitters import StratifiedGroupFolds, split_by_fold
from ivfkit.timelapse.emissions import StarterStager
from ivfkit.timelapse.events import Stager, decode_time_scaled, decode_timeline
from ivfkit.timelapse.training.dataset import LabelledRecording
from ivfkit.timelapse.training.fitting import fit_stager
from ivfkit.timelapse.training.metrics import (
    RecordingScore,
    estimate_proportion,
    score_clock_baseline,
    score_recording,
)
from ivfkit.timelapse.training.results import EventScore, StagerScores

FOLD_COUNT = 5


def assign_patient_folds(samples: Sequence[LabelledRecording], seed: int) -> list[int]:
    """Return each sample's fold, grouped by patient and stratified by the presence of tB."""
    _, patients = np.unique([sample.patient for sample in samples], return_inverse=True)
    has_blastocyst = np.array([Event.B in sample.labels.events for sample in samples])
    folds = StratifiedGroupFolds(FOLD_COUNT, seed).assign_folds(has_blastocyst, patients)
    return list(map(int, folds))


def evaluate_stagers(
    samples: Sequence[LabelledRecording], folds: Sequence[int]
) -> tuple[StagerScores, StagerScores, StagerScores]:
    """Return the scores of the cross-validated stager, the starter and the time-only baseline."""
    splits = split_by_fold(np.array(folds))
    validation = cross_validate(lambda train, _: fit_stager([samples[i] for i in train]), splits)
    stagers = dict(zip(sorted(set(folds)), validation.results, strict=True))
    pairs = [(sample, stagers[fold]) for sample, fold in zip(samples, folds, strict=True)]
    patients = [sample.patient for sample in samples]
    clock = [score_clock_baseline(sample.labels, stager.durations) for sample, stager in pairs]
    return (
        _aggregate_scores([_score_stager(sample, stager) for sample, stager in pairs], patients),
        _aggregate_scores([_score_stager(sample, StarterStager()) for sample in samples], patients),
        _aggregate_scores(list(zip(clock, clock, strict=True)), patients),
    )


def _score_stager(
    sample: LabelledRecording, stager: Stager
) -> tuple[RecordingScore, RecordingScore]:
    """Return the scores of `stager` on `sample` before and after decoding."""
    hypotheses = stager.compute_emissions(sample.series)
    initial = decode_timeline(sample.series, hypotheses[:1], stager.durations, {})
    timeline = decode_time_scaled(initial, sample.series, hypotheses, stager.durations, {})
    events = {event: time.estimate for event, time in timeline.events.items()}
    frame_phases = hypotheses[0].appearance.argmax(axis=1)
    undecoded = score_recording(sample.labels, frame_phases, {})
    return undecoded, score_recording(sample.labels, timeline.phases, events)


def _aggregate_scores(
    scores: Sequence[tuple[RecordingScore, RecordingScore]], patients: Sequence[str]
) -> StagerScores:
    before, after = zip(*scores, strict=True)
    by_event = []
    for event, tolerance in TOLERANCE_HOURS.items():
        errors = np.array([score.errors[event] for score in after if event in score.errors])
        detected = errors[~np.isnan(errors)]
        by_event.append(
            EventScore(
                event=event,
                tolerance_hours=tolerance,
                labelled=len(errors),
                within=sum(event in score.within_tolerance for score in after),
                missed=len(errors) - len(detected),
                median_error_hours=float(np.median(detected)) if len(detected) else None,
            )
        )
    return StagerScores(
        frame_accuracy_before_decoding=estimate_proportion(
            ((score.correct_frame_count, score.frame_count) for score in before), patients
        ),
        frame_accuracy=estimate_proportion(
            ((score.correct_frame_count, score.frame_count) for score in after), patients
        ),
        events_within_tolerance=estimate_proportion(
            ((len(score.within_tolerance), len(score.errors)) for score in after), patients
        ),
        later_events=sum(score.later_event_count for score in after),
        by_event=tuple(score for score in by_event if score.labelled),
    )

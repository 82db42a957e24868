import numpy as np

from ivfkit.domain.events import Event
from ivfkit.timelapse.training.metrics import (
    UNLABELLED,
    PhaseLabels,
    estimate_proportion,
    score_recording,
)


def test_missed_event_is_an_error_and_unlabelled_frames_are_excluded():
    events = {Event.PNF: 22.0, Event.T2: 24.0, Event.T3: 26.0}
    labels = PhaseLabels(np.array([20.0, 22, 24, 26]), np.array([UNLABELLED, 2, 3, 4]), events)
    score = score_recording(
        labels, np.array([1, 2, 3, 3]), {Event.PNF: 22.6, Event.T2: 24.9, Event.T4: 27}
    )
    assert score.frame_count == 3
    assert score.correct_frame_count == 2
    assert score.within_tolerance == [Event.T2]
    assert score.later_event_count == 1


def test_proportion_pools_patients():
    assert estimate_proportion([(1, 2), (3, 6)], ["A", "B"]).estimate == 0.5

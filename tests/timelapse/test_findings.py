from types import SimpleNamespace

import numpy as np
import pytest

from ivfkit.domain.events import Event
from ivfkit.timelapse.findings import assess_cleavage
from ivfkit.timelapse.motion import FrameDifference
from ivfkit.timelapse.tracking import TrackedFrame


def assess_counts(phase, cells=None, pronuclei=None):
    """Return the findings for one detection every two hours, with one-hot cell counts."""

    def create_features(count, probabilities):
        morphology = SimpleNamespace(blastomeres=(), multinucleated=False, fragmentation=0.1)
        stage = np.eye(5)[int(count > 1)]
        return SimpleNamespace(
            stage=stage, cells=np.eye(9)[count - 1], pronuclei=probabilities, morphology=morphology
        )

    frames = [
        TrackedFrame(
            i,
            10 + 2.0 * i,
            difference=FrameDifference(change=0.3),
            features=create_features(count, pronuclei),
        )
        for i, count in enumerate(cells or [1] * 7)
    ]
    timeline = SimpleNamespace(phases=[phase.order] * len(frames), events={})
    return assess_cleavage(frames, timeline)


@pytest.mark.parametrize(
    ("cells", "hours"),
    [([4, 4, 4, 3, 3, 3, 3], 16), ([4, 4, 3, 4, 4, 3, 4], None), ([2, 2, 3, 4, 4, 4, 4], None)],
)
def test_only_a_persistent_count_decrease_is_reverse_cleavage(cells, hours):
    cleavage = assess_counts(Event.T4, cells)
    assert cleavage.reverse == (hours is not None)
    assert cleavage.reverse_hours == hours


@pytest.mark.parametrize(
    ("phase", "probabilities", "count"),
    [
        (Event.PNA, [0.1, 0.1, 0.7, 0.1], 2),
        (Event.PNA, [0, 0, 0.3, 0.7], None),
        (Event.PNA, [0, 0, 0.1, 0.9], 3),
        (Event.PNA, [0.9, 0.1, 0, 0], None),
        (Event.PB2, [0.9, 0.1, 0, 0], 0),
    ],
)
def test_an_abnormal_count_of_pronuclei_needs_more_evidence(phase, probabilities, count):
    assert assess_counts(phase, pronuclei=np.array(probabilities)).pronuclei == count

import numpy as np

from ivfkit.domain.events import Event
from ivfkit.synthetic.recordings.development import Abnormality, sample_development


def sample_abnormal(abnormality):
    return sample_development(np.random.default_rng(0), abnormality)


def count_cells(development, hours):
    return development.get_appearance(hours)[0].cells


def test_direct_cleavage_has_cc2_under_5_hours():
    events = sample_abnormal(Abnormality.DIRECT_CLEAVAGE).events
    assert events[Event.T3] - events[Event.T2] < 5


def test_reverse_cleavage_reduces_the_cell_count():
    development = sample_abnormal(Abnormality.REVERSE_CLEAVAGE)
    start_hours = development.fusion_hours[0]
    assert [count_cells(development, start_hours + lag) for lag in (-0.1, 0.1)] == [4, 3]


def test_arrest_stops_at_a_cleavage_stage():
    assert count_cells(sample_abnormal(Abnormality.ARREST), 140) in (2, 4, 6)

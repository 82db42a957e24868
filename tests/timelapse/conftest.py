"""Synthetic recordings with fixed true event times."""

import numpy as np
import pytest

import ivfkit
from ivfkit.domain.events import PHASES
from ivfkit.synthetic.recordings.development import Development
from ivfkit.synthetic.recordings.rendering import render_recording, save_frames

EVENT_HOURS = (3, 8, 23, 25.5, 36, 38, 50, 52, 54, 56, 70, 88, 96, 104, 108)


@pytest.fixture(scope="session")
def development():
    return Development(
        events=dict(zip(PHASES, EVENT_HOURS, strict=False)), collapse_hours=111, fragments=1
    )


@pytest.fixture(scope="session")
def frames(development):
    """Frames at 30-minute intervals from 1 h. The well is empty from 118 h."""
    return list(render_recording(development, np.arange(1, 124, 0.5), seed=1, empty_from_hours=118))


@pytest.fixture(scope="session")
def full_recording(frames, tmp_path_factory):
    directory = tmp_path_factory.mktemp("patient") / "E1"
    save_frames(frames, directory)
    return directory


@pytest.fixture(scope="session")
def annotation(full_recording):
    return ivfkit.annotate(full_recording, interval=30, start=1, pictures=True)[0]


@pytest.fixture
def short_recording(frames, tmp_path):
    """The frames from 20 h to 31.5 h, which include tPNf and t2."""
    save_frames(frames[38:62], tmp_path / "slide" / "E1")
    return tmp_path / "slide" / "E1"

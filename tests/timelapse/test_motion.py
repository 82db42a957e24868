import numpy as np
import pytest

from ivfkit.domain.embryo import Disc
from ivfkit.timelapse.motion import PatchSampler, compare_patches, mask_stamps


def test_change_ignores_drift_and_brightness_but_detects_a_division(frames):
    disc = Disc(160 + 160j, 77)
    previous = PatchSampler(frames[48], 77).extract_patch(disc)
    drifted = (np.roll(frames[48], (5, -7), (0, 1)) * 0.7).astype(np.uint8)
    tracked = PatchSampler(drifted, 77).track_patch(previous, disc.centre)
    assert abs(tracked.disc.centre - (153 + 165j)) < 0.7
    assert compare_patches(tracked, previous, None, flow=False).change < 0.01
    divided = PatchSampler(frames[49], 77).track_patch(previous, disc.centre)
    assert compare_patches(divided, previous, None, flow=False).change > 0.2


def test_flow_is_in_diameters(frames):
    previous, after = (
        PatchSampler(frames[20], 77).extract_patch(Disc(centre, 77))
        for centre in (160 + 160j, 161.54 + 160j)
    )
    assert compare_patches(after, previous, None, flow=True).flow == pytest.approx(0.01, rel=0.2)


def test_the_stamps_are_masked():
    uniform = np.full((500, 500), 60, np.uint8)
    stamped = uniform.copy()
    stamped[475:490, 8:70] = stamped[475:490, 430:495] = 255
    assert (mask_stamps(stamped) == uniform).all()

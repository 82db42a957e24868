from types import SimpleNamespace

import numpy as np
import pytest

from ivfkit.timelapse.frame_features import compute_pronuclei_probabilities


@pytest.mark.parametrize(("peak_columns", "count"), [([30, 44], 2), ([30, 44, 58], 3)])
def test_three_pronuclei_need_three_peaks(peak_columns, count):
    rows, columns = np.indices((88, 88), dtype=np.float32)
    density = sum(np.exp(-((columns - x) ** 2 + (rows - 44) ** 2) / 8) for x in peak_columns)
    output = SimpleNamespace(pronuclei=np.array([0, 0, 0.1, 0.9]), pronuclei_density=density)
    assert compute_pronuclei_probabilities(output).argmax() == count

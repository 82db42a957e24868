"""The phase-duration prior that ships with ivfkit."""

import json
from functools import cache

import numpy as np

from ivfkit.domain.durations import Durations
from ivfkit.io.model_file import SHIPPED_MODEL_DIRECTORY


@cache
def load_shipped_durations() -> Durations:
    """Return the summary of Gomez et al.'s annotations that training/durations.py computes."""
    tables = json.loads((SHIPPED_MODEL_DIRECTORY / "durations.json").read_bytes())
    return Durations(**{name: np.array(table) for name, table in tables.items()})

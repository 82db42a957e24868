"""A trained stager: linear corrections to the starter's emissions, and fitted durations.

The corrections are penalised, so with few recordings it stays close to the starter.
"""

from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np

from ivfkit.domain.durations import QUANTILE_LEVELS, Durations
from ivfkit.domain.errors import InputError
from ivfkit.domain.events import PHASES
from ivfkit.domain.typing import FloatArray
from ivfkit.imaging.network import Segmenter
from ivfkit.io.model_file import MalformedModelError, ModelFile, load_model
from ivfkit.timelapse.decoder import Emissions
from ivfkit.timelapse.emissions import StarterStager, compute_pronuclei_visibility
from ivfkit.timelapse.feature_series import (
    FeatureSeries,
    compute_window_increase,
    compute_window_mean,
)

TASK = "stager"
FEATURES_VERSION = 1
APPEARANCE_TERM_COUNT, ONSET_TERM_COUNT = 85, 10
_MAX_MAGNITUDE = 1e3


def build_appearance_terms(series: FeatureSeries) -> FloatArray:
    """Return each frame's features, and their differences from the means 3 h before and after."""
    current = np.column_stack(
        [
            series.stage,
            series.cells,
            series.pronuclei * series.stage[:, :1],
            compute_pronuclei_visibility(series) * series.stage[:, 0],
            series.log_cells,
            np.log1p(series.centre_count),
            3 * series.compaction,
            2 * series.lumen,
            np.clip(5 * (series.stretch - 1), -0.5, 2),
            np.minimum(10 * series.hernia, 1),
            series.zona_cover,
            np.log(series.texture + 0.01) + 2,
            np.log(series.stable_contrast + 0.01) + 2,
            np.log(series.change + 0.01) / 2 + 1,
        ]
    )
    context = [
        column - compute_window_mean(series.hours, column, *window)
        for column in current.T
        for window in ((-3, 0), (0, 3))
    ]
    return np.column_stack([np.ones(len(current)), current, *context])


def build_onset_terms(series: FeatureSeries) -> FloatArray:
    """Return `ONSET_TERM_COUNT` differences between each frame and its neighbours."""

    def compute_increase(values: FloatArray) -> FloatArray:
        return compute_window_increase(series.hours, values, 1)

    changes = np.clip([series.burst, series.rise], -2, 3)
    return np.column_stack(
        [
            np.ones(len(series.hours)),
            *changes,
            *np.pad(changes, ((0, 0), (1, 0)))[:, :-1],
            np.r_[changes[0, 1:], 0],
            3 * compute_increase(compute_pronuclei_visibility(series)),
            3 * compute_increase(series.log_cells),
            5 * compute_increase(series.lumen),
            compute_increase(np.log(series.flow + 0.003)),
        ]
    )


@dataclass(frozen=True)
class TrainedStager:
    """Both weight matrices have a row for each term and a column for each phase."""

    name: str
    durations: Durations
    appearance_weights: FloatArray
    onset_weights: FloatArray

    def compute_emissions(self, series: FeatureSeries) -> list[Emissions]:
        appearance = build_appearance_terms(series) @ self.appearance_weights
        onset = build_onset_terms(series) @ self.onset_weights
        return [
            replace(base, appearance=base.appearance + appearance, onset=base.onset + onset)
            for base in StarterStager().compute_emissions(series)
        ]

    @property
    def arrays(self) -> dict[str, FloatArray]:
        tables = {f"durations_{name}": table for name, table in vars(self.durations).items()}
        return {"looks": self.appearance_weights, "onsets": self.onset_weights, **tables}


def load_stager(path: Path, network: Segmenter) -> TrainedStager:
    """Return the stager at `path`; raise `InputError` unless it was trained with `network`."""
    return load_model(path, {TASK: partial(_deserialize_stager, path, network.name)})


def _deserialize_stager(path: Path, network_name: str, model: ModelFile) -> TrainedStager:
    preprocessing, phase_count = model.card.preprocessing, len(PHASES)
    if preprocessing.get("cues") != FEATURES_VERSION:
        raise InputError(f"{path} was trained by another version of ivfkit. Train it again.")
    if (expected := preprocessing.get("network")) != network_name:
        raise InputError(
            f"{path} was trained on the network {expected}, not {network_name}. "
            "Give that one with {parameter}, or train it again.",
            parameter="segmenter",
        )

    # `require_array` converts to float32, which would change a stored stager's results.
    def read_array(
        name: str, *shape: int, low: float = -_MAX_MAGNITUDE, high: float = _MAX_MAGNITUDE
    ) -> FloatArray:
        array = model.arrays[name]
        is_in_range = ((low < array) & (array < high)).all()
        if array.shape != shape or array.dtype.kind != "f" or not is_in_range:
            raise MalformedModelError(f"{name} must have shape {shape} and lie in {low, high}")
        return array.astype(float)

    durations = Durations(
        read_array("durations_lengths", phase_count, len(QUANTILE_LEVELS), low=0),
        read_array("durations_onsets", phase_count, 3, low=0),
        read_array("durations_skips", phase_count, low=0, high=1),
    )
    appearance_weights = read_array("looks", APPEARANCE_TERM_COUNT, phase_count)
    onset_weights = read_array("onsets", ONSET_TERM_COUNT, phase_count)
    return TrainedStager(path.stem, durations, appearance_weights, onset_weights)

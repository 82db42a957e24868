"""The decoder's prior on the duration and onset of each phase."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from ivfkit.domain.events import PHASES, Event
from ivfkit.domain.typing import FloatArray

QUANTILE_LEVELS = (0.02, 0.1, 0.25, 0.5, 0.75, 0.9, 0.98)
MIN_EMBRYOS = 20
_MIN_HOURS = 0.1
ARREST_PROBABILITY = 0.08  # the probability that a phase never ends
_OUTLIER_PROBABILITY = 0.08  # the probability that a phase has an atypical duration
_LOG_HOURS = np.linspace(-4, 6, 250)
_SMOOTHING_SCALE = 0.05  # logistic scale, in log hours


@dataclass(frozen=True)
class Durations:
    """Summary statistics with one row for each phase.

    `lengths` has the quantiles of its duration in hours at `QUANTILE_LEVELS`, `onsets` the 5th,
    50th and 95th percentiles of its onset hour, and `skips` the probability that no frame shows it.
    """

    lengths: FloatArray
    onsets: FloatArray
    skips: FloatArray

    def scale_time(self, factor: float) -> Durations:
        """Return the prior with all durations and onsets multiplied by `factor`."""
        return replace(self, lengths=self.lengths * factor, onsets=self.onsets * factor)

    def compute_end_probability(self, phase: int, hours: FloatArray) -> FloatArray:
        """Return the probability that `phase`, if not skipped, ends within `hours`."""
        knots = np.interp(np.linspace(0.02, 0.98, 25), QUANTILE_LEVELS, np.log(self.lengths[phase]))
        logs = np.log(np.maximum(hours, 1e-3))
        typical = np.interp(
            logs,
            _LOG_HOURS,
            _compute_sigmoid((_LOG_HOURS[:, None] - knots) / _SMOOTHING_SCALE).mean(1),
        )
        probability: FloatArray = (
            1 - ARREST_PROBABILITY - _OUTLIER_PROBABILITY
        ) * typical + _OUTLIER_PROBABILITY * _compute_sigmoid(logs - knots[12] + 0.5)
        return probability

    def compute_onset_probability(self, phase: int, hours: FloatArray) -> FloatArray:
        """Return the probability that `phase` has begun by `hours` after insemination."""
        early, middle, late = np.log(self.onsets[phase])
        logs = np.log(np.maximum(hours, 1e-3)) - middle
        typical = _compute_sigmoid(logs / max((late - early) / 5.9, 0.03))
        probability: FloatArray = (
            1 - ARREST_PROBABILITY - _OUTLIER_PROBABILITY
        ) * typical + _OUTLIER_PROBABILITY * _compute_sigmoid(logs / 0.5)
        return probability


def _compute_sigmoid(x: FloatArray) -> FloatArray:
    logistic: FloatArray = 0.5 + 0.5 * np.tanh(x / 2)
    return logistic


def create_diffuse_prior() -> Durations:
    """Return a wide prior, for phases that too few annotated embryos reach, such as hatching."""
    count = len(PHASES)
    lengths = np.tile([1.0, 3, 7, 14, 24, 36, 60], (count, 1))
    return Durations(lengths, np.tile([95.0, 125, 165], (count, 1)), np.full(count, 0.05))


def estimate_durations(embryos: Sequence[Mapping[Event, float]], fallback: Durations) -> Durations:
    """Return the durations in `embryos`, with `fallback` for phases below `MIN_EMBRYOS`."""
    lengths, onsets, skips = (table.copy() for table in vars(fallback).values())
    for row, phase in enumerate(PHASES):
        onset_hours = [events[phase] for events in embryos if phase in events]
        if len(onset_hours) >= MIN_EMBRYOS:
            onsets[row] = np.maximum(np.quantile(onset_hours, [0.05, 0.5, 0.95]), _MIN_HOURS)
        spans = []
        for events in embryos:
            later = [hours for event, hours in events.items() if event.order > row]
            if later and min(event.order for event in events) <= row:
                spans.append(min(later) - events.get(phase, np.inf))
        positive_spans = [span for span in spans if span > 0]
        if len(positive_spans) >= MIN_EMBRYOS:
            lengths[row] = np.maximum(np.quantile(positive_spans, QUANTILE_LEVELS), _MIN_HOURS)
            skips[row] = np.clip(1 - len(positive_spans) / len(spans), 0.01, 0.5)
    return Durations(lengths, onsets, skips)

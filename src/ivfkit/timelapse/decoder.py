"""A semi-Markov decoder that samples phase sequences from per-frame emissions.

Phases occur in order. Each has a length from `Durations` or is skipped, and any of them may be the
first or the last of a recording.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import product

import numpy as np

from ivfkit.domain.durations import Durations
from ivfkit.domain.events import PHASES, Event
from ivfkit.domain.typing import FloatArray

SAMPLE_COUNT = 3000
BEFORE_RECORDING = -1

_PHASE_INDICES = range(len(PHASES))
_GRID_STEP_HOURS = 0.05
_BLOCK_FRAMES = 96  # sized for the CPU cache
_MIN_PROBABILITY = 1e-30
_LOG_ZERO = -1e12
_MAX_EARLY_PENALTY = 7.0
# (first event, last event, hours, weight). Phase lengths are correlated: in the Nantes annotations,
# a span shorter than `hours` has about `weight` times the frequency that independence predicts.
_SHORT_SPAN_WEIGHTS = (
    (Event.T2, Event.T4, 5, 0.2),
    (Event.T3, Event.T6, 5, 0.1),
    (Event.T4, Event.T7, 5, 0.05),
    (Event.T4, Event.T8, 8, 0.05),
)


@dataclass(frozen=True)
class Emissions:
    """Log-likelihood ratios, with a row for each frame and a column for each phase.

    `appearance` is per hour spent in the phase. `onset` applies if the phase starts between the
    previous frame and this one. `log_prior` weights this hypothesis against the others.
    """

    hours: FloatArray
    appearance: FloatArray
    onset: FloatArray
    log_prior: float = 0.0

    @property
    def steps(self) -> FloatArray:
        """The hours since the previous frame."""
        return np.diff(self.hours, prepend=2 * self.hours[0] - self.hours[1])


def sample_state_paths(
    hypotheses: Sequence[Emissions], durations: Durations
) -> tuple[Emissions, FloatArray]:
    """Return the most probable of `hypotheses`, and `SAMPLE_COUNT` seeded posterior paths.

    A path has the start frame of each phase: `BEFORE_RECORDING` if it started earlier, and the
    frame count if it never starts. A skipped phase starts in the same frame as the next.
    """
    rng = np.random.default_rng(0)
    passes = _run_forward_passes(hypotheses, durations)
    weights = np.array([np.logaddexp.reduce(p.final_weights, axis=None) for p in passes])
    weights += [emissions.log_prior for emissions in hypotheses]
    counts = np.bincount(_sample_categorical(weights, SAMPLE_COUNT, rng), minlength=len(passes))
    samples = [
        _sample_backward(p, int(count), rng) for p, count in zip(passes, counts, strict=True)
    ]
    paths, hours = np.vstack(samples), hypotheses[0].hours
    log_weights = _compute_short_span_log_weights(paths, hours)
    resampled = _sample_categorical(log_weights, SAMPLE_COUNT, rng)
    best_index = np.bincount(np.repeat(np.arange(len(passes)), counts)[resampled]).argmax()
    return hypotheses[int(best_index)], paths[resampled]


def _compute_short_span_log_weights(paths: FloatArray, hours: FloatArray) -> FloatArray:
    """Return each path's log importance weight from `_SHORT_SPAN_WEIGHTS`."""
    times = np.r_[hours, np.nan][paths]  # NaN both before and after the recording
    weight = np.ones(len(paths))
    for first, last, min_hours, span_weight in _SHORT_SPAN_WEIGHTS:
        is_short = times[:, last.order] - times[:, first.order] < min_hours
        weight[is_short] = np.minimum(weight[is_short], span_weight)
    return np.log(weight)


def _sample_backward(forward: _ForwardPass, count: int, rng: np.random.Generator) -> FloatArray:
    phase_count, frame_count = forward.final_weights.shape
    last = _sample_categorical(forward.final_weights.ravel(), count, rng)
    starts = np.full((count, phase_count), frame_count)
    starts[np.arange(count), last // frame_count] = last % frame_count
    for phase in reversed(range(phase_count - 1)):
        following = starts[:, phase + 1]
        starts[following == 0, phase] = 0
        inside = (following > 0) & (following < frame_count)
        if inside.any():
            ends, end_indices = np.unique(following[inside], return_inverse=True)
            exits = forward.prior.compute_exit_pmf(phase, ends)
            _, probabilities = forward.compute_transitions(phase, ends, *exits)
            cumulative = np.cumsum(probabilities, axis=1, dtype=float)
            # Row i is offset to [i, i + 1], so that one search covers all samples.
            stacked = cumulative / cumulative[:, -1:] + np.arange(len(ends))[:, None]
            targets = end_indices + rng.random(len(end_indices))
            indices = np.searchsorted(stacked.ravel(), targets, side="right")
            starts[inside, phase] = indices - end_indices * probabilities.shape[1]
    return np.where(starts == 0, BEFORE_RECORDING, starts)


def _sample_categorical(
    log_weights: FloatArray, count: int, rng: np.random.Generator
) -> FloatArray:
    cumulative = np.cumsum(np.exp(log_weights - log_weights.max()), dtype=float)
    indices: FloatArray = np.searchsorted(cumulative, rng.random(count) * cumulative[-1], "right")
    return indices


class _DurationPrior:
    """The `Durations` prior, evaluated at the frame times `hours`."""

    def __init__(self, hours: FloatArray, steps: FloatArray, durations: Durations) -> None:
        self.hours, self.skips = hours, durations.skips
        grid = np.arange(int(np.ptp(hours) / _GRID_STEP_HOURS + steps.max() / _GRID_STEP_HOURS) + 2)
        lags = grid * _GRID_STEP_HOURS
        self.duration_cdf = [durations.compute_end_probability(p, lags) for p in _PHASE_INDICES]
        # On average, a phase starts half a step before its first frame.
        self.start_hours = (hours - steps / 2).astype(np.float32)
        onset_cdf = [durations.compute_onset_probability(p, hours) for p in range(1, len(PHASES))]
        self.onset_cdf = np.array([np.ones(len(hours)), *onset_cdf, np.zeros(len(hours))])
        # Only early events are penalised, because late ones are common.
        early = np.log(np.maximum(hours, 1e-3) / durations.onsets[:, :1]) / 0.12
        self.early_penalty = -np.minimum(np.minimum(early + 1, 0) ** 2, _MAX_EARLY_PENALTY)
        self.early_penalty[:2] = 0

    def compute_end_cdf(self, phase: int, frames: FloatArray, start_count: int) -> FloatArray:
        """Return P(`phase` has ended by each of `frames`), with a column for each start frame."""
        lag = self.hours[frames, None].astype(np.float32) - self.start_hours[:start_count]
        grid_indices = (np.maximum(lag, 0) / _GRID_STEP_HOURS).astype(np.intp)
        probability: FloatArray = self.duration_cdf[phase][grid_indices]
        onset_cdf = self.onset_cdf[phase + 1]
        probability[:, 0] = (onset_cdf[frames] - onset_cdf[0]) / (1 - onset_cdf[0])
        return probability

    def compute_exit_pmf(self, phase: int, frames: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Return P(`phase` ends at each of `frames`): by earlier start frame, and if skipped."""
        end, skip = frames[-1] + 1, self.skips[phase]
        edges = np.union1d(frames - 1, frames)
        cdf, rows = self.compute_end_cdf(phase, edges, end), np.searchsorted(edges, frames)
        later = ((cdf[rows] - cdf[rows - 1]) * (1 - skip) + _MIN_PROBABILITY).astype(np.float32)
        return later * (np.arange(end) < frames[:, None]), skip + cdf[rows, frames]


class _ForwardPass:
    """`start_weights[p, f]` is the log weight of phase `p` starting at frame `f`.

    Frame 0 represents a phase that started before the recording.
    """

    def __init__(self, emissions: Emissions, prior: _DurationPrior) -> None:
        self.prior, steps = prior, emissions.steps
        # Cap the weight of a frame that follows a gap.
        weights = np.minimum(steps, 1.5 * np.median(steps))[:, None]
        self.cumulative = np.pad(np.cumsum(emissions.appearance * weights, 0), ((1, 0), (0, 0))).T
        self.onset = emissions.onset.T
        self.start_weights = np.full((len(PHASES), len(steps)), _LOG_ZERO)
        self.start_weights[:, 0] = np.log(np.maximum(-np.diff(prior.onset_cdf[:, 0]), 0) + 0.003)

    def compute_transitions(
        self,
        phase: int,
        frames: FloatArray,
        exit_probability: FloatArray,
        skip_probability: FloatArray,
    ) -> tuple[FloatArray, FloatArray]:
        """Return the next phase's log weight at `frames`, and the posterior of `phase`'s start."""
        starts = (self.start_weights[phase] - self.cumulative[phase, :-1])[: frames[-1] + 1]
        running_max = np.maximum.accumulate(starts)[frames - 1]
        posterior = np.exp((starts - running_max[:, None]).astype(np.float32).clip(-80, 0))
        posterior = posterior * exit_probability
        total = posterior.sum(axis=1)
        stay_weight = running_max + np.log(total) + self.cumulative[phase, frames]
        stay_weight += self.onset[phase + 1, frames]
        # Two events in one frame receive its onset score once.
        skip_weight = self.start_weights[phase, frames] + np.log(skip_probability)
        weight = np.logaddexp(stay_weight, skip_weight)
        posterior *= (np.exp(stay_weight - weight) / total).astype(np.float32)[:, None]
        posterior[np.arange(len(frames)), frames] = np.exp(skip_weight - weight)
        return weight + self.prior.early_penalty[phase + 1, frames], posterior

    @cached_property
    def final_weights(self) -> FloatArray:
        """The log weight of the recording ending in each phase, by that phase's start frame."""
        frame_count = self.start_weights.shape[1]
        last_frame = np.array([frame_count - 1])
        cdf = [self.prior.compute_end_cdf(p, last_frame, frame_count)[0] for p in _PHASE_INDICES]
        cdf[-1] *= 0
        weights: FloatArray = self.start_weights + self.cumulative[:, -1:] - self.cumulative[:, :-1]
        weights += np.log(1 - np.array(cdf))
        return weights


def _run_forward_passes(
    hypotheses: Sequence[Emissions], durations: Durations
) -> list[_ForwardPass]:
    """Return a forward pass for each hypothesis, computing the shared prior once."""
    prior = _DurationPrior(hypotheses[0].hours, hypotheses[0].steps, durations)
    passes = [_ForwardPass(emissions, prior) for emissions in hypotheses]
    frame_count = len(prior.hours)
    for phase, first in product(range(len(PHASES) - 1), range(1, frame_count, _BLOCK_FRAMES)):
        frames = np.arange(first, min(first + _BLOCK_FRAMES, frame_count))
        exits = prior.compute_exit_pmf(phase, frames)
        for forward in passes:
            weights, _ = forward.compute_transitions(phase, frames, *exits)
            forward.start_weights[phase + 1, frames] = weights
    return passes

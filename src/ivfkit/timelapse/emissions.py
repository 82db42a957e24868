"""The starter stager: hand-set emission scores for each phase and each event's onset.

The weights are not fitted; docs/methods/annotation.md lists the data they were set on. `ivfkit
train stager` fits corrections to them.
"""

import numpy as np

from ivfkit.domain.durations import Durations
from ivfkit.domain.embryo import MAX_CELLS
from ivfkit.domain.events import PHASES, Event
from ivfkit.domain.typing import FloatArray
from ivfkit.grading.rules import FULL_CAVITY, HERNIA, SHED_ZONA
from ivfkit.io.durations import load_shipped_durations
from ivfkit.timelapse.decoder import Emissions
from ivfkit.timelapse.feature_series import FeatureSeries, compute_window_increase

FULL_STRETCH, EXPANDED_STRETCH = 1.07, 1.18
DIVISIONS = slice(Event.T2.order, Event.M.order)

# The expected predicted count for 1 to 9+ cells, and the log prior of that hypothesis. Fragments
# inflate the count and occlusion lowers it, and either bias persists through a recording.
_COUNT_HYPOTHESES = (
    ((1, 2, 3, 4.1, 5.2, 6.3, 7.3, 7.9, 9), 0.0),
    ((1, 3.3, 5, 6.6, 7.7, 8.3, 8.7, 9, 9), -1.5),
    ((1, 2, 4.3, 6.3, 7.6, 8.3, 8.7, 9, 9), -1.5),
    ((1, 1.8, 2.6, 3.4, 4.6, 5.5, 6.2, 6.7, 8), -1.5),
)

# For each phase, the relative likelihood of the predictions zygote, cleavage, morula and
# blastocyst.
_STAGE_CONFUSION = np.array(
    [
        *3 * [[1.0, 0.04, 0.03, 0.12]],
        [0.10, 1.0, 0.10, 0.05],
        *2 * [[0.03, 1.0, 0.20, 0.04]],
        *3 * [[0.02, 1.0, 0.40, 0.04]],
        [0.02, 1.0, 0.65, 0.05],
        [0.02, 0.8, 0.92, 0.08],
        [0.08, 0.15, 1.0, 0.18],
        [0.03, 0.04, 0.55, 1.0],
        *3 * [[0.03, 0.03, 0.20, 1.0]],
    ]
)
_COUNTS = np.arange(1, MAX_CELLS + 1)
_COUNT_DEVIATIONS = np.array([0.25, 0.4, 0.6, 0.7, 0.9, 1.0, 1.0, 0.8, 0.6])  # by expected count
_COUNT_INDEX_BY_PHASE = np.array([(phase.cells or MAX_CELLS) - 1 for phase in PHASES])
_PHASE_INDICES = np.arange(len(PHASES))


class StarterStager:
    name = "starter"

    @property
    def durations(self) -> Durations:
        return load_shipped_durations()

    def compute_emissions(self, series: FeatureSeries) -> list[Emissions]:
        """Return the emissions under each of `_COUNT_HYPOTHESES`, the default first."""
        visibility = compute_pronuclei_visibility(series)
        appearance = np.log(series.stage @ _STAGE_CONFUSION.T) + _score_pronuclei(visibility)
        appearance += _score_late_phases(series)
        onset = _score_onsets(series, visibility)
        return [
            Emissions(
                series.hours,
                appearance + _score_cell_count(series, np.array(expected)),
                onset,
                log_prior,
            )
            for expected, log_prior in _COUNT_HYPOTHESES
        ]


def _score_cell_count(series: FeatureSeries, expected: FloatArray) -> FloatArray:
    """Return each phase's log score, given the `expected` predicted count for 1 to 9+ cells."""
    deviations = np.interp(expected, _COUNTS, _COUNT_DEVIATIONS)
    kernel = np.exp(-0.5 * ((_COUNTS[:, None] - expected) / deviations) ** 2)
    # Fragments can add any number of cells, and they also lower the network's confidence.
    overcount_rate = 0.13 - 0.1 * series.cells.max(axis=1, keepdims=True)
    overcount = overcount_rate * (series.cells @ (_COUNTS[:, None] > expected))
    overcount[:, 0] /= 3
    # Errors persist for hours, so the log-likelihood is tempered.
    scores = 0.35 * np.log(series.cells @ kernel + overcount + 0.015)
    scores = (scores - scores.max(axis=1, keepdims=True))[:, _COUNT_INDEX_BY_PHASE]
    # The cell count is not trained on compacted embryos.
    scores[:, Event.M.order :] *= series.stage[:, 1:2]
    weighted: FloatArray = scores * (1 - 0.8 * series.stage[:, 3:])
    return weighted


def compute_pronuclei_visibility(series: FeatureSeries) -> FloatArray:
    """Return for each frame about 0 for a zygote without pronuclei, and 1 for one with them.

    Cytoplasm varies between oocytes, so each feature is also rescaled to its range in `series`.
    """
    is_zygote = series.stage[:, 0] > 0.5
    probability = np.clip(1 - series.pronuclei[:, 0], 0.01, 0.99)
    if is_zygote.sum() < 3:
        return np.full(len(probability), 0.5)

    def rescale(values: FloatArray, min_range: float) -> FloatArray:
        low, high = np.quantile(values[is_zygote], [0.08, 0.7])
        scaled: FloatArray = 0.5 + (values - (low + high) / 2) / max(high - low, min_range)
        return np.clip(scaled, -0.2, 1.2)

    network_score = 0.6 * rescale(np.log(probability / (1 - probability)), 1.5) + 0.4 * probability
    contrast_score = rescale(np.log(series.stable_contrast + 0.003), 0.6)
    visibility: FloatArray = 0.7 * network_score + 0.3 * contrast_score
    return visibility


def _score_pronuclei(visibility: FloatArray) -> FloatArray:
    """Return the phase scores; tPNa is annotated at a lower `visibility` than tPNf."""
    appearance = np.zeros((len(visibility), len(PHASES)))
    appearance[:, Event.PB2.order] = -np.clip((visibility - 0.45) / 0.2, -0.35, 1.5)
    appearance[:, Event.PNF.order] = -np.clip((visibility - 0.6) / 0.2, -1, 1.5)
    zygote_phases = slice(Event.T2.order)
    appearance[:, zygote_phases] -= appearance[:, zygote_phases].max(axis=1, keepdims=True)
    return appearance


def _score_late_phases(series: FeatureSeries) -> FloatArray:
    def score_event(
        event: Event, score: FloatArray, miss_rate: float, false_alarm_rate: float
    ) -> FloatArray:
        probability = 0.5 + 0.5 * np.tanh(score[:, None] / 2)
        after = probability + miss_rate * (1 - probability)
        before = 1 - probability + false_alarm_rate * probability
        return np.asarray(np.log(np.where(event.order <= _PHASE_INDICES, after, before)))

    full_score = np.clip((series.lumen - FULL_CAVITY.at) / 0.08, -2, 2)
    full_score += np.clip((series.stretch - FULL_STRETCH) / 0.025, -2, 5)
    # An undetected zona may be shed or only thin, so its score is at most 0.
    shed_score = np.minimum((SHED_ZONA.at - series.zona_cover) / 0.07, 0)
    hatching_score = np.maximum(2 * np.log((series.hernia + 1e-3) / HERNIA.high), shed_score)
    appearance = score_event(Event.M, (series.compaction - 0.12) / 0.05, 0.82, 0.72)
    appearance += score_event(Event.SB, (series.lumen - 0.08) / 0.03, 0.8, 0.5)
    appearance += score_event(Event.B, full_score, 0.2, 0.2)
    appearance += score_event(Event.EB, (series.stretch - EXPANDED_STRETCH) / 0.025, 0.2, 0.2)
    return appearance + score_event(Event.HB, hatching_score, 0.25, 0.25)


def _score_onsets(series: FeatureSeries, visibility: FloatArray) -> FloatArray:
    onset = np.zeros((len(series.hours), len(PHASES)))
    # Divisions are harder to separate from other motion at longer frame intervals.
    division_weight = min(1.0, 0.5 / float(np.median(np.diff(series.hours))))
    log_change = np.log(series.change + 1e-3)
    # A division changes several frames; `rise` favours the first.
    change_score = np.clip(1.2 * (series.burst - 1.0) + 1.2 * (log_change - np.log(0.13)), -5, 0.7)
    change_score += 1.2 * np.clip(series.rise, -1, 1.3)
    division = np.where(series.unreliable, 0, division_weight * (change_score - 0.3))
    # Even a biased count increases at a division.
    log_count = (series.log_cells + np.log(np.maximum(series.centre_count, 1))) / 2
    gain = compute_window_increase(series.hours, log_count, 3)
    division += np.clip(10 * (gain - 0.06), -1.2, 0.3)
    # Later divisions change a smaller part of the image.
    onset[:, DIVISIONS] = division[:, None] * [1.3, 1.2, 1.2, 1, 1, 0.9, 0.9, 0.6]
    drop = -compute_window_increase(series.hours, visibility, 0.8)
    onset[:, Event.PNF.order] = np.clip(7 * (drop - 0.12), -1.5, 2.5)
    return onset

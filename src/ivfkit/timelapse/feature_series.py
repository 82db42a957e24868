"""Per-frame feature series, interpolated between the segmented frames."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from ivfkit.domain.typing import FloatArray
from ivfkit.grading.rules import UNSTRETCHED_ZONA
from ivfkit.timelapse.frame_features import FrameFeatures
from ivfkit.timelapse.tracking import TrackedFrame


def remove_spikes(values: FloatArray) -> FloatArray:
    """Return the running median of three `values`, which keeps steps and removes outliers."""
    padded = np.pad(values, 1, mode="reflect") if len(values) > 2 else np.pad(values, 1, "edge")
    medians: FloatArray = np.median(sliding_window_view(padded, 3), axis=1)
    return medians


def compute_window_mean(
    hours: FloatArray, values: FloatArray, start: float, end: float
) -> FloatArray:
    """Return for each frame the mean of `values` in `[hours + start, hours + end)`.

    An empty window uses the nearest frame on that side.
    """
    first, last = (np.searchsorted(hours, hours + shift - 1e-6) for shift in (start, end))
    if end <= 0:
        last = np.maximum(last, 1)
        first = np.minimum(first, last - 1)
    else:
        first = np.minimum(first, len(hours) - 1)
        last = np.maximum(last, first + 1)
    cumulative = np.r_[0, np.cumsum(values)]
    mean: FloatArray = (cumulative[last] - cumulative[first]) / (last - first)
    return mean


def _interpolate_missing(values: FloatArray, default: float) -> FloatArray:
    """Return `values` with each NaN interpolated, or `default` throughout if all are NaN."""
    known = np.flatnonzero(~np.isnan(values))
    if not len(known):
        return np.full(len(values), default)
    return np.interp(np.arange(len(values)), known, values[known])


_BASELINE_WINDOW_HOURS = 6  # on each side of a frame
_NOISE_FLOOR = 0.004  # the change from sensor noise alone


def compute_window_increase(hours: FloatArray, values: FloatArray, width: float) -> FloatArray:
    """Return the mean of `values` in the `width` hours after each frame, minus that before."""
    before = compute_window_mean(hours, values, -width, 0)
    return compute_window_mean(hours, values, 0, width) - before


@dataclass(frozen=True, kw_only=True)
class FeatureSeries:
    """One row for each frame with an embryo. Only `hours` contains absolute time.

    `stage`, `cells`, `pronuclei` and `centre_count` are as in `FrameFeatures`. `stretch` is the
    zona's inner diameter relative to that before expansion, and `compaction` is the fraction of
    peak contrast lost. `change` excludes single-frame flicker; `burst` is its log ratio to the
    local baseline, and `rise` to the preceding frames. Both are 0 where `unreliable`.
    """

    hours: FloatArray
    stage: FloatArray
    cells: FloatArray
    pronuclei: FloatArray
    centre_count: FloatArray
    compaction: FloatArray
    lumen: FloatArray
    stretch: FloatArray
    hernia: FloatArray
    zona_cover: FloatArray
    texture: FloatArray
    stable_contrast: FloatArray
    flow: FloatArray
    change: FloatArray
    burst: FloatArray
    rise: FloatArray
    unreliable: FloatArray

    @property
    def log_cells(self) -> FloatArray:
        """The expected logarithm of the predicted cell count."""
        mean: FloatArray = self.cells @ np.log(np.arange(1, self.cells.shape[1] + 1))
        return mean


def build_feature_series(frames: Sequence[TrackedFrame]) -> FeatureSeries:
    """Return the series of `frames`, which must include at least one detection."""
    hours = np.array([frame.hours for frame in frames])
    steps = np.diff(hours, prepend=2 * hours[0] - hours[1])
    lag1_change, lag2_change, stable_contrast, flow = np.array(
        [frame.difference for frame in frames]
    ).T
    # The minimum removes flicker, in which a frame differs from two neighbours that match.
    change = np.fmin(lag1_change, np.fmin(lag2_change, np.r_[lag2_change[1:], np.nan]))
    unreliable = np.isnan(lag1_change) | [frame.jumped for frame in frames]
    unreliable |= steps > 3.5 * np.median(steps)
    change = _interpolate_missing(np.where(np.isnan(lag1_change), np.nan, change), 0)
    half_window = max(2, round(_BASELINE_WINDOW_HOURS / np.median(steps)))
    windows = sliding_window_view(np.pad(change, half_window, mode="edge"), 2 * half_window + 1)
    baseline = np.quantile(windows, 0.35, axis=1)
    log_change = np.log(change + _NOISE_FLOOR)

    segmented_rows = np.array([i for i, frame in enumerate(frames) if frame.features])
    detections = [frame.features for frame in frames if frame.features]
    # Interpolate along cumulative image change instead of time.
    progress = np.cumsum(np.maximum(change - baseline, 0) ** 1.5 + 0.002 * steps + 1e-9)

    def interpolate(values: FloatArray) -> FloatArray:
        if values.ndim > 1:
            return np.column_stack([interpolate(column) for column in values.T])
        interpolated: FloatArray = np.interp(progress, progress[segmented_rows], values)
        return interpolated

    def stack_features(get_value: Callable[[FrameFeatures], object]) -> FloatArray:
        return np.array([get_value(features) for features in detections], float)

    stage = stack_features(lambda s: s.stage[:-1] + 1e-4)
    stage /= stage.sum(axis=1, keepdims=True)
    lumen = stack_features(lambda s: s.measurements.lumen_share or 0)
    texture = np.array([frame.texture for frame in frames])
    mean_texture = compute_window_mean(hours, texture, -1.5, 1.5) + 1e-6
    return FeatureSeries(
        hours=hours,
        stage=interpolate(stage),
        cells=interpolate(stack_features(lambda s: s.cells)),
        pronuclei=interpolate(stack_features(lambda s: s.pronuclei)),
        centre_count=interpolate(stack_features(lambda s: s.centre_count)),
        compaction=1 - mean_texture / np.maximum.accumulate(mean_texture),
        lumen=interpolate(lumen),
        stretch=interpolate(_compute_zona_stretch(detections, lumen)),
        hernia=interpolate(stack_features(lambda s: s.measurements.hernia_share or 0)),
        zona_cover=interpolate(stack_features(lambda s: s.measurements.zona_cover)),
        texture=texture,
        stable_contrast=_interpolate_missing(np.where(unreliable, np.nan, stable_contrast), 0),
        flow=_interpolate_missing(np.where(unreliable, np.nan, flow), 0),
        change=change,
        burst=np.where(unreliable, 0, log_change - np.log(baseline + _NOISE_FLOOR)),
        rise=np.where(unreliable, 0, log_change - compute_window_mean(hours, log_change, -0.8, 0)),
        unreliable=unreliable,
    )


def _compute_zona_stretch(detections: Sequence[FrameFeatures], lumen: FloatArray) -> FloatArray:
    """Return the inner diameter relative to its unexpanded value, as a running maximum.

    If the recording starts after expansion, that value is estimated from the zona's thickness.
    """
    zona = np.array([features.measurements.zona_ratio for features in detections])
    inner_px = np.array([f.measurements.diameter_px for f in detections]) * (1 - 2 * zona)
    cavity_rows = np.flatnonzero(remove_spikes(lumen) > 0.45)
    unexpanded = slice(cavity_rows[0] if len(cavity_rows) else None)
    if len(inner_px[unexpanded]) and np.median(zona[unexpanded]) > 0.75 * UNSTRETCHED_ZONA:
        stretch = inner_px / np.median(inner_px[unexpanded][-12:])
    else:
        initial_zona = np.clip(np.median(zona[:3]), 0.02, UNSTRETCHED_ZONA)
        # The zona's volume is constant, so its thickness ratio falls with the cubed diameter.
        stretch = inner_px / np.median(inner_px[:3]) * np.cbrt(UNSTRETCHED_ZONA / initial_zona)
    return np.maximum.accumulate(remove_spikes(stretch))

"""Findings over many frames: pronuclei, cleavage patterns, movement, expansion and collapses."""

from collections.abc import Iterator, Sequence
from itertools import pairwise

import numpy as np

from ivfkit.domain.events import DIRECT_CLEAVAGE_HOURS, Event
from ivfkit.domain.typing import FloatArray
from ivfkit.timelapse.events import Timeline
from ivfkit.timelapse.feature_series import remove_spikes
from ivfkit.timelapse.frame_features import FrameFeatures
from ivfkit.timelapse.results import Cleavage, Collapse, Expansion
from ivfkit.timelapse.tracking import TrackedFrame

MIN_EVENNESS = 0.75
_FERTILISATION_CHECK_HOURS = (14.0, 21.0)
_PRONUCLEI_WINDOW_HOURS = 8.0  # pronuclei are largest just before they fade
# A count other than two can exclude the embryo, so its threshold is higher.
_MIN_2PN_PROBABILITY, _MIN_OTHER_PN_PROBABILITY = 0.55, 0.85
_MIN_COUNT_PROBABILITY = 0.7


def assess_cleavage(frames: Sequence[TrackedFrame], timeline: Timeline) -> Cleavage:
    """Return the cleavage findings; `frames` has one entry for each of `timeline.phases`."""

    def select_frames(*phases: Event) -> list[TrackedFrame]:
        orders = [phase.order for phase in phases]
        return [f for f, phase in zip(frames, timeline.phases, strict=True) if phase in orders]

    two_cell = _collect_features(select_frames(Event.T2))
    four_cell = _collect_features(select_frames(Event.T4))
    evenness = _estimate_evenness(two_cell, 2), _estimate_evenness(four_cell, 4)
    known_evenness = [value for value in evenness if value is not None]
    early_frames = select_frames(Event.T2, Event.T3, Event.T4)
    zygote_frames = select_frames(Event.PB2, Event.PNA, Event.PNF)
    fusion_hours = _find_fusion_hours(frames)
    multinucleation = [
        2 * sum(bool(features.morphology.multinucleated) for features in detections)
        > len(detections)
        for detections in (two_cell, four_cell)
        if len(detections) >= 3
    ]
    early_features = _collect_features(early_frames or select_frames(Event.T8))
    fragmentation = [features.morphology.fragmentation or 0 for features in early_features]
    pronuclei = _count_pronuclei(select_frames(Event.PNA), zygote_frames)
    return Cleavage(
        pronuclei=pronuclei,
        direct=_detect_direct_cleavage(timeline, two_cell, frames[-1].hours),
        reverse=True
        if fusion_hours is not None
        else False
        if len(_collect_features(early_frames)) >= 4
        else None,
        reverse_hours=fusion_hours,
        uneven=min(known_evenness) < MIN_EVENNESS if known_evenness else None,
        evenness_2_cells=evenness[0],
        evenness_4_cells=evenness[1],
        multinucleated=any(multinucleation) if multinucleation else None,
        fragmentation=float(np.median(fragmentation)) if fragmentation else None,
        movement=_compute_cytoplasm_speed(zygote_frames),
        doubtful=() if pronuclei is None else ("pronuclei",),
    )


def _collect_features(frames: Sequence[TrackedFrame]) -> list[FrameFeatures]:
    return [frame.features for frame in frames if frame.features]


def _estimate_evenness(detections: Sequence[FrameFeatures], cell_count: int) -> float | None:
    """Return the median evenness of detections with `cell_count` cells, or `None` if too few."""
    morphologies = [features.morphology for features in detections]
    values = [m.evenness or 0 for m in morphologies if len(m.blastomeres) == cell_count]
    return float(np.median(values)) if len(values) >= max(2, len(detections) / 3) else None


def _count_pronuclei(
    pronuclear_frames: Sequence[TrackedFrame], zygote_frames: Sequence[TrackedFrame]
) -> int | None:
    if pronuclear_frames:
        end = pronuclear_frames[-1].hours
        selected = [f for f in pronuclear_frames if 0.7 <= end - f.hours <= _PRONUCLEI_WINDOW_HOURS]
    else:
        start, end = _FERTILISATION_CHECK_HOURS
        selected = [frame for frame in zygote_frames if start <= frame.hours <= end]
    if len(detections := _collect_features(selected)) < 2:
        return None
    probabilities = np.mean([features.pronuclei for features in detections], axis=0)
    count = int(probabilities.argmax())
    threshold = _MIN_2PN_PROBABILITY if count == 2 else _MIN_OTHER_PN_PROBABILITY
    is_confident = probabilities[count] >= threshold
    return count if is_confident and bool(pronuclear_frames) == (count > 0) else None


def _detect_direct_cleavage(
    timeline: Timeline, two_cell: Sequence[FrameFeatures], last_hours: float
) -> bool | None:
    """Return whether cc2 is under `DIRECT_CLEAVAGE_HOURS`, or `None` if undetermined.

    The prior disfavours a short cc2, so extra cells in the `two_cell` frames rule out `False`.
    """
    has_extra_cells = 3 * sum(features.cells.argmax() > 1 for features in two_cell) > len(two_cell)
    if Event.T2 not in timeline.events:
        return None
    if (cc2 := timeline.intervals.get("cc2")) is None:
        elapsed_hours = last_hours - timeline.events[Event.T2].estimate
        return False if elapsed_hours >= DIRECT_CLEAVAGE_HOURS and not has_extra_cells else None
    direct = cc2.estimate < DIRECT_CLEAVAGE_HOURS
    spans_threshold = (cc2.low or 0) < DIRECT_CLEAVAGE_HOURS <= (cc2.high or 0)
    if direct or Event.T3 in timeline.entered:
        return direct
    return None if has_extra_cells or (spans_threshold and Event.T3 in timeline.doubtful) else False


def _find_fusion_hours(frames: Sequence[TrackedFrame]) -> float | None:
    """Return the hour at which two confident counts are followed by three lower ones, or `None`.

    Counts above four are ignored, because occlusion has the same effect.
    """
    detected = [(row, frame.features) for row, frame in enumerate(frames) if frame.features]
    counts = [
        int(features.cells.argmax()) + 1
        if features.cells.max() >= _MIN_COUNT_PROBABILITY
        and features.stage[:2].sum() > _MIN_COUNT_PROBABILITY
        else 0
        for _, features in detected
    ]
    for index in range(2, len(detected) - 2):
        before, after = counts[index - 2 : index], counts[index : index + 3]
        if 0 < min(after) <= max(after) < min(before) <= max(before) <= 4:
            between = frames[detected[index - 1][0] + 1 : detected[index][0] + 1]
            peak = max(between, key=lambda frame: np.nan_to_num(frame.difference.change))
            if peak.difference.change > 0.05 and not peak.jumped:
                return peak.hours
    return None


def _compute_cytoplasm_speed(zygote_frames: Sequence[TrackedFrame]) -> float | None:
    speeds = [
        100 * current.difference.flow / (current.hours - previous.hours)
        for previous, current in pairwise(zygote_frames)
        if not np.isnan(current.difference.flow)
        and not current.jumped
        and 0 < current.hours - previous.hours < 0.6
    ]
    return float(np.mean(speeds)) if len(speeds) >= 4 else None


MIN_COLLAPSE_DEPTH = 0.15  # of the cross-section; less is within the outline's error
_MAX_RECOVERED_DEPTH = 0.05
_MIN_RATE_SPAN_HOURS = 3.0


def measure_expansion(frames: Sequence[TrackedFrame], timeline: Timeline) -> Expansion | None:
    """Return the growth curve from tSB on, or `None` with fewer than two detections."""
    rows = np.flatnonzero(timeline.phases >= Event.SB.order).tolist()
    detected = [(row, features.morphology) for row in rows if (features := frames[row].features)]
    if len(detected) < 2:
        return None
    hours = np.array([frames[row].hours for row, _ in detected])
    area = np.array([morphology.cytoplasm_px2 for _, morphology in detected])
    area /= np.median(area[:3]) if len(area) > 4 else area[0]
    # Cap outliers, so that the following frame is not classified as a collapse.
    depth = 1 - area / np.maximum.accumulate(np.minimum(area, remove_spikes(area) * 1.05))
    is_full = timeline.phases[[row for row, _ in detected]] >= Event.B.order
    is_full &= depth < _MAX_RECOVERED_DEPTH
    has_rate = is_full.sum() >= 3 and np.ptp(hours[is_full]) >= _MIN_RATE_SPAN_HOURS
    return Expansion(
        hours=tuple(hours.round(2).tolist()),
        area=tuple(area.round(3).tolist()),
        te_cells=tuple(round(morphology.te_cells or 0, 1) for _, morphology in detected),
        rate=float(np.polyfit(hours[is_full], area[is_full], 1)[0]) if has_rate else None,
        collapses=tuple(_iter_collapses(hours, depth)),
    )


def _iter_collapses(hours: FloatArray, depth: FloatArray) -> Iterator[Collapse]:
    start = 0
    while len(collapsed_rows := np.flatnonzero(depth[start:] >= MIN_COLLAPSE_DEPTH)):
        start += int(collapsed_rows[0])
        recovered_rows = np.flatnonzero(depth[start:] < _MAX_RECOVERED_DEPTH)
        end = start + int(recovered_rows[0]) if len(recovered_rows) else len(depth)
        yield Collapse(
            hours=round(float(hours[start]), 2),
            depth=round(float(depth[start:end].max()), 3),
            recovered_hours=round(float(hours[end]), 2) if len(recovered_rows) else None,
        )
        start = end

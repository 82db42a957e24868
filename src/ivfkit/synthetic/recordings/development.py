"""A synthetic embryo's event times, and its morphology at each hour."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from enum import StrEnum

import numpy as np
from numpy.random import Generator

from ivfkit.domain.durations import QUANTILE_LEVELS
from ivfkit.domain.embryo import Stage
from ivfkit.domain.events import PHASES, Event
from ivfkit.io.durations import load_shipped_durations
from ivfkit.synthetic.embryos.parameters import EmbryoParameters

_REFILL_HOURS = 3.0
_GROWTH_PER_HOUR = 0.035  # relative to the radius


class Abnormality(StrEnum):
    DIRECT_CLEAVAGE = "direct cleavage"
    REVERSE_CLEAVAGE = "reverse cleavage"
    ARREST = "arrest"
    ONE_PRONUCLEUS = "1PN"
    THREE_PRONUCLEI = "3PN"
    COLLAPSE = "collapse"


@dataclass(frozen=True, kw_only=True)
class Development:
    """`events` are in hours. The cell count is one lower within the range `fusion_hours`."""

    events: Mapping[Event, float]
    pronuclei: int = 2
    zona: float = 0.22
    fragments: int = 3
    unevenness: float = 0.08
    fusion_hours: tuple[float, float] | None = None
    collapse_hours: float | None = None

    def get_phase(self, hours: float) -> Event:
        reached = (event for event, time in self.events.items() if time <= hours)
        return max(reached, key=PHASES.index, default=Event.PB2)

    def get_appearance(self, hours: float) -> tuple[EmbryoParameters, float]:
        """Return the parameters at `hours`, and the embryo's radius relative to the oocyte's."""
        phase = self.get_phase(hours)
        params = EmbryoParameters(
            stage=phase.stage, zona=self.zona, fill=0.92, unevenness=self.unevenness
        )
        if phase.stage is Stage.ZYGOTE:
            # The renderer adds two polar bodies to the fragments.
            fragment_count = -1 if hours < self.events[Event.PB2] else 0
            pronuclei_count = self.pronuclei * (phase is Event.PNA)
            return replace(params, pronuclei=pronuclei_count, fragments=fragment_count), 1
        if phase.stage is Stage.MORULA:
            return replace(params, cells=24), 1
        if phase.stage is Stage.BLASTOCYST:
            return self._get_blastocyst_appearance(hours, phase)
        cells = phase.cells or 0
        if phase is Event.T9:
            cells = min(16, 10 + int(hours - self.events[phase]) // 4 * 2)
        if self.fusion_hours and self.fusion_hours[0] <= hours < self.fusion_hours[1]:
            cells -= 1
        return replace(params, cells=cells, fragments=self.fragments), 1

    def _get_blastocyst_appearance(
        self, hours: float, phase: Event
    ) -> tuple[EmbryoParameters, float]:
        start_hours, full_hours, expanded_hours = (
            self.events.get(e, 1e3 + e.order) for e in PHASES[-4:-1]
        )
        hours = max(np.floor(hours), self.events[phase])  # whole hours, because rendering is slow
        cavity_fraction = float(np.interp(hours, [start_hours, full_hours], [0, 1]))
        knots = [(start_hours + full_hours) / 2, full_hours, expanded_hours]
        stretch = float(np.interp(hours, knots, [1, 1.07, 1.18]))
        stretch = min(stretch + _GROWTH_PER_HOUR * max(hours - expanded_hours, 0), 1.55)
        inner, thickness = (1 - self.zona) * stretch, self.zona / stretch**2.5
        params = EmbryoParameters(
            stage=Stage.BLASTOCYST,
            zona=thickness / (inner + thickness),
            cells=round(7 + 22 * (stretch - 1)),
            wall=0.26 - 0.1 * cavity_fraction - 0.12 * (stretch - 1),
            lopsided=0.85 * (1 - cavity_fraction),
            icm=0.32 / stretch,
            hernia=0.35 * (phase is Event.HB),
        )
        if self.collapse_hours is not None and 0 <= hours - self.collapse_hours < _REFILL_HOURS:
            params = replace(params, fill=0.72, wall=0.25)
        return params, inner + thickness


def sample_development(rng: Generator, abnormality: Abnormality | None = None) -> Development:
    """Return a development with phase lengths between the Nantes 10th and 80th percentiles."""
    durations = load_shipped_durations()
    lengths = [
        np.interp(rng.uniform(0.1, 0.8), QUANTILE_LEVELS, row) for row in durations.lengths[:-1]
    ]
    if abnormality is Abnormality.DIRECT_CLEAVAGE:
        lengths[Event.T3.order] += lengths[Event.T2.order]
        lengths[Event.T2.order] = rng.uniform(0.3, 2)
    times = durations.onsets[0, 1] + np.r_[0, np.cumsum(lengths)]
    arrest_phases = [Event.T2.order, Event.T4.order, Event.T6.order]
    last_order = rng.choice(arrest_phases) if abnormality is Abnormality.ARREST else None
    events = dict(zip(PHASES[: last_order and last_order + 1], times.tolist(), strict=False))
    development = Development(
        events=events,
        pronuclei=2
        - (abnormality is Abnormality.ONE_PRONUCLEUS)
        + (abnormality is Abnormality.THREE_PRONUCLEI),
        zona=rng.uniform(0.19, 0.25),
        fragments=int(rng.exponential(4)),
        unevenness=rng.uniform(0.02, 0.12),
    )
    if abnormality is Abnormality.REVERSE_CLEAVAGE:
        fusion_hours = (events[Event.T4] + events[Event.T5]) / 2, events[Event.T5]
        return replace(development, fusion_hours=fusion_hours)
    if abnormality is Abnormality.COLLAPSE:
        return replace(development, collapse_hours=float(np.ceil(events[Event.EB] + 4)))
    return development

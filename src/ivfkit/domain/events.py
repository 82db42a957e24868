"""Morphokinetic events. Times are hours after insemination."""

from collections.abc import Mapping
from enum import StrEnum

from ivfkit.domain.embryo import Stage


class Event(StrEnum):
    """A morphokinetic event, in order of development. Each also names the phase it begins."""

    PB2 = "tPB2"
    PNA = "tPNa"
    PNF = "tPNf"
    T2 = "t2"
    T3 = "t3"
    T4 = "t4"
    T5 = "t5"
    T6 = "t6"
    T7 = "t7"
    T8 = "t8"
    T9 = "t9+"
    M = "tM"
    SB = "tSB"
    B = "tB"
    EB = "tEB"
    HB = "tHB"

    @property
    def order(self) -> int:
        return PHASES.index(self)

    @property
    def column(self) -> str:
        """The event's standard column name, in which `t9+` is `t9`."""
        return self.value.rstrip("+")

    @property
    def meaning(self) -> str:
        return _MEANINGS[self]

    @property
    def stage(self) -> Stage:
        if self.order < Event.T2.order:
            return Stage.ZYGOTE
        if self.order < Event.M.order:
            return Stage.CLEAVAGE
        return Stage.MORULA if self is Event.M else Stage.BLASTOCYST

    @property
    def cells(self) -> int | None:
        """The cell count, where 9 means nine or more; `None` from compaction onwards."""
        return None if self.order >= Event.M.order else max(1, self.order - Event.PNF.order + 1)


PHASES = tuple(Event)

_MEANINGS = {
    Event.PB2: "second polar body",
    Event.PNA: "pronuclei appear",
    Event.PNF: "pronuclei fade",
    Event.T2: "two cells",
    Event.T3: "three cells",
    Event.T4: "four cells",
    Event.T5: "five cells",
    Event.T6: "six cells",
    Event.T7: "seven cells",
    Event.T8: "eight cells",
    Event.T9: "nine or more cells",
    Event.M: "morula",
    Event.SB: "cavity begins",
    Event.B: "full blastocyst",
    Event.EB: "expanded blastocyst",
    Event.HB: "hatching",
}

INTERVALS: Mapping[str, tuple[Event, Event]] = {
    "cc2": (Event.T2, Event.T3),
    "s2": (Event.T3, Event.T4),
    "cc3": (Event.T3, Event.T5),
    "s3": (Event.T5, Event.T8),
    "blastulation": (Event.SB, Event.B),
}
"""Each derived interval, from its first event to its second."""

DIRECT_CLEAVAGE_HOURS = 5.0  # a shorter cc2 counts as direct cleavage

# Gomez et al. 2022 count an event as right within these. They give none for tPB2 or tHB.
TOLERANCE_HOURS: Mapping[Event, float] = dict(
    zip(
        PHASES[1:-1],
        (1.13, 0.50, 0.91, 1.81, 1.34, 1.49, 1.61, 2.93, 5.36, 4.42, 5.46, 3.78, 3.29, 4.85),
        strict=True,
    )
)

"""Each frame's hour after insemination, from options, a table or the files; never a default."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from ivfkit.domain.errors import InputError
from ivfkit.domain.typing import FloatArray
from ivfkit.io.recordings.discovery import Recording
from ivfkit.io.recordings.frames import FrameSource
from ivfkit.io.recordings.time_tables import MAX_HOURS, RowsByEmbryo, look_up_hours, read_time_table

if TYPE_CHECKING:
    from ivfkit.io.tables.reader import TableSource

MAX_INTERVAL_MINUTES = 720.0


class TimingError(InputError):
    """The timing options are invalid or missing, as opposed to an error in one recording."""


@dataclass(frozen=True, kw_only=True)
class TimingOptions:
    """The source of frame times.

    `times` is a table or a directory of `NAME_timeElapsed.csv` files. `start_hours` is the first
    frame's hour after insemination.
    """

    times: TableSource | None = None
    interval_minutes: float | None = None
    start_hours: float | None = None

    def __post_init__(self) -> None:
        interval, start = self.interval_minutes, self.start_hours
        if self.times is not None and (interval is not None or start is not None):
            raise TimingError(
                "Give either {parameter}, or {interval} and {start}.",
                parameter="times",
                related=("interval", "start"),
            )
        if interval is not None and start is None:
            raise TimingError(
                "{interval} needs {parameter}: the first frame's hour after insemination.",
                parameter="start",
                related=("interval",),
            )
        if interval is not None and not 1 <= interval <= MAX_INTERVAL_MINUTES:
            raise TimingError(
                f"{{parameter}} is in minutes, from 1 to {MAX_INTERVAL_MINUTES:g}.",
                parameter="interval",
            )
        if start is not None and not 0 <= start <= MAX_HOURS:
            raise TimingError(
                f"{{parameter}} is in hours after insemination, from 0 to {MAX_HOURS:g}.",
                parameter="start",
            )

    def hours(self, recording: Recording, frames: FrameSource) -> FloatArray:
        """Return each frame's hour, in ascending order; NaN outside the range of a time table."""
        hours = self._compute_raw_hours(recording, frames)
        timed = np.flatnonzero(~np.isnan(hours))
        if len(decreases := np.flatnonzero(np.diff(hours[timed]) < 0)):
            before, after = timed[decreases[0]], timed[decreases[0] + 1]
            raise InputError(
                f"Its times run backwards: frame {frames.numbers[before]} is at "
                f"{hours[before]:g} h and frame {frames.numbers[after]} at {hours[after]:g} h. "
                "Correct them."
            )
        if 2 * len(np.unique(hours[timed])) <= len(timed):
            raise InputError("Most of its frames share a time with another. Give finer times.")
        if not 0 <= hours[timed[0]] <= hours[timed[-1]] <= MAX_HOURS:
            span = f"{hours[timed[0]]:g} h to {hours[timed[-1]]:g} h"
            raise InputError(f"Its frames run from {span}, outside 0-{MAX_HOURS:g} h. Check units.")
        return hours

    def _compute_raw_hours(self, recording: Recording, frames: FrameSource) -> FloatArray:
        if self.interval_minutes is not None and self.start_hours is not None:
            uniform_hours: FloatArray = (
                self.start_hours + _count_intervals(frames.numbers) * self.interval_minutes / 60
            )
            return uniform_hours
        if isinstance(self.times, str | PathLike) and Path(self.times).is_dir():
            return look_up_hours(
                read_time_table(Path(self.times, _get_time_table_name(recording))),
                recording,
                frames,
            )
        if self.times is not None:
            return look_up_hours(self._table, recording, frames)
        if frames.hours is not None and self.start_hours is not None:
            return np.array([hour - frames.hours[0] + self.start_hours for hour in frames.hours])
        if frames.hours is not None and frames.from_insemination:
            return np.array(frames.hours)
        if frames.hours is not None:
            raise TimingError(
                f"{recording.name} has dates but no time of insemination. Give {{parameter}}, the "
                "first frame's hour after insemination.",
                parameter="start",
            )
        sidecar = find_sidecar_file(recording, _get_time_table_name(recording), "time_elapsed")
        if sidecar and self.start_hours is None:
            return look_up_hours(read_time_table(sidecar), recording, frames)
        raise TimingError(
            f"{recording.name} does not say when its frames were taken. Give {{parameter}} with a "
            "table of frame and hours, or {interval} in minutes with {start} in hours.",
            parameter="times",
            related=("interval", "start"),
        )

    @cached_property
    def _table(self) -> RowsByEmbryo:
        assert self.times is not None
        return read_time_table(self.times)


def _count_intervals(numbers: Sequence[int]) -> FloatArray:
    """Return the intervals since the first frame, taking the GCD of `numbers`' steps as one."""
    step = math.gcd(*np.diff(numbers).tolist()) or 1
    steps: FloatArray = np.subtract(numbers, numbers[0]) // step
    if len(numbers) > 1 and (np.diff(steps).min() > 1 or _are_times_of_day(numbers)):
        raise InputError(
            f"Its frames are numbered {', '.join(map(str, numbers[:4]))} and so on, which does not "
            "count intervals. Give {parameter} with a table of frame and hours.",
            parameter="times",
        )
    return steps


def _are_times_of_day(numbers: Sequence[int]) -> bool:
    """Return whether `numbers` are HHMM times, such as 1030, 1045, 1100."""
    minutes = np.array(numbers) // (1 if any(n % 100 for n in numbers) else 100)
    gaps, crosses = np.diff(minutes), np.diff(minutes // 100) > 0
    return bool(crosses.any() and (minutes % 100 < 60).all() and (gaps[crosses] > gaps.min()).all())


def find_time_tables(recording: Recording, times: Path | None) -> list[Path]:
    """Return the table, if any, that holds only the times of `recording`, given `times`."""
    if times is not None:
        return [times / _get_time_table_name(recording)] if times.is_dir() else []
    sidecar = find_sidecar_file(recording, _get_time_table_name(recording), "time_elapsed")
    return [sidecar] if sidecar else []


def _get_time_table_name(recording: Recording) -> str:
    return f"{Path(recording.name).name}_timeElapsed.csv"


def find_sidecar_file(recording: Recording, name: str, nantes_suffix: str) -> Path | None:
    """Return the file `name` in or beside `recording`, or in the Nantes layout; else `None`."""
    parent = recording.folder
    directories = recording.source, parent, parent.parent / f"{parent.name}_{nantes_suffix}"
    return next(
        (directory / name for directory in directories if (directory / name).is_file()), None
    )

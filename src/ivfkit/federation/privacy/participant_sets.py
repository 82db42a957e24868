"""A guard against differencing attacks: patients are summed with one set of clinics only.

Totals over two sets differ by the sums of the clinics that are in just one. The requests need not
be identical, as the Hessian of a loss hardly changes between rounds.
"""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

import msgspec

from ivfkit.domain.errors import InputError
from ivfkit.federation.protocol import INITIAL_STEP, PARTITIONS, AggregatingTask, StepRequest
from ivfkit.io.files import write_atomically
from ivfkit.io.json_encoding import to_json


@dataclass
class _ParticipantRecord:
    """The stored `clinics` of each partition, and the largest `size` of a task that was summed."""

    size: int = 0
    clinics: dict[str, tuple[str, ...]] = field(default_factory=dict)
    format_version: Literal[1] = 1


class ParticipantSetGuard:
    """Persists its record in `directory`, since totals of two runs can be differenced too."""

    def __init__(self, directory: Path, task: AggregatingTask) -> None:
        self._file, self._task = directory / f"company-{task.handshake.job}.json", task
        self._record = _ParticipantRecord()
        try:
            stored = msgspec.json.decode(self._file.read_bytes(), type=_ParticipantRecord)
        except FileNotFoundError:
            return
        except (OSError, msgspec.DecodeError) as error:
            raise InputError(f"{self._file} cannot be read: {error}") from error
        if task.size < stored.size + task.min_size:
            self._record = stored

    def check_request(self, request: StepRequest) -> None:
        """Raise `InputError` if `request` sums a partition with other clinics than before."""
        recorded, current = self._record.clinics, request.participants
        # The first step checks every partition, so that a run that cannot finish never starts.
        partitions = PARTITIONS if request.step == INITIAL_STEP else request.partitions
        if all(recorded.get(partition, current) == current for partition in partitions):
            return
        sets = [", ".join(names) for names in dict.fromkeys(recorded.values())]
        remedy = f"Run with just {sets[0]}; or wait" if len(sets) == 1 else "Wait"
        raise InputError(
            f"These data have been in a total of {' and, after a drop-out, of '.join(sets)}. One "
            f"of {', '.join(current)} would show a clinic's sums by subtraction. {remedy} until "
            f"this clinic's table has {self._task.min_size} more {self._task.unit} than it had "
            f"then; or, if all these clinics consent, delete {self._file.name} at this clinic."
        )

    def record_request(self, request: StepRequest) -> None:
        """Store the participants of `request`. Call it before sending shares for unmasking."""
        self._record.clinics |= dict.fromkeys(request.partitions, request.participants)
        self._record.size = max(self._record.size, self._task.size)
        write_atomically(self._file, to_json(self._record))

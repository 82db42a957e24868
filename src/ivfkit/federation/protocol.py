"""The transport-independent interface between a job, its coordinator and its nodes."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from importlib.metadata import version
from pathlib import Path
from typing import Any, Protocol, runtime_checkable

from numpy.typing import NDArray

from ivfkit.domain.errors import InputError
from ivfkit.domain.options import MessageCallback
from ivfkit.domain.typing import FloatArray

MIN_CLINICS = 2
PROTOCOL_VERSION = 1
MAX_REPLY_TIMEOUT_SECONDS = 36_000

# The values of the steps and partitions are stored in journals and participant records.
HANDSHAKE_STEP, END_STEP = "terms", "end"
INITIAL_STEP, LIKELIHOOD_STEP, TEST_STEP = "first look", "likelihood", "test"
# The holdout is in no sum before TEST_STEP, so any remaining clinics can run that step.
PARTITIONS = _TRAINING, _HOLDOUT = "four fifths", "reserved fifth"
_BY_STEP = {INITIAL_STEP: (_TRAINING,), LIKELIHOOD_STEP: (_TRAINING,), TEST_STEP: (_HOLDOUT,)}

type NamedSums = Iterable[tuple[str, FloatArray]]


@dataclass(frozen=True)
class StepRequest:
    """The name and arguments of a step that the node implements. It never holds code.

    `participants` names the clinics whose sums will be aggregated.
    """

    step: str
    parameters: Mapping[str, Any] = field(default_factory=dict)
    arrays: Mapping[str, NDArray[Any]] = field(default_factory=dict)
    participants: tuple[str, ...] = ()

    @property
    def partitions(self) -> tuple[str, ...]:
        """The partitions of a clinic's patients that the step sums over."""
        return _BY_STEP.get(self.step, PARTITIONS)


class DropoutError(Exception):
    """A clinic dropped out, and the others may not sum the same partition without it."""


@dataclass(frozen=True)
class Handshake:
    """What must match at every clinic. `columns` maps each name to its unit or scale."""

    job: str
    versions: dict[str, str]
    columns: dict[str, str] = field(default_factory=dict)


class NodeTask(Protocol):
    """A clinic's side of one job. `digest` is a hash of its data, and is never sent."""

    handshake: Handshake
    digest: bytes

    def answer_query(self, request: StepRequest) -> dict[str, Any]:
        """Return an unmasked reply to `request`, which the coordinator can read."""


@runtime_checkable
class AggregatingTask(NodeTask, Protocol):
    """A task whose `steps` return sums that are sent only under secure aggregation.

    `size` counts its patients or images (`unit`), and `min_size` is the anonymity threshold.
    """

    size: int
    unit: str
    min_size: int
    steps: Mapping[str, Callable[[StepRequest], NamedSums]]


class NodeGroup(Protocol):
    """The participating nodes, as a job's coordinator side calls them."""

    def query_nodes(self, request: StepRequest) -> dict[str, dict[str, Any]]:
        """Return each node's unmasked reply to `request`, by clinic name."""

    def aggregate_sums(self, request: StepRequest) -> list[FloatArray]:
        """Return the totals of the nodes' sums for `request`, or raise `DropoutError`."""


@dataclass(frozen=True)
class RunConfig:
    """A coordinator's settings. Timeouts are in seconds."""

    directory: Path
    listen: str | None
    connect_timeout: float
    reply_timeout: float
    reconnect_timeout: float
    announce: MessageCallback

    def __post_init__(self) -> None:
        if not (self.connect_timeout >= 0 and self.reconnect_timeout >= 0):
            raise InputError("--wait and --grace must be 0 or more.")
        if not 0 < self.reply_timeout <= MAX_REPLY_TIMEOUT_SECONDS:
            raise InputError(f"--patience must be above 0 and up to {MAX_REPLY_TIMEOUT_SECONDS:,}.")


def collect_versions(**job_versions: object) -> dict[str, str]:
    versions = {"ivfkit": version("ivfkit"), "exchange": PROTOCOL_VERSION, **job_versions}
    return {name: str(value) for name, value in versions.items()}


def find_mismatches(expected: Handshake, offered: Mapping[str, Handshake]) -> dict[str, str]:
    """Return why each clinic differs from `expected`, or from the majority's columns, by name."""
    causes = {name: list(_compare_jobs(expected, actual)) for name, actual in offered.items()}
    columns = {n: tuple(sorted(h.columns.items())) for n, h in offered.items() if not causes[n]}
    votes = Counter(columns.values())
    majority = dict(max(votes, key=lambda key: (votes[key], len(key), key), default=()))
    causes |= {name: list(_compare_columns(majority, offered[name].columns)) for name in columns}
    return {name: " ".join(sentences) for name, sentences in causes.items() if sentences}


def _compare_jobs(expected: Handshake, actual: Handshake) -> Iterator[str]:
    if actual.job != expected.job:
        yield f"It offers its data for {actual.job}, and this run is for {expected.job}."
        return
    for name, value in expected.versions.items():
        if actual.versions.get(name) != value:
            yield f"Its {name} version is {actual.versions.get(name)}, and this run's is {value}."


def _compare_columns(expected: Mapping[str, str], actual: Mapping[str, str]) -> Iterator[str]:
    if missing := sorted(expected.keys() - actual.keys()):
        yield f"It lacks {', '.join(missing)}, which the others have."
    if extra := sorted(actual.keys() - expected.keys()):
        yield f"It has {', '.join(extra)}, which the others lack."
    for name in sorted(expected.keys() & actual.keys()):
        if actual[name] != expected[name]:
            yield f"Its {name} is in {actual[name]}, and the others' in {expected[name]}."

"""The coordinator's side of a run: admission, rounds and dropouts."""

import time
from collections import Counter
from collections.abc import Callable, Collection
from dataclasses import replace
from typing import Any

import msgspec

from ivfkit.domain.errors import InputError
from ivfkit.domain.typing import FloatArray
from ivfkit.federation import protocol
from ivfkit.federation.credentials import read_admitted_keys
from ivfkit.federation.protocol import MIN_CLINICS, DropoutError, Handshake, RunConfig, StepRequest
from ivfkit.federation.results import RunParticipants
from ivfkit.federation.transport.secure_aggregation import aggregate_securely
from ivfkit.federation.transport.server import FleetGrid, NodeFailure, serve_fleet

_END_TIMEOUT_SECONDS = 15
_MAX_RECONNECTS = 10


def run_coordinator[Result](
    config: RunConfig, expected: Handshake, job: Callable[[protocol.NodeGroup], Result]
) -> tuple[Result, RunParticipants]:
    """Return the result of `job` on the nodes that match `expected`, and who took part."""
    if len(read_admitted_keys(config.directory)) < MIN_CLINICS:
        raise InputError(f"Admit at least {MIN_CLINICS} clinics with `federate admit` first.")
    with serve_fleet(config.directory, config.listen) as grid:
        coordinator = _Coordinator(grid, config)
        failure = "The coordinator stopped before it had a result."
        try:
            coordinator.admit_nodes(expected)
            try:
                result, failure = job(coordinator), ""
            except DropoutError:
                cause = f"Too many clinics were lost at once. {coordinator.describe_removals()}"
                raise InputError(f"{cause} Run again with all of them.") from None
            return result, coordinator.get_participants()
        except InputError as error:
            failure = f"The run has no result. {error}"
            raise
        finally:
            coordinator.end_run(failure)


class _Coordinator:
    def __init__(self, grid: FleetGrid, config: RunConfig) -> None:
        self._grid, self._config = grid, config
        self._round_count = 0
        self._active = tuple(grid.node_ids)
        self._removed: dict[str, str] = {}
        self._participants_by_partition: dict[str, tuple[str, ...]] = {}
        self._handshakes: dict[str, dict[str, Any]] = {}
        self._failure_counts: Counter[str] = Counter()

    def describe_removals(self) -> str:
        by_cause: dict[str, list[str]] = {}
        for name, cause in self._removed.items():
            by_cause.setdefault(cause, []).append(name)
        return " ".join(f"{', '.join(names)}: {cause}" for cause, names in by_cause.items())

    def get_participants(self) -> RunParticipants:
        included = max(self._participants_by_partition.values(), key=len, default=self._active)
        left_out = {name: cause for name, cause in self._removed.items() if name not in included}
        dropped = {name: cause for name, cause in self._removed.items() if name in included}
        return RunParticipants(included, left_out, dropped)

    def admit_nodes(self, expected: Handshake) -> None:
        self._config.announce(f"Waiting for {', '.join(self._active)}.")
        offline = self._wait_until_online(self._active, self._config.connect_timeout)
        self._remove_nodes(dict.fromkeys(offline, "It did not connect."))
        self._handshakes = self.query_nodes(StepRequest(protocol.HANDSHAKE_STEP))
        offered = msgspec.convert(self._handshakes, dict[str, Handshake])
        self._remove_nodes(protocol.find_mismatches(expected, offered))

    def end_run(self, failure: str) -> None:
        """Send each online node the reason why the run failed for it, or "" on success."""
        reasons = {n: f"The run went on without this clinic. {c}" for n, c in self._removed.items()}
        requests = {
            name: StepRequest(protocol.END_STEP, {"failure": reasons.get(name, failure)})
            for name in self._grid.list_online()
        }
        self._grid.send_queries(requests, _END_TIMEOUT_SECONDS)

    def query_nodes(self, request: StepRequest) -> dict[str, dict[str, Any]]:
        replies: dict[str, dict[str, Any]] = {}
        while pending := {name: request for name in self._active if name not in replies}:
            replies |= self._grid.send_queries(pending, self._config.reply_timeout)
            self._handle_failures()
        return {name: replies[name] for name in self._active}

    def aggregate_sums(self, request: StepRequest) -> list[FloatArray]:
        totals, recorded = None, self._participants_by_partition
        while totals is None:
            self._handle_failures()
            active = self._active
            # Each node's ParticipantSetGuard would refuse this request.
            if any(recorded.get(partition, active) != active for partition in request.partitions):
                raise DropoutError
            self._round_count += 1
            self._config.announce(f"Round {self._round_count}: {request.step}.")
            totals, is_unmasked = aggregate_securely(
                self._grid, replace(request, participants=active), self._config.reply_timeout
            )
            assert totals is not None or self._grid.failures
            refusals = {n: f.cause for n, f in self._grid.failures.items() if f.is_refusal}
            if is_unmasked:
                recorded |= dict.fromkeys(request.partitions, active)
            elif refusals and not recorded:
                # A total without these nodes would exclude them from the next run too.
                self._removed |= refusals
                raise InputError(f"Nothing was aggregated. {self.describe_removals()}")
        return totals

    def _wait_until_online(self, names: Collection[str], timeout: float) -> list[str]:
        """Return those of `names` that are still offline after `timeout` seconds."""
        deadline = time.monotonic() + timeout
        while (offline := set(names) - self._grid.list_online()) and time.monotonic() < deadline:
            time.sleep(0.1)
        return sorted(offline)

    def _handle_failures(self) -> None:
        """Keep each failed node that reconnects with the same handshake, and remove the rest.

        Repeating a round with the same nodes discloses nothing new, but a removal is permanent.
        """
        failures, timeout = dict(self._grid.failures), self._config.reconnect_timeout
        self._failure_counts.update(failures.keys())
        silent = (name for name, failure in failures.items() if not failure.is_refusal)
        if awaited := sorted(n for n in silent if self._failure_counts[n] <= _MAX_RECONNECTS):
            self._config.announce(f"Lost {', '.join(awaited)}. Waiting up to {timeout:g} seconds.")
            online = set(awaited).difference(self._wait_until_online(awaited, timeout))
            requests = dict.fromkeys(online, StepRequest(protocol.HANDSHAKE_STEP))
            replies = self._grid.send_queries(requests, self._config.reply_timeout)
            for name, reply in replies.items():
                if self._handshakes.get(name, reply) == reply:
                    del failures[name]
                else:
                    failures[name] = NodeFailure("It reconnected with another table or options.")
        self._remove_nodes({name: failure.cause for name, failure in failures.items()})

    def _remove_nodes(self, causes: dict[str, str]) -> None:
        self._grid.failures = {}
        self._removed |= causes
        self._active = tuple(name for name in self._active if name not in causes)
        for name, cause in causes.items():
            self._config.announce(f"Going on without {name}. {cause}")
        if len(self._active) < MIN_CLINICS:
            raise InputError(f"Under {MIN_CLINICS} clinics are left. {self.describe_removals()}")

"""Both sides of one round of secure aggregation, on Flower's SecAgg+."""

from collections.abc import Mapping
from typing import Any

from flwr.app import Context, Message, RecordDict
from flwr.client import NumPyClient
from flwr.client.mod import secaggplus_mod
from flwr.clientapp import ClientApp
from flwr.common import FitIns, Parameters, parameters_to_ndarrays
from flwr.common.secure_aggregation.secaggplus_constants import RECORD_KEY_CONFIGS, Key, Stage
from flwr.server import LegacyContext
from flwr.server.strategy import FedAvg
from flwr.server.workflow import DefaultWorkflow, SecAggPlusWorkflow

from ivfkit.domain.errors import InputError
from ivfkit.domain.typing import FloatArray
from ivfkit.federation.privacy.fixed_point import MAX_LIMB, MODULUS, decode_total, encode_limbs
from ivfkit.federation.privacy.participant_sets import ParticipantSetGuard
from ivfkit.federation.protocol import MIN_CLINICS, AggregatingTask, StepRequest
from ivfkit.federation.transport.masks import require_strong_masks
from ivfkit.federation.transport.messages import decode_request, encode_request
from ivfkit.federation.transport.server import FleetGrid, NodeFailure

_NO_PARAMETERS = Parameters([], "")
_UNSAFE_REQUEST = "The coordinator's request would unmask one clinic's sums."


def aggregate_securely(
    grid: FleetGrid, request: StepRequest, timeout: float
) -> tuple[list[FloatArray] | None, bool]:
    """Return the totals, or None if `grid.failures` prevents them, and whether unmasking began."""
    clinic_count, strategy = len(request.participants), _BroadcastStrategy(grid, request)
    workflow = _AllOrNoneWorkflow(
        num_shares=1.0,
        reconstruction_threshold=_get_share_threshold(clinic_count) / clinic_count,
        max_weight=1.0,
        clipping_range=float(MAX_LIMB),
        quantization_range=2 * MAX_LIMB,
        modulus_range=MODULUS,
        timeout=timeout,
    )
    context = LegacyContext(Context(grid.run.run_id, 0, {}, RecordDict(), {}), strategy=strategy)
    with require_strong_masks(lambda: 0 if strategy.means is None else clinic_count):
        DefaultWorkflow(workflow, lambda grid, context: None)(grid, context)
    if strategy.means is None:
        return None, workflow.has_unmasked
    return [decode_total(mean, clinic_count) for mean in strategy.means], True


def _get_share_threshold(clinic_count: int) -> int:
    """Return the shares needed to remove a mask, so that one dropout during unmasking is safe."""
    return max(MIN_CLINICS, clinic_count - 1)


class _AllOrNoneWorkflow(SecAggPlusWorkflow):
    """Aborts after any failure, where Flower would return the total of the remaining nodes."""

    has_unmasked = False

    def share_keys_stage(self, grid: Any, *stage: Any) -> bool:
        return not grid.failures and super().share_keys_stage(grid, *stage) and not grid.failures

    def unmask_stage(self, grid: Any, *stage: Any) -> bool:
        self.has_unmasked = not grid.failures
        return self.has_unmasked and super().unmask_stage(grid, *stage)


class _BroadcastStrategy(FedAvg):
    """Sends `request` to all of its participants, and stores the aggregated `means`."""

    def __init__(self, grid: FleetGrid, request: StepRequest) -> None:
        super().__init__(initial_parameters=_NO_PARAMETERS)
        self._grid, self._request = grid, request
        self.means: list[Any] | None = None

    def configure_fit(self, server_round: int, parameters: Any, client_manager: Any) -> list[Any]:
        online = {proxy.node_id: proxy for proxy in client_manager.all().values()}
        proxies = {n: online.get(self._grid.node_ids[n]) for n in self._request.participants}
        self._grid.failures |= {n: NodeFailure() for n, proxy in proxies.items() if proxy is None}
        instruction = FitIns(_NO_PARAMETERS, {"question": encode_request(self._request)})
        return [] if self._grid.failures else [(proxy, instruction) for proxy in proxies.values()]

    def aggregate_fit(
        self, server_round: int, results: list[Any], failures: object
    ) -> tuple[None, dict[str, Any]]:
        self.means = parameters_to_ndarrays(results[0][1].parameters)
        return None, {}


class MaskingClient(NumPyClient):
    """A node's side of SecAgg+, which validates the coordinator's settings at each stage."""

    def __init__(self, task: AggregatingTask, guard: ParticipantSetGuard) -> None:
        self._task, self._guard = task, guard
        self._app = ClientApp(lambda context: self.to_client(), [secaggplus_mod])
        self._context = Context(0, 0, {}, RecordDict(), {})
        self._clinic_count, self._request = 0, StepRequest("")
        self._sums: dict[str, FloatArray] | None = None

    def run_stage(self, message: Message) -> tuple[str, dict[str, FloatArray] | None, Message]:
        """Return the stage's name, the unmasked sums if this stage masks them, and the reply."""
        config = message.content.config_records[RECORD_KEY_CONFIGS]
        stage, self._sums = config[Key.STAGE], None
        self.check_stage(config)
        # One private mask, and one pairwise mask for each other clinic.
        with require_strong_masks(lambda: 0 if self._sums is None else self._clinic_count):
            reply = self._app(message, self._context)
        if stage == Stage.UNMASK:
            self._guard.record_request(self._request)
        step = self._request.step if self._sums is not None else f"secure aggregation: {stage!s}"
        return step, self._sums, reply

    def check_stage(self, config: Mapping[str, Any]) -> None:
        """Raise `InputError` if the stage in `config` could expose one clinic's sums."""
        if config[Key.STAGE] == Stage.SETUP:
            self._clinic_count = count = config[Key.SAMPLE_NUMBER]
            is_safe = count >= config[Key.THRESHOLD] >= _get_share_threshold(count)
            is_safe &= config[Key.MOD_RANGE] == MODULUS
        elif config[Key.STAGE] == Stage.COLLECT_MASKED_VECTORS:
            is_safe = len(set(config[Key.SOURCE_LIST])) + 1 == self._clinic_count
        else:
            is_safe = not config.get(Key.DEAD_NODE_ID_LIST)
        if not is_safe:
            raise InputError(_UNSAFE_REQUEST)

    def fit(self, parameters: object, config: Mapping[str, Any]) -> tuple[Any, int, dict[str, Any]]:
        self._request = request = decode_request(config["question"])
        if len(request.participants) != self._clinic_count:
            raise InputError(_UNSAFE_REQUEST)
        self._guard.check_request(request)
        if request.step not in self._task.steps:
            raise InputError(f'The coordinator requested the unknown step "{request.step}".')
        self._sums = dict(self._task.steps[request.step](request))
        # Flower sends the weight unmasked, so it must not be the number of patients.
        return [encode_limbs(values) for values in self._sums.values()], 1, {}

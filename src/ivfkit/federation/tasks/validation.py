"""The node and coordinator sides of validating a live-birth model."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any

import msgspec
import polars as pl

from ivfkit.domain.errors import InputError
from ivfkit.domain.study import Study
from ivfkit.federation.protocol import NodeGroup, StepRequest
from ivfkit.federation.tasks import live_birth_node as node
from ivfkit.io.model_file import ModelCard, ModelFile
from ivfkit.prognosis.evaluation import encode_patient_ids, predict_births
from ivfkit.prognosis.live_birth import model as live_birth
from ivfkit.prognosis.model import get_out_of_range_reason
from ivfkit.prognosis.serialization import deserialize_submodels
from ivfkit.stats.discrimination import compute_auc

JOB = "validate"


@dataclass(frozen=True)
class _ValidationStatistics:
    """A node's whole reply. Values are rounded, so that their last digits disclose nothing."""

    n: int
    observed: int
    expected: float
    c: float
    c_low: float | None
    c_high: float | None


class ValidationTask:
    def __init__(self, cycles: pl.DataFrame) -> None:
        node.check_cohort_size(cycles)
        self.handshake = node.create_cycle_handshake(JOB, node.describe_recorded_columns(cycles))
        self._cycles, self.digest = cycles, node.hash_cycles(cycles)
        self._previous_query: tuple[object, ...] | None = None

    def answer_query(self, request: StepRequest) -> dict[str, Any]:
        # Statistics of many slightly different models could be differenced to one patient's.
        query = request.parameters, {name: a.tobytes() for name, a in request.arrays.items()}
        if self._previous_query not in (None, query):
            raise InputError("The coordinator asked about a second model, which is not allowed.")
        self._previous_query, name = query, request.parameters["part"]
        file = ModelFile(msgspec.convert(request.parameters["card"], ModelCard), request.arrays)
        try:
            part = deserialize_submodels(file, live_birth.TASK)[name]
        except (KeyError, TypeError, ValueError) as error:
            raise InputError(f"The coordinator sent a damaged model: {error}") from error
        is_in_range = get_out_of_range_reason(part).is_null()
        rows = self._cycles.filter(live_birth.ROW_FILTERS[name], is_in_range)
        if not node.is_large_enough(rows):
            return {}
        has_birth = rows["live_birth"].to_numpy()
        predicted = predict_births(name, part, rows)["predicted"].to_numpy()
        patients = encode_patient_ids(rows) if rows["patient"].count() else None
        auc = compute_auc(has_birth, predicted, patients)
        low, high = (None if x is None else round(x, 4) for x in (auc.low, auc.high))
        counts = rows.height, int(has_birth.sum()), round(float(predicted.sum()), 1)
        return asdict(_ValidationStatistics(*counts, round(auc.estimate, 4), low, high))


def validate_at_nodes(
    nodes: NodeGroup, model: ModelFile, part: str
) -> tuple[list[Study], Mapping[str, str]]:
    """Return a study for each clinic that can validate `part`, and the cause for each other."""
    request = StepRequest("validation", {"part": part, "card": model.card}, model.arrays)
    replies = nodes.query_nodes(request)
    parsed = {n: msgspec.convert(r, _ValidationStatistics) for n, r in replies.items() if r}
    studies = [Study(name, **asdict(statistics)) for name, statistics in parsed.items()]
    cause = f"Its {part.replace('_', ' ')} cycles are too few. It takes {node.SIZE_REQUIREMENT}."
    if not studies:
        raise InputError(f"No clinic can validate {part}. Each needs {node.SIZE_REQUIREMENT}.")
    return studies, {name: cause for name, reply in replies.items() if not reply}

"""Counselling with the clinic's active models, through the public API functions."""

from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from typing import Any

from ivfkit.api.prognosis import counsel, scorecard, transfer
from ivfkit.clinic.access import Actor, Permission
from ivfkit.clinic.errors import InvalidFields
from ivfkit.clinic.fields import Values, parse_fields
from ivfkit.clinic.models import registry
from ivfkit.clinic.quality import predictions
from ivfkit.clinic.store import Clinic
from ivfkit.domain.errors import InputError
from ivfkit.domain.estimate import Estimate
from ivfkit.prognosis.live_birth import model as live_birth
from ivfkit.prognosis.live_birth import prediction
from ivfkit.prognosis.patients import PatientValues, get_input_columns
from ivfkit.prognosis.results import PatientResults
from ivfkit.prognosis.scorecard.published import PUBLISHED_SCORECARD
from ivfkit.prognosis.scorecard.scoring import PatientScore
from ivfkit.prognosis.scorecard.serialization import TASK as SCORECARD
from ivfkit.prognosis.scorecard.serialization import load_scorecard
from ivfkit.prognosis.serialization import SHIPPED_MODELS
from ivfkit.prognosis.transfer import model as transfer_model
from ivfkit.prognosis.transfer import prediction as transfer_advice
from ivfkit.ranking.outcomes.serialization import TASK as OUTCOME

FIELDS = {column.name: column for column in get_input_columns(PatientValues.__annotations__)}
TASKS = (registry.GRADER, registry.STAGER, OUTCOME, live_birth.TASK, transfer_model.TASK, SCORECARD)
"""The tasks for which the workbench can use a clinic's own model."""


class PatientAdvisor:
    """Predictions for one patient. `values` are parsed once; each model takes its own inputs."""

    def __init__(self, clinic: Clinic, actor: Actor, values: Values) -> None:
        actor.require_permission(Permission.COUNSEL)
        parsed = parse_fields(FIELDS, values)
        self._clinic, self._actor = clinic, actor
        self._values = {name: values[name] for name in values if parsed[name] is not None}

    def _get_model_path(self, task: str) -> Path | None:
        model = registry.get_active_model(self._clinic, self._actor, task)
        return model.path if model else None

    def _select_inputs(self, names: tuple[str, ...]) -> Mapping[str, Any]:
        return {name: value for name, value in self._values.items() if name in names}

    def _require_inputs(self, names: tuple[str, ...]) -> Mapping[str, Any]:
        if "age" not in self._values:
            raise InvalidFields({"age": "is needed."})
        return self._select_inputs(names)

    def predict_live_birth(self) -> PatientResults[prediction.Counsel]:
        return counsel(
            model=self._get_model_path(live_birth.TASK), **self._require_inputs(prediction.INPUTS)
        )

    def predict_transfer(self) -> PatientResults[transfer_advice.TransferAdvice]:
        model = self._get_model_path(transfer_model.TASK)
        answers = transfer(model=model, **self._require_inputs(transfer_advice.INPUTS))
        assert isinstance(answers, PatientResults)  # only an embryo model gives a list
        return answers

    def compute_scorecard(self) -> list[PatientScore]:
        model = self._get_model_path(SCORECARD)
        card = PUBLISHED_SCORECARD if model is None else load_scorecard(model)[0]
        return scorecard(model=model, patient=self._select_inputs(tuple(card.names)))

    @cached_property
    def chance(self) -> Estimate:
        (answer,) = self.predict_live_birth()
        if answer.live_birth is None:
            raise InputError(f"There is no figure to keep. {answer.reason}")
        return answer.live_birth

    def store_prediction(self, cycle_id: int) -> predictions.StoredPrediction:
        """Store the live-birth probability on `cycle_id`, for evaluation against its outcome."""
        task = live_birth.TASK
        name = registry.get_active_model_name(self._clinic, self._actor, task, SHIPPED_MODELS[task])
        return predictions.store_prediction(
            *(self._clinic, self._actor, cycle_id, "fresh_live_birth", self.chance),
            model=name,
            inputs=self._select_inputs(prediction.INPUTS),
        )

"""Saving and loading a scorecard with its training configuration."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import msgspec

from ivfkit.io.model_file import ModelCard, ModelFile, ModelInput, load_model, write_model
from ivfkit.outcomes.tables.inputs import validate_features
from ivfkit.prognosis.scorecard.card import Scorecard

if TYPE_CHECKING:
    from ivfkit.outcomes.tables.training import TrainingTable
    from ivfkit.prognosis.scorecard.training import ScorecardReport

TASK = "scorecard"


@dataclass(frozen=True)
class ScorecardConfig:
    """The arguments of `train_scorecard`, stored with the card so that an update reuses them."""

    outcome: str | None = None
    patient: str | None = None
    inputs: tuple[str, ...] = ()
    ignore: tuple[str, ...] = ()
    allow_leak: tuple[str, ...] = ()
    force: tuple[str, ...] = ()
    known_at: str | None = None
    paper_weights: bool = False
    seed: int = 0


def load_scorecard(path: Path) -> tuple[Scorecard, ScorecardConfig, int]:
    """Return the scorecard at `path`, its training configuration and its training cycle count."""
    return load_model(path, {TASK: _deserialize_scorecard})


def _deserialize_scorecard(file: ModelFile) -> tuple[Scorecard, ScorecardConfig, int]:
    card = msgspec.convert(file.card.parameters, Scorecard)
    validate_features(card.features)
    config = msgspec.convert(file.card.preprocessing, ScorecardConfig)
    return card, config, file.card.counts.get("cycles", 0)


def save_scorecard(
    report: ScorecardReport, table: TrainingTable, config: ScorecardConfig, path: Path
) -> None:
    inputs = []
    for indicator in report.card.indicators:
        low, high = table.data.get_range(indicator.name)
        inputs.append(ModelInput(name=indicator.name, unit=indicator.unit, low=low, high=high))
    card = ModelCard(
        task=TASK,
        description=f"Scorecard for {table.summary.outcome}",
        inputs=tuple(inputs),
        preprocessing=msgspec.to_builtins(config),
        parameters=msgspec.to_builtins(report.card),
        data_hash=table.data.compute_hash(),
        counts=table.summary.counts,
        held_out={name: getattr(report, name) for name in ("auc", "age_alone_auc", "stability")},
        seed=config.seed,
    )
    write_model(ModelFile(card), path)

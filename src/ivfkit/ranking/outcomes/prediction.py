"""Per-embryo predictions, and single versus double transfer advice, from an embryo model."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Any

import numpy as np

from ivfkit.domain.columns.risks import Risk
from ivfkit.domain.errors import InputError
from ivfkit.domain.estimate import Estimate
from ivfkit.domain.options import AnyPath, DataFrame
from ivfkit.io.patients import check_unread_patient_columns
from ivfkit.io.tables.options import TableOptions
from ivfkit.io.unread_columns import check_unread_columns, describe_unread_columns
from ivfkit.outcomes.prediction import MAX_EFFECTS, MIN_EFFECT, FeatureEffect, Prediction
from ivfkit.prognosis.transfer.prediction import TransferOutcomes, compute_strategy_outcomes
from ivfkit.ranking.inputs.embryo_table import read_embryos
from ivfkit.ranking.inputs.loader import InputOptions, load_embryos
from ivfkit.ranking.inputs.media_matching import match_media
from ivfkit.ranking.inputs.media_values import add_proposals
from ivfkit.ranking.inputs.sources import (
    AnalysisOptions,
    analyze_media,
    classify_sources,
    find_referenced_files,
    open_embryo_table,
)
from ivfkit.ranking.outcomes.embedding_columns import add_model_embeddings
from ivfkit.ranking.outcomes.model import EmbryoModel
from ivfkit.ranking.outcomes.ordering import compute_input_effects
from ivfkit.ranking.outcomes.regression import compute_cumulative_probability
from ivfkit.ranking.outcomes.serialization import load_embryo_model
from ivfkit.ranking.policy import load_policy
from ivfkit.ranking.ranker import rank_embryos
from ivfkit.reports.document import Document
from ivfkit.stats.arrays import Floats, to_probability

SPLITTING_RATE = 0.013  # multiple births per birth after single transfer, HFEA register
UNPAIRED_NOTE = (
    "The model saw too few double transfers with a count to tell the uterus from the embryo, so "
    "the ranges for two together span every share that it could have."
)
_DRAW_COUNT = 400


@dataclass(frozen=True, slots=True)
class PairAdvice:
    """Transfer strategies for a patient's two top-ranked `embryos`, or a `reason` for none.

    `birth` in each strategy is any success of the model's `outcome`, such as implantation.
    """

    patient: str
    embryos: tuple[str, ...]
    one: TransferOutcomes | None
    two: TransferOutcomes | None
    two_in_turn: TransferOutcomes | None
    outcome: str
    notes: tuple[str, ...] = ()
    reason: str | None = None
    default: str = "one"

    @staticmethod
    def list_to_document(results: Sequence[PairAdvice]) -> Document:
        from ivfkit.ranking.outcomes.report import build_pair_document

        return build_pair_document(results)

    @staticmethod
    def list_to_frame(results: Sequence[PairAdvice]) -> DataFrame:
        from ivfkit.ranking.outcomes.report import build_pair_frame

        return build_pair_frame(results)


def compute_transfer_options(
    model: EmbryoModel, values: Floats, thaw_survival: float
) -> list[TransferOutcomes]:
    """Return single, double and sequential transfer outcomes for the two rows of `values`."""
    scores, rng = model.predict_scores(values), np.random.default_rng(0)
    draws = rng.normal(size=(len(scores.uterus_errors), _DRAW_COUNT))
    draws[:, 0] = 0
    viability = to_probability(scores.viability[:, None] + scores.errors @ draws)
    receptivity = to_probability(scores.uterus + scores.uterus_errors @ draws)
    single_probability = viability * receptivity
    if not model.metadata.paired:
        fraction = np.r_[0.5, rng.random(_DRAW_COUNT - 1)]
        receptivity = single_probability.max(0) + fraction * (1 - single_probability.max(0))
        viability = single_probability / receptivity
    first, both = compute_cumulative_probability(
        single_probability[:, 0], np.zeros(2, np.int64), model.metadata.spread.estimate, 1.0
    )
    after_failure = (both - first) / ((1 - first) * single_probability[1, 0])
    probabilities = {
        "receptivity": receptivity,
        "later receptivity": receptivity * after_failure,
        "first viability": viability[0],
        "second viability": viability[1],
        "splitting": np.full(_DRAW_COUNT, SPLITTING_RATE),
    }
    results = compute_strategy_outcomes(probabilities, thaw_survival)[:12]
    bounds = np.column_stack([results[:, 0], *np.quantile(results, (0.025, 0.975), axis=1)])
    return [
        TransferOutcomes(*(Estimate(*row) for row in strategy))
        for strategy in bounds.reshape(3, 4, 3).tolist()
    ]


def predict_embryos(
    name: AnyPath, table: Any, values: Mapping[str, object], options: TableOptions
) -> list[Prediction]:
    """Return a prediction for each row of `table`, or for the one embryo in `values`."""
    model, provided = load_embryo_model(name), {k: v for k, v in values.items() if v is not None}
    if (table is None) == (not provided):
        raise InputError("Give either a table of embryos or one embryo's values.")
    extra_columns = [c.optional() if table is None else c for c in model.get_table_columns()]
    table_rows = [provided] if table is None else table
    source = open_embryo_table(
        table_rows, extra_columns, sheet=options.sheet, columns=options.columns
    )
    parsed = read_embryos(source, extra_columns, skip_bad_rows=options.skip_bad_rows)
    if table is None and (unknown := set(provided) - set(parsed.headers.values())):
        raise InputError(f"{min(unknown)} is not one of the model's inputs.")
    names = {feature.name for feature in model.features}
    risks = [risk for risk in (Risk.GENETICS, Risk.PRONUCLEI) if risk in names]
    risks += [Risk.GRADE] * ("morphology" in model.metadata.kinds)
    read_headers = parsed.headers.values()
    check_unread_patient_columns(source, read_headers, [Risk.EGG_SOURCE], parsed.frame)
    unread = check_unread_columns(source, read_headers, risks, parsed.frame)
    paths = find_referenced_files(parsed, table)
    media = match_media(parsed, analyze_media(paths, (), AnalysisOptions()))
    frame = add_model_embeddings(model, add_proposals(parsed.frame, media).drop_nulls("row"), media)
    feature_values, outcome = model.build_values(frame), model.metadata.target.description
    probabilities = model.predict_scores(feature_values).compute_probabilities().T.tolist()
    notes = (*model.metadata.cautions, *parsed.notes, *describe_unread_columns(source.name, unread))
    predictions = {
        cell.row: Prediction(cell.row, None, "unreadable", str(cell), outcome)
        for cell in parsed.bad_cells
    }
    rows = zip(
        frame["row", "patient"].rows(),
        probabilities,
        model.get_refusal_reasons(feature_values),
        model.list_missing_inputs(feature_values),
        _compute_largest_effects(model, feature_values),
        strict=True,
    )
    for (row, patient), probability, refusal, missing, moved_by in rows:
        if refusal:
            predictions[row] = Prediction(row, patient, "not_applicable", refusal, outcome)
        else:
            details = (Estimate(*probability), moved_by, missing, notes)
            predictions[row] = Prediction(row, patient, "predicted", None, outcome, *details)
    return [predictions[row] for row in sorted(predictions)]


def advise_embryo_transfers(
    name: AnyPath,
    table: Any,
    values: Mapping[str, object],
    thaw_survival: float,
    options: InputOptions,
    policy: AnyPath | None = None,
) -> list[PairAdvice]:
    """Return, for each patient in `table`, the transfer strategies for her top two embryos."""
    model, ranking_policy = load_embryo_model(name), load_policy(policy)
    outcome = model.metadata.target.description
    if not model.metadata.target.needs_transfer:
        raise InputError(f"{name} predicts {outcome}, which is not the result of a transfer.")
    if table is None or any(value is not None for value in values.values()):
        raise InputError("With an embryo model, give a table of embryos that has her values too.")
    frame, media, parsed = load_embryos(
        classify_sources([table]), ranking_policy, model, AnalysisOptions(), options
    )
    feature_values = model.build_values(frame)
    index_by_key = {key: index for index, key in enumerate(frame["patient", "embryo"].rows())}
    notes = (*model.metadata.cautions, *parsed.notes)
    notes += () if model.metadata.paired else (UNPAIRED_NOTE,)
    refusals, advice = model.get_refusal_reasons(feature_values), []
    entries = rank_embryos(frame, ranking_policy, media, model, parsed.name)
    for patient, rows in groupby(entries, lambda row: row.patient):
        top = [row for row in rows if row.rank][:2]
        names = tuple(row.embryo for row in top)
        indices = [index_by_key[patient, name] for name in names]
        if reason := refusals[indices[0]] if top else "None of her embryos could be ranked.":
            advice.append(PairAdvice(patient, names, None, None, None, outcome, reason=reason))
            continue
        pair = feature_values[np.array([indices[0], indices[-1]])]
        single, together, in_turn = compute_transfer_options(model, pair, thaw_survival)
        ties = ", ".join(top[-1].tied_with)
        all_notes = (*notes, f"{names[-1]} is tied with {ties}.") if ties else notes
        all_notes += tuple(f"{row.embryo}: {flag}" for row in top for flag in row.flags)
        if len(top) < 2 or refusals[indices[1]]:
            all_notes += ("She has no second embryo with a chance.",)
            advice.append(PairAdvice(patient, names[:1], single, None, None, outcome, all_notes))
        else:
            advice.append(PairAdvice(patient, names, single, together, in_turn, outcome, all_notes))
    return advice


def _compute_largest_effects(model: EmbryoModel, values: Floats) -> list[tuple[FeatureEffect, ...]]:
    names, changes = compute_input_effects(model, values, np.ones(values.shape[1], bool))
    index_by_name = {feature.name: index for index, feature in enumerate(model.features)}

    def create_effect(name: str, row: Floats, change: float) -> FeatureEffect:
        if name not in index_by_name:
            return FeatureEffect(name, None, None, change)
        encoder, value = model.encoders[index_by_name[name]], float(row[index_by_name[name]])
        decode = encoder.feature.decode_value
        return FeatureEffect(name, decode(value), decode(encoder.typical), change)

    largest = np.argsort(-np.abs(changes), axis=1, kind="stable")[:, :MAX_EFFECTS].tolist()
    return [
        tuple(
            create_effect(names[i], row, effects[i]) for i in top if abs(effects[i]) >= MIN_EFFECT
        )
        for row, effects, top in zip(values, changes.tolist(), largest, strict=True)
    ]

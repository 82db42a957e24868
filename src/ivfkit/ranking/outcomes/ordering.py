"""An outcome model's contribution to a ranking: order, probabilities and policy disagreements."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import polars as pl

from ivfkit.domain.estimate import Estimate
from ivfkit.domain.grade_notation import MORULA
from ivfkit.prognosis.transfer.prediction import THAW_SURVIVAL
from ivfkit.ranking.eligibility import get_column_label
from ivfkit.ranking.outcomes.features import PATIENT_KINDS
from ivfkit.ranking.outcomes.model import EmbryoModel
from ivfkit.ranking.outcomes.regression import compute_cumulative_probability
from ivfkit.ranking.outcomes.targets import OutcomeTarget
from ivfkit.ranking.partial_order import compute_ranks, compute_score_levels, split_by_cohort
from ivfkit.ranking.policy import Policy, PolicyStep
from ivfkit.ranking.sort_keys import SortKeys, any_in_cohort
from ivfkit.stats.arrays import Flags, Floats, Integers, to_probability

_MODEL_STEP = PolicyStep(
    column="chance", prefer="higher", because="has the higher chance by the model"
)
_TIE_TOLERANCE = 1e-9
_MIN_REPORTED_EFFECT = 0.02


def find_predictable_embryos(model: EmbryoModel, frame: pl.DataFrame, values: Floats) -> Flags:
    """Return the mask of embryos that `model` supports and whose outcome is not yet observed."""
    target = model.metadata.target
    is_predictable = model.has_embryo_inputs(values) & model.is_age_supported(values)
    if target is OutcomeTarget.EUPLOID:
        is_untested = frame["pgt"].is_in(["no_result"]).fill_null(True).to_numpy()
        is_blastocyst = (frame["development"] > 0).fill_null(True).to_numpy()
        return np.asarray(is_predictable & is_untested & is_blastocyst)
    if target.is_development:
        return np.asarray(is_predictable & (frame["development"] <= 0).fill_null(True).to_numpy())
    return is_predictable


def find_model_ordered_embryos(model: EmbryoModel, frame: pl.DataFrame, values: Floats) -> Flags:
    """Return the mask of embryos in cohorts that `model` orders instead of the policy."""
    metadata, cohort = model.metadata, frame["cohort"]
    latest = metadata.stages[1] if metadata.stages else np.inf
    latest = MORULA if metadata.target.is_development else latest
    is_past_stages = (frame["development"] > latest).fill_null(False).to_numpy()
    can_order = metadata.orders and metadata.target is not OutcomeTarget.EUPLOID
    is_predictable = any_in_cohort(find_predictable_embryos(model, frame, values), cohort)
    return np.asarray(can_order & is_predictable & ~any_in_cohort(is_past_stages, cohort))


class ModelOrdering:
    """The model's order of the eligible embryos; `sort_keys` and `steps` replace the policy's.

    The policy's `first` steps take precedence. An embryo then outranks another only by more than
    the model's margin. The margin is constant, so that the wider interval of a missing value or a
    worse grade cannot create a tie.
    """

    def __init__(
        self,
        model: EmbryoModel,
        frame: pl.DataFrame,
        values: Floats,
        policy: Policy,
        sort_keys: SortKeys,
        by_policy: Integers,
    ) -> None:
        self._model, self._frame, self._values, self._by_policy = model, frame, values, by_policy
        self._cohort = cohort = frame["cohort"].to_numpy()
        self._is_predictable = find_predictable_embryos(model, frame, values)
        self.is_model_ordered = find_model_ordered_embryos(model, frame, values)
        fixed_step_count = len(policy.first)
        tier = compute_ranks(cohort, sort_keys.compute_levels(cohort, fixed_step_count))
        score, layer = model.compute_ranking_scores(values), np.zeros(len(cohort))
        self.ordering_scores = score * self.is_model_ordered
        self._is_compared = self._is_predictable | self.is_model_ordered
        group = cohort * (tier.max() + 1) + tier
        for rows in split_by_cohort(group, np.flatnonzero(self._is_compared)):
            layer[rows] = compute_score_levels(score[rows], model.metadata.margin + _TIE_TOLERANCE)
        levels = np.where(self._is_compared, tier * len(cohort) + layer, np.inf)
        self._by_model = compute_ranks(cohort, levels)
        self.steps = (*policy.first, _MODEL_STEP, *policy.step)

        def insert_model_key(part: Any, model_key: Any) -> Any:
            rest = np.where(self.is_model_ordered, 0, part[fixed_step_count:]).astype(part.dtype)
            model_key = (model_key * self.is_model_ordered).astype(part.dtype)
            return np.vstack([part[:fixed_step_count], model_key, rest])

        model_keys = (-layer, -layer, *np.zeros((3, len(cohort))))
        parts = vars(sort_keys).values()
        self.sort_keys = SortKeys(*map(insert_model_key, parts, model_keys, strict=True))

    def build_result_fields(
        self, order: Integers, reasons: Sequence[str], missing: Sequence[tuple[str, ...]]
    ) -> dict[str, Sequence[Any]]:
        """Return the model's fields of the ranking entries, for the embryos in `order`."""
        model = self._model
        values = self._values[order]
        is_predictable = self._is_predictable[order]
        target, cohort, spread = model.metadata.target, self._cohort[order], model.metadata.spread
        probabilities = model.predict_scores(values).compute_probabilities()
        survival = THAW_SURVIVAL if target.needs_transfer else 1.0
        spreads = (spread.estimate, spread.high or 0.0, spread.low or 0.0)
        cases = zip(probabilities * is_predictable, spreads, strict=True)
        totals = np.array(
            [compute_cumulative_probability(p, cohort, s, survival) for p, s in cases]
        )
        estimates = _to_estimates(probabilities, is_predictable)
        cumulative = _to_estimates(totals, is_predictable)
        by_model = np.where(self._is_compared, self._by_model, 0)[order].tolist()
        disagreements = self._describe_disagreements(order)
        pairs = zip(missing, model.list_missing_inputs(values), strict=True)
        all_missing = [tuple(dict.fromkeys(listed + additional)) for listed, additional in pairs]
        causes = _describe_effects(
            model, values, self._frame["cohort"][order], self.is_model_ordered[order]
        )
        refusals = model.get_refusal_reasons(values)
        sentences = map(self._format_sentence, estimates, by_model, refusals, causes, strict=False)
        parts = zip(reasons, sentences, disagreements, strict=True)
        return {
            "reason": [" ".join(filter(None, row_parts)) for row_parts in parts],
            "missing": all_missing,
            "chance": estimates,
            "cumulative": cumulative,
            "policy_rank": self._by_policy[order].tolist(),
            "model_rank": [rank or None for rank in by_model],
            "disagreement": disagreements,
        }

    def _format_sentence(
        self, probability: Estimate | None, rank: int, refusal: str | None, causes: str
    ) -> str | None:
        if probability is None:
            return refusal
        metadata = self._model.metadata
        formatted = f"{probability.estimate:.0%} ({probability.low:.0%} to {probability.high:.0%})"
        if metadata.target is OutcomeTarget.EUPLOID:
            return f"Priority {rank} for biopsy: {formatted} of such embryos tested euploid."
        return f"Chance of {metadata.target.description}: {formatted}{causes}."

    def _describe_disagreements(self, order: Integers) -> list[str | None]:
        """Return a message for each embryo in a pair that model and policy order oppositely."""
        names, messages = self._frame["embryo"].to_list(), dict[int, str]()
        compared = order[self._is_compared[order]]
        for rows in split_by_cohort(self._cohort, compared):
            model, policy = self._by_model[rows], self._by_policy[rows]
            raised = (model[:, None] < model) & (policy[:, None] > policy)
            directions = ((raised.T, "below", "above"), (raised, "above", "below"))
            for pairs, position, opposite in directions:
                for index in np.flatnonzero(pairs.any(1)).tolist():
                    other_embryo = names[rows[pairs[index].argmax()]]
                    messages[int(rows[index])] = (
                        f"The model puts it {position} {other_embryo}, and the policy {opposite}."
                    )
        return [messages.get(index) for index in order.tolist()]


def _describe_effects(
    model: EmbryoModel, values: Floats, cohort: pl.Series, is_model_ordered: Flags
) -> list[str]:
    """Return, per embryo, a clause naming its largest effects and penalized missing features."""
    is_embryo_feature = np.array([kind not in PATIENT_KINDS for kind in model.metadata.kinds])
    names, changes = compute_input_effects(model, values, is_embryo_feature)
    is_informative = np.column_stack([any_in_cohort(~m, cohort) for m in np.isnan(values).T])
    is_penalized = is_informative & is_embryo_feature & is_model_ordered[:, None]
    descriptions = []
    for row, missing in zip(changes, model.list_missing_inputs(values, is_penalized), strict=True):
        clauses = [
            f", {verb} most by {get_column_label(names[(sign * row).argmax()])}"
            for verb, sign in (("raised", 1), ("lowered", -1))
            if (sign * row).max(initial=0) >= _MIN_REPORTED_EFFECT
        ]
        worst = (
            f"; it is placed as if its {', '.join(map(get_column_label, missing))} were the worst"
        )
        descriptions.append("".join(clauses) + worst * bool(missing))
    return descriptions


def compute_input_effects(
    model: EmbryoModel, values: Floats, mask: Flags
) -> tuple[list[str], Floats]:
    """Return the feature names in `mask`, and each probability minus that at the typical value."""
    names, typical = np.array(model.names), np.array([c.typical for c in model.encoders])
    selected = list(dict.fromkeys(names[mask].tolist()))
    uterus = model.predict_scores(values[:1]).uterus
    baseline = to_probability(model.predict_log_odds(values))
    changes = np.zeros((len(values), len(selected)))
    for index, name in enumerate(selected):
        at_typical = np.where((names == name) & ~np.isnan(values), typical, values)
        changes[:, index] = baseline - to_probability(model.predict_log_odds(at_typical))
    return selected, changes * to_probability(np.array(uterus))


def _to_estimates(bounds: Floats, mask: Flags) -> list[Estimate | None]:
    rows = zip(bounds.T.tolist(), mask.tolist(), strict=True)
    return [Estimate(*row) if is_known else None for row, is_known in rows]

"""Fitting of a lab's grader, with its model file and held-out results."""

import hashlib
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, replace

import numpy as np

from ivfkit.domain.scale import GradingScale
from ivfkit.domain.typing import FloatArray
from ivfkit.grading.models.attribution import create_thumbnail
from ivfkit.grading.models.ensemble import (
    TASK,
    GraderSettings,
    TrainedGrader,
    compute_scale_probabilities,
    select_labels,
    standardize_features,
)
from ivfkit.grading.models.features import LATENT_FEATURES
from ivfkit.grading.models.novelty import fit_novelty_detector
from ivfkit.grading.models.ordinal import ABSTAINED, OrdinalLink
from ivfkit.grading.models.preprocessing import NORMALIZED_CROP_VERSION
from ivfkit.grading.training.dataset import (
    GradingSample,
    ScaleLabels,
    assign_groups,
    collect_labels,
    find_common_issues,
)
from ivfkit.grading.training.evaluation import (
    ScaleEvaluation,
    compute_seed_stability,
    evaluate_scale,
)
from ivfkit.grading.training.folds import FittedEnsemble, GradingDataset, HeldOutScores
from ivfkit.grading.training.ridge import fit_ridge_heads
from ivfkit.imaging.weights import compute_weights_digest
from ivfkit.io.json_encoding import to_json
from ivfkit.io.model_file import ModelCard, ModelFile, ModelInput


@dataclass(frozen=True)
class GraderTrainingResult:
    model: ModelFile
    fitted: FittedEnsemble
    held_out: dict[str, ScaleEvaluation]


def is_usable(sample: GradingSample, waived: Sequence[str]) -> bool:
    return sample.view is not None and sample.issue in (None, *waived)


def fit_grader(
    samples: Sequence[GradingSample],
    scales: Sequence[GradingScale],
    fit: Callable[[GradingDataset], FittedEnsemble],
    *,
    method: str,
    base: ModelFile,
    seed: int,
    min_confidence: float | None = None,
    keep_examples: bool = False,
) -> GraderTrainingResult:
    """Return the model that `fit` trains on the network of `base`, with its held-out results.

    A sample that the grader would reject is not trained on, and counts as an abstention.
    """
    waived, groups = find_common_issues(samples), assign_groups(samples)
    usable = np.flatnonzero([is_usable(sample, waived) for sample in samples])
    used_samples = [samples[index] for index in usable.tolist()]
    # The paper's method uses only its own features.
    names = [
        name for name in used_samples[0].features if method == "deep" or name not in LATENT_FEATURES
    ]
    raw = np.array([[sample.features[name] for name in names] for sample in used_samples])
    moments = np.array([raw.mean(axis=0), raw.std(axis=0) + 1e-3], np.float32)
    labels = tuple(collect_labels(scale, used_samples) for scale in scales)
    views = np.array([sample.view for sample in used_samples])
    dataset = GradingDataset(views, standardize_features(raw, *moments), labels, groups[usable])
    fitted = fit(dataset)
    novelty, is_novel = fit_novelty_detector(fitted.embeddings, dataset.folds(seed))

    def override_threshold(links: tuple[OrdinalLink, ...]) -> tuple[OrdinalLink, ...]:
        given = min_confidence is not None
        return tuple(
            replace(link, min_probability=min_confidence or 0) if given else link for link in links
        )

    trials = [replace(trial, links=override_threshold(trial.links)) for trial in fitted.trials]
    tested = np.concatenate([trial.rows for trial in trials])
    # Refused images count against the model at the rate at which images were tested.
    rejected = np.setdiff1d(np.arange(len(samples)), usable)
    rejected = rejected[: round(len(rejected) * len(tested) / len(usable))]
    rows = [*usable[tested], *rejected]
    outcomes = [_predict_trial(trial, is_novel[trial.rows]) for trial in trials]
    held_out = _evaluate_scales([samples[row] for row in rows], scales, groups[rows], outcomes)
    for index, scale in enumerate(scales):
        runs = [(t.links[index], t.scores[:, index]) for t in (trials[0], *fitted.reruns)]
        stability = compute_seed_stability(
            [link.compute_position(scores) for link, scores in runs],
            [link.compute_probabilities(scores).argmax(axis=1) for link, scores in runs],
        )
        held_out[scale.name] = replace(held_out[scale.name], stability=stability)

    positions = [link.compute_position(fitted.scores[:, i]) for i, link in enumerate(fitted.links)]
    arrays = fitted.arrays | {
        "features": moments,
        "line": fit_ridge_heads(dataset.features, np.transpose(positions)),
        "novelty/mean": novelty.mean,
        "novelty/whitening": novelty.whitening,
        "novelty/limit": np.array([novelty.limit]),
    }
    for scale, link in zip(scales, override_threshold(fitted.links), strict=True):
        arrays |= {f"{scale.name}/{name}": values for name, values in link.to_arrays().items()}
    name = f"{method}-{compute_weights_digest(arrays)}"
    if keep_examples:
        arrays["examples/embeddings"] = fitted.embeddings.astype(np.float16)
        arrays["examples/pictures"] = np.array([create_thumbnail(view) for view in views])
    settings = GraderSettings(
        name=name,
        method=method,
        scales=tuple(scales),
        waived=waived,
        beats_commonest=any(result.beats_commonest for result in held_out.values()),
        designs=fitted.designs,
        examples=_describe_examples(used_samples, labels) if keep_examples else (),
    )
    hashed = b"".join(one.digest.encode() for one in used_samples) + to_json(
        [x.shares for x in labels]
    )
    ranges = zip(names, raw.min(axis=0), raw.max(axis=0), strict=True)
    card = ModelCard(
        task=TASK,
        description=f"Grades still images as one lab's labels do. {fitted.evaluation}",
        inputs=tuple(
            ModelInput(name=n, low=float(low), high=float(high)) for n, low, high in ranges
        ),
        preprocessing=base.card.preprocessing | {"portrait": NORMALIZED_CROP_VERSION},
        parameters=asdict(settings),
        data_hash=hashlib.sha256(hashed).hexdigest(),
        counts={"images": len(used_samples), "groups": len(set(dataset.groups))},
        held_out={name: _summarize_evaluation(result) for name, result in held_out.items()},
        seed=seed,
        holds_training_data=keep_examples,
    )
    return GraderTrainingResult(ModelFile(card, {**arrays, **base.arrays}), fitted, held_out)


def evaluate_on_samples(
    grader: TrainedGrader, samples: Sequence[GradingSample]
) -> dict[str, ScaleEvaluation]:
    """Return the trained `grader`'s evaluation on `samples`, by scale."""
    usable = [sample for sample in samples if is_usable(sample, grader.settings.waived)]
    ordered = [*usable, *(one for one in samples if not is_usable(one, grader.settings.waived))]
    outcomes = []
    for sample in usable:
        assert sample.view is not None
        prediction = grader.predict(sample.view, sample.features)
        trial = HeldOutScores(np.arange(1), prediction.scores.mean(axis=0)[None], grader.links)
        outcomes.append(_predict_trial(trial, np.array([grader.is_novel(prediction)])))
    return _evaluate_scales(ordered, grader.scales, assign_groups(ordered), outcomes)


def _predict_trial(
    trial: HeldOutScores, rejected: FloatArray
) -> tuple[tuple[FloatArray, ...], FloatArray]:
    """Return each scale's probabilities, and the label indices as `[scale, image]`."""
    probabilities = compute_scale_probabilities(trial.links, trial.scores)
    answers = np.where(rejected, ABSTAINED, select_labels(probabilities, trial.links))
    return tuple(np.where(rejected[:, None], np.nan, each) for each in probabilities), answers


def _evaluate_scales(
    samples: Sequence[GradingSample],
    scales: Sequence[GradingScale],
    groups: FloatArray,
    outcomes: Sequence[tuple[tuple[FloatArray, ...], FloatArray]],
) -> dict[str, ScaleEvaluation]:
    """Return the evaluation by scale. `outcomes` cover the samples that were not rejected."""
    results = {}
    for index, scale in enumerate(scales):
        rejected_count = len(samples) - sum(answers.shape[1] for _, answers in outcomes)
        missing = np.full((rejected_count, len(scale.labels)), np.nan)
        probabilities = np.vstack([*(each[index] for each, _ in outcomes), missing])
        predicted = np.concatenate(
            [*(each[index] for _, each in outcomes), np.full(rejected_count, ABSTAINED)]
        )
        results[scale.name] = evaluate_scale(
            collect_labels(scale, samples), groups, probabilities, predicted
        )
    return results


def _describe_examples(
    samples: Sequence[GradingSample], labels: Sequence[ScaleLabels]
) -> tuple[tuple[str, str], ...]:
    def format_grade(row: int) -> str:
        voted = ((one.scale.labels, one.shares[row]) for one in labels if one.shares[row].any())
        return " ".join("/".join(np.array(names)[votes == votes.max()]) for names, votes in voted)

    return tuple((sample.name, format_grade(row)) for row, sample in enumerate(samples))


def _summarize_evaluation(result: ScaleEvaluation) -> dict[str, object]:
    names = ("images", "abstained", "accuracy", "commonest", "kappa", "confusion")
    return {name: getattr(result, name) for name in names}

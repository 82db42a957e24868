"""Agreement between raters, within a rater and between raters and models, from arrays."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ivfkit.domain.errors import InputError
from ivfkit.domain.estimate import Estimate
from ivfkit.domain.options import DataFrame
from ivfkit.evidence.agreement.scales import RatingScale, encode_ratings
from ivfkit.io.tables.errors import BadCell
from ivfkit.reports.document import Document
from ivfkit.stats.intervals import Codes
from ivfkit.stats.kappa import classify_kappa, compute_cohen_kappa, compute_fleiss_kappa

MAX_RATERS = 200
MIN_SUBJECTS = 30


@dataclass(frozen=True)
class CategoryAgreement:
    """Agreement on one category against all the others."""

    category: str
    ratings: int
    kappa: Estimate | None
    band: str
    null_se: float | None = None


@dataclass(frozen=True)
class PairAgreement:
    """Cohen's kappa on the subjects that both rated. Weighted kappas need ordered categories."""

    first: str
    second: str
    subjects: int
    observed: float | None
    kappa: Estimate | None
    linear: Estimate | None
    quadratic: Estimate | None
    band: str


@dataclass(frozen=True)
class ModeAgreement:
    """Agreement of one rater or model with the mode of the other raters."""

    name: str
    is_model: bool
    tied: int
    """The number of subjects excluded because the other raters have no unique mode."""
    agreement: PairAgreement
    categories: tuple[CategoryAgreement, ...]


@dataclass(frozen=True)
class Repeatability:
    """Intra-rater agreement: Cohen's kappa for two readings, Fleiss' kappa for more."""

    rater: str
    readings: int
    subjects: int
    observed: float | None
    kappa: Estimate | None
    band: str


@dataclass(frozen=True)
class Agreement:
    """Agreement statistics; `None` where undefined. `fleiss` uses the raters' first readings."""

    fleiss: Estimate | None
    band: str
    observed: float | None
    null_se: float | None
    p: float | None
    subjects: int
    """The number of subjects with at least two raters."""
    raters: tuple[str, ...]
    ratings: int
    missing: int
    levels: tuple[str, ...]
    ordered: bool
    categories: tuple[CategoryAgreement, ...]
    pairs: tuple[PairAgreement, ...]
    against_mode: tuple[ModeAgreement, ...]
    repeats: tuple[Repeatability, ...]
    notes: tuple[str, ...]
    skipped: int = 0
    bad_cells: tuple[BadCell, ...] = ()

    def to_document(self) -> Document:
        from ivfkit.evidence.agreement.report import build_agreement_document

        return build_agreement_document(self)

    def to_frame(self) -> DataFrame:
        from ivfkit.evidence.agreement.report import build_agreement_frame

        return build_agreement_frame(self)


def rater_agreement(
    raters: Mapping[str, ArrayLike],
    *,
    models: Mapping[str, ArrayLike] | None = None,
    repeats: Mapping[str, Sequence[ArrayLike]] | None = None,
    levels: Sequence[str] | None = None,
) -> Agreement:
    """Return the agreement of `raters`, each an array with one number or string per subject.

    `None` and NaN are missing. `models` are compared with the raters' mode. `repeats` holds a
    rater's later readings. `levels` lists the categories in order; without it, numbers and single
    letters are ordered and other strings are not.
    """
    models, repeats = models or {}, repeats or {}
    if len(raters) + len(models) > MAX_RATERS:
        raise InputError(
            f"There are more than {MAX_RATERS} raters. Is there a row for each subject?"
        )
    if not raters or (len(raters) + len(models) < 2 and not repeats):
        raise InputError("Agreement needs at least two raters, or repeat readings by one.")
    repeat_readings = [reading for readings in repeats.values() for reading in readings]
    scale, codes = encode_ratings([*raters.values(), *models.values(), *repeat_readings], levels)
    remaining = iter(codes)
    rater_codes = {name: next(remaining) for name in raters}
    model_codes = {name: next(remaining) for name in models}
    repeat_codes = {
        name: [rater_codes[name], *(next(remaining) for _ in r)] for name, r in repeats.items()
    }

    rating_counts = _count_ratings(list(rater_codes.values()), scale)
    subjects = int((rating_counts.sum(1) > 1).sum())
    if not subjects and not model_codes and not repeat_codes:
        raise InputError("No subject was rated by two raters, so there is nothing to compare.")
    overall = compute_fleiss_kappa(rating_counts) if subjects else None
    kappa = overall.kappa if overall else None
    modes = [
        _compare_with_mode(name, ratings, rating_counts, scale, True)
        for name, ratings in model_codes.items()
    ]
    if len(rater_codes) > 2:
        modes[:0] = [
            _compare_with_mode(
                name, ratings, rating_counts - _count_ratings([ratings], scale), scale, False
            )
            for name, ratings in rater_codes.items()
        ]
    missing = len(rater_codes) * int(rating_counts.any(axis=1).sum()) - int(rating_counts.sum())
    return Agreement(
        fleiss=kappa,
        band=classify_kappa(kappa),
        observed=overall.observed if overall else None,
        null_se=overall.null_se if overall else None,
        p=overall.p if overall else None,
        subjects=subjects,
        raters=tuple(rater_codes),
        ratings=int(rating_counts.sum()),
        missing=missing,
        levels=scale.labels,
        ordered=scale.positions is not None,
        categories=tuple(_compute_category_kappas(rating_counts, scale)) if subjects else (),
        pairs=tuple(
            _compare_pair(a, b, _cross_tabulate(rater_codes[a], rater_codes[b], scale), scale)
            for a, b in combinations(rater_codes, 2)
        ),
        against_mode=tuple(modes),
        repeats=tuple(
            _compute_repeatability(name, readings, scale) for name, readings in repeat_codes.items()
        ),
        notes=tuple(_generate_cautions(kappa, subjects, missing, modes)),
    )


def _count_ratings(readings: Sequence[Codes], scale: RatingScale) -> NDArray[np.int16]:
    rating_counts = np.zeros((len(readings[0]), len(scale.labels) + 1), np.int16)
    subjects = np.arange(len(rating_counts))
    for codes in readings:
        rating_counts[subjects, codes] += 1  # -1 (missing) indexes the extra last column
    return rating_counts[:, :-1]


def _cross_tabulate(first: Codes, second: Codes, scale: RatingScale) -> Codes:
    size = len(scale.labels) + 1
    counts = np.bincount((first + 1) * size + second + 1, minlength=size * size)
    return counts.reshape(size, size)[1:, 1:]


def _compare_pair(first: str, second: str, table: Codes, scale: RatingScale) -> PairAgreement:
    subjects, kappa, positions = int(table.sum()), compute_cohen_kappa(table), scale.positions
    return PairAgreement(
        first=first,
        second=second,
        subjects=subjects,
        observed=float(table.trace() / subjects) if subjects else None,
        kappa=kappa,
        linear=compute_cohen_kappa(table, "linear", positions) if positions else None,
        quadratic=compute_cohen_kappa(table, "quadratic", positions) if positions else None,
        band=classify_kappa(kappa),
    )


def _compute_category_kappas(
    rating_counts: NDArray[np.int16], scale: RatingScale
) -> Iterator[CategoryAgreement]:
    total = rating_counts.sum(1)
    for label, ratings in zip(scale.labels, rating_counts.T, strict=True):
        item = compute_fleiss_kappa(np.array([ratings, total - ratings]).T)
        yield CategoryAgreement(
            label, int(ratings.sum()), item.kappa, classify_kappa(item.kappa), item.null_se
        )


def _compare_with_mode(
    name: str, ratings: Codes, other_counts: NDArray[np.int16], scale: RatingScale, is_model: bool
) -> ModeAgreement:
    max_counts = other_counts.max(1)
    has_unique_mode = ((other_counts == max_counts[:, None]).sum(1) == 1) & (max_counts > 0)
    table = _cross_tabulate(ratings, np.where(has_unique_mode, other_counts.argmax(1), -1), scale)
    categories = []
    for index, label in enumerate(scale.labels):
        joint_count, rater_count, mode_count = (
            table[index, index],
            table[index].sum(),
            table[:, index].sum(),
        )
        kappa = compute_cohen_kappa(
            [
                [joint_count, rater_count - joint_count],
                [mode_count - joint_count, table.sum() - rater_count - mode_count + joint_count],
            ]
        )
        categories.append(CategoryAgreement(label, int(mode_count), kappa, classify_kappa(kappa)))
    tied = int(((ratings >= 0) & (max_counts > 0) & ~has_unique_mode).sum())
    return ModeAgreement(
        name, is_model, tied, _compare_pair(name, "mode", table, scale), tuple(categories)
    )


def _compute_repeatability(
    name: str, readings: Sequence[Codes], scale: RatingScale
) -> Repeatability:
    rating_counts = _count_ratings(readings, scale)
    rating_counts = rating_counts[rating_counts.sum(1) > 1]
    if not len(rating_counts):
        return Repeatability(name, len(readings), 0, None, None, classify_kappa(None))
    fleiss = compute_fleiss_kappa(rating_counts)
    kappa = (
        compute_cohen_kappa(_cross_tabulate(readings[0], readings[1], scale))
        if len(readings) == 2
        else fleiss.kappa
    )
    return Repeatability(
        name, len(readings), len(rating_counts), fleiss.observed, kappa, classify_kappa(kappa)
    )


def _generate_cautions(
    kappa: Estimate | None, subjects: int, missing: int, modes: Sequence[ModeAgreement]
) -> Iterator[str]:
    for item in modes:
        weighted = item.agreement.quadratic
        if weighted and weighted.high is not None and weighted.high < 0:
            yield f"{item.name} rates opposite to the others. Check that the scale is not reversed."
    if subjects and kappa is None:
        yield "Kappa is undefined: only one category was used, so chance explains all agreement."
    if 0 < subjects < MIN_SUBJECTS:
        yield f"With only {subjects} subject(s), the intervals are rough and may be too narrow."
    if kappa and kappa.low is not None and math.isclose(kappa.low, kappa.high or 0, abs_tol=1e-12):
        yield "The interval has no width as these ratings show no spread; kappa is not certain."
    if missing:
        yield f"{missing:,} ratings are missing. None is filled in: each figure uses those given."

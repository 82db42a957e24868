"""Spline terms, and formulas that give several logistic components shared coefficients."""

import math
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cache, cached_property

import numpy as np

from ivfkit.stats.arrays import Flags, Floats, Integers

type ColumnArrays = Mapping[str, Floats]
"""Values by column name; NaN is missing."""


@dataclass(frozen=True)
class Spline:
    """A cubic Hermite spline in `column`: 0 at the first knot, one coefficient per other knot.

    Two knots give a linear or binary term. The spline is constant outside its knots, so it never
    extrapolates. `level_start` sets the derivative at the first knot to 0. The field names of this
    class and of `Term` are stored in model files.
    """

    column: str
    knots: tuple[float, ...] = (0, 1)
    level_start: bool = False

    def compute_basis(self, values: Floats) -> Floats:
        """Return the basis functions at `values`, with shape (coefficients, values)."""
        # Not scipy.interpolate: importing SciPy would double the time of a single prediction.
        knots = np.array(self.knots, float)
        clipped = np.clip(values, knots[0], knots[-1])
        left = np.clip(np.searchsorted(knots, clipped, side="right") - 1, 0, len(knots) - 2)
        width = np.diff(knots)[left]
        t = (clipped - knots[left]) / width
        heights, slopes = np.eye(len(knots)), _compute_knot_slopes(self.knots, self.level_start)
        basis: Floats = (
            heights[:, left] * (1 + 2 * t) * (1 - t) ** 2
            + heights[:, left + 1] * t**2 * (3 - 2 * t)
            + slopes[:, left] * width * t * (1 - t) ** 2
            - slopes[:, left + 1] * width * t**2 * (1 - t)
        )
        return basis[1:]


@cache
def _compute_knot_slopes(knots: tuple[float, ...], level_start: bool) -> Floats:
    """Return the finite-difference matrix that maps knot heights to knot derivatives."""
    slopes = np.asarray(np.gradient(np.eye(len(knots)), np.array(knots, float), axis=1), float)
    if level_start:
        slopes[:, 0] = 0
    return slopes


@dataclass(frozen=True)
class Term:
    """The tensor product of `curves`, or an intercept if empty, with a normal prior."""

    curves: tuple[Spline, ...] = ()
    prior_sd: float = 3.0
    prior_mean: float = 0.0

    @property
    def size(self) -> int:
        return math.prod(len(spline.knots) - 1 for spline in self.curves)


def create_term(*splines: Spline, prior_sd: float = 3.0) -> Term:
    return Term(splines, prior_sd)


class BasisLookup:
    """Evaluates each spline once per distinct value of its column, and gathers rows from that."""

    def __init__(self, products: Iterable[tuple[Spline, ...]], columns: ColumnArrays) -> None:
        self._products = list(products)
        splines = {spline for product in self._products for spline in product}
        values = {spline.column: np.unique(columns[spline.column]) for spline in splines}
        self._bases = {spline: spline.compute_basis(values[spline.column]) for spline in splines}
        self._codes = {
            name: np.searchsorted(unique, columns[name]).astype(np.min_scalar_type(len(unique)))
            for name, unique in values.items()
        }

    def gather_features(self, rows: Integers) -> Floats:
        """Return the design matrix of `rows`, shape (features, rows); NaN for a missing input."""
        codes = {name: all_codes.take(rows) for name, all_codes in self._codes.items()}
        blocks = []
        for product in self._products:
            factors = [self._bases[s].take(codes[s.column], axis=1) for s in product]
            block, *others = factors or [np.ones((1, len(rows)))]
            for other in others:
                block = (block[:, None] * other).reshape(-1, len(rows))
            blocks.append(block)
        return np.concatenate(blocks)


@dataclass(frozen=True)
class Formula:
    """The terms of each logistic component, by effect name.

    Effects of the same name share coefficients: two embryos use one viability model, each with
    its own rank and grade columns.
    """

    components: Mapping[str, Mapping[str, Term]]

    @cached_property
    def terms(self) -> list[tuple[str, Term]]:
        """All (effect name, term) pairs; a shared effect occurs once per component."""
        return [pair for effects in self.components.values() for pair in effects.items()]

    @cached_property
    def effects(self) -> dict[str, Term]:
        """The first term of each effect name."""
        effects: dict[str, Term] = {}
        for name, term in self.terms:
            effects.setdefault(name, term)
        return effects

    @cached_property
    def coefficient_indices(self) -> dict[str, Integers]:
        return _allocate_indices({name: term.size for name, term in self.effects.items()})

    @cached_property
    def feature_indices(self) -> dict[tuple[Spline, ...], Integers]:
        return _allocate_indices({(): 1} | {term.curves: term.size for _, term in self.terms})

    @cached_property
    def columns(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(s.column for splines in self.feature_indices for s in splines))

    @cached_property
    def component_indices(self) -> list[tuple[Integers, Integers]]:
        """For each component, the indices of its coefficients and of the matching features."""
        return [
            (
                np.concatenate([self.coefficient_indices[name] for name in effects]),
                np.concatenate([self.feature_indices[term.curves] for term in effects.values()]),
            )
            for effects in self.components.values()
        ]

    @cached_property
    def shape(self) -> tuple[int, int]:
        """The coefficient count and the feature count."""
        coefficient_count = sum(map(len, self.coefficient_indices.values()))
        return coefficient_count, sum(map(len, self.feature_indices.values()))

    def drop_columns(self, columns: Collection[str]) -> Formula:
        """Return a copy without the effects that use any of `columns`."""
        dropped = {n for n, term in self.terms if any(s.column in columns for s in term.curves)}
        return Formula(
            {
                component: {name: term for name, term in effects.items() if name not in dropped}
                for component, effects in self.components.items()
            }
        )

    def build_weight_matrix(self, coefficients: Floats) -> Floats:
        """Return the (components, features) matrix that maps features to log-odds."""
        weights = np.zeros((len(self.components), self.shape[1]))
        for row, (indices, features) in zip(weights, self.component_indices, strict=True):
            np.add.at(row, features, coefficients[indices])
        return weights

    def group_by_missingness(
        self, columns: ColumnArrays, row_count: int
    ) -> Iterator[tuple[Integers, Flags]]:
        """Yield the row indices and the mask of missing features of each missingness pattern."""
        codes = np.zeros(row_count, np.min_scalar_type(2 ** len(self.columns)))
        for bit, name in enumerate(self.columns):
            codes |= np.isnan(columns[name]).astype(codes.dtype) << bit
        order = np.argsort(codes, kind="stable")
        for rows in np.split(order, np.flatnonzero(np.diff(codes[order])) + 1) if row_count else ():
            absent = {c for bit, c in enumerate(self.columns) if int(codes[rows[0]]) >> bit & 1}
            missing = np.zeros(self.shape[1], bool)
            for splines, indices in self.feature_indices.items():
                missing[indices] = any(spline.column in absent for spline in splines)
            yield rows, missing


def _allocate_indices[Key](sizes: Mapping[Key, int]) -> dict[Key, Integers]:
    ends = np.cumsum(list(sizes.values()))
    return {k: np.arange(end - n, end) for (k, n), end in zip(sizes.items(), ends, strict=True)}

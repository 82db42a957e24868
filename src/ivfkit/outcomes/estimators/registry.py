"""The model families, from simplest to most complex; ties resolve to the earlier one."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from ivfkit.domain.columns import name_key
from ivfkit.domain.errors import InputError
from ivfkit.outcomes.encoding import EncodedSample
from ivfkit.outcomes.estimators import binned, geometric, logistic, trees
from ivfkit.outcomes.estimators.predictors import Predictor


@dataclass(frozen=True)
class ModelFamily:
    """A named fitter. A slow one is fitted on a random sample of at most `row_limit` rows."""

    name: str
    title: str
    fitter: Callable[[EncodedSample], Predictor]
    row_limit: int | None = None
    holds_training_data: bool = False
    aliases: tuple[str, ...] = ()

    def fit(self, sample: EncodedSample) -> Predictor:
        return self.fitter(sample.subsample(self.row_limit or len(sample)))


FAMILIES = (
    ModelFamily("logistic", "logistic regression", logistic.fit_linear_spline,
           aliases=("lr", "logit")),
    ModelFamily("naive-bayes", "naive Bayes", binned.fit_naive_bayes, aliases=("nb", "bayes")),
    ModelFamily("tree", "decision tree", trees.fit_tree),
    ModelFamily("genetic-tree", "genetic search with a tree", trees.fit_genetic_tree,
           aliases=("ga-tree", "genetic")),
    ModelFamily("rimarc", "RIMARC with SERA", binned.fit_rimarc, None, True, ("sera",)),
    ModelFamily("knn", "k nearest neighbours", geometric.fit_neighbours, None, True),
    ModelFamily("adaboost", "AdaBoost", trees.fit_adaboost, 10_000),
    ModelFamily("boosting", "gradient boosting", trees.fit_boosting, aliases=("gbm",)),
    ModelFamily("forest", "random forest", trees.fit_forest, aliases=("rf",)),
    ModelFamily("svm", "support vector machine", geometric.fit_svm, 20_000, True),
    ModelFamily("mlp", "multilayer perceptron", geometric.fit_mlp, 30_000, aliases=("ann",)),
)  # fmt: skip


def select_families(names: Sequence[str]) -> tuple[ModelFamily, ...]:
    """Return the families in `names`, simplest first; an empty list or `all` selects all."""
    if not names or {"all", "auto", "compare"} & set(map(name_key, names)):
        return FAMILIES
    requested = [find_family(name) for name in names]
    return tuple(family for family in FAMILIES if family in requested)


def find_family(name: str) -> ModelFamily:
    """Return the family whose name, title or alias is `name`, ignoring case and punctuation."""
    for family in FAMILIES:
        if name_key(name) in map(name_key, (family.name, family.title, *family.aliases)):
            return family
    names = ", ".join(family.name for family in FAMILIES)
    raise InputError(f'There is no method "{name}". Choose from {names}.')

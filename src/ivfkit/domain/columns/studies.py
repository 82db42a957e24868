"""The columns of a table of studies."""

from ivfkit.domain.columns.column import Column, define_count

_MAX_COUNT = 1e9


def _define_confusion_cell(name: str, words: str) -> Column:
    return define_count(
        name, f"{words}, {words}s, {words} ({name}), {words}s ({name}), n {name}", _MAX_COUNT
    )


def _define_proportion(name: str, *synonyms: str) -> Column:
    return Column(name, "number", synonyms, units={"%": 0.01}, low=0, high=1)


def _define_c_precision(name: str, *suffixes: str) -> Column:
    return _define_proportion(name, *(f"{c} {suffix}" for c in _C_NAMES for suffix in suffixes))


def _define_judgement(name: str, *synonyms: str) -> Column:
    levels = {
        level: (mark, level[0], f"{level} risk", f"{level} risk of bias", f"{level} concern")
        for level, mark in (("low", "+"), ("high", "−"), ("unclear", "unclear"))
    }
    return Column(name, "category", synonyms, levels=levels)


def _define_bias_domain(name: str, *synonyms: str) -> Column:
    forms = ("{}", "rob {}", "{} rob", "risk of bias {}", "{} risk of bias", "{} bias")
    return _define_judgement(
        name, *(form.format(word) for word in (name, *synonyms) for form in forms)
    )


_C_NAMES = ("cstat", "c", "c statistic", "c index", "auc", "auroc")
LOWER_LIMIT_NAMES = ("lo", "low", "lower", "lb", "ci low", "ci lower", "lower ci", "95 ci lower")
UPPER_LIMIT_NAMES = ("hi", "high", "upper", "ub", "ci high", "ci upper", "upper ci", "95 ci upper")
STUDY_NAMES = (
    *("study", "study name", "studlab", "author", "authors", "first author", "author year"),
    *("trial", "clinic", "centre", "center", "site", "name", "names", "study id", "id"),
)

GROUP = Column("group", "label", ("subgroup",))
COUNTS = (
    _define_confusion_cell("TP", "true positive"),
    _define_confusion_cell("FP", "false positive"),
    _define_confusion_cell("FN", "false negative"),
    _define_confusion_cell("TN", "true negative"),
)
N = define_count("N", "total, sample size, n total", _MAX_COUNT, low=1)
OBSERVED = define_count("O", "observed, observed events, events, n events", _MAX_COUNT)
EXPECTED = Column(
    "E", "number", ("expected", "expected events", "predicted"), low=0, high=_MAX_COUNT
)
C = _define_proportion("cstat", *_C_NAMES[1:])
C_PRECISION = (
    _define_c_precision("cstat_se", "se", "standard error"),
    _define_c_precision("cstat_lo", *LOWER_LIMIT_NAMES),
    _define_c_precision("cstat_hi", *UPPER_LIMIT_NAMES),
)
DOMAINS = (
    _define_bias_domain("participants", "D1"),
    _define_bias_domain("predictors", "D2"),
    _define_bias_domain("outcome", "outcomes", "D3"),
    _define_bias_domain("analysis", "D4"),
)
OVERALL = _define_bias_domain("overall")
APPLICABILITY = tuple(
    _define_judgement(f"{name}_applicability", f"applicability {name}", f"{name}s applicability")
    for name in ("participants", "predictors", "outcome", "overall")
)
ANY = tuple(c.optional() for c in (*COUNTS, N, OBSERVED, EXPECTED, C, *DOMAINS))

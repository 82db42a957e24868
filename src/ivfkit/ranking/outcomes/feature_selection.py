"""Selection of an embryo table's columns as features, with a reason for each exclusion."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import get_args

import polars as pl

from ivfkit.domain.columns import STANDARD, Column, name_key
from ivfkit.domain.columns.embryo import EMBRYO_COLUMNS
from ivfkit.domain.columns.outcomes import (
    PLOIDY_HEADER,
    POST_CLEAVAGE_HEADER,
    is_embedding_header,
    parse_header_hours,
    split_header_words,
)
from ivfkit.domain.errors import InputError
from ivfkit.io.tables.reader import SourceTable
from ivfkit.outcomes.dataset import ExcludedColumn, Feature
from ivfkit.outcomes.leakage import find_value_leak
from ivfkit.outcomes.tables.columns import (
    POST_OUTCOME_REASON,
    FeatureOptions,
    build_feature,
    raise_if_requested,
    resolve_headers,
    select_candidate_columns,
    split_column_names,
)
from ivfkit.ranking.outcomes.features import (
    BUILT_IN_KINDS,
    GRADE_PARTS,
    UNTESTED,
    FeatureKind,
    get_grading_hours,
    is_unreserved_name,
    to_value_matrix,
)
from ivfkit.ranking.outcomes.targets import OutcomeTarget
from ivfkit.stats.arrays import Flags

MAX_EMBEDDING_SIZE = 1024
MIN_KNOWN_COUNT = 10


@dataclass(frozen=True)
class EmbryoFeatureOptions:
    """`FeatureOptions` split into `included` and `excluded` built-ins and `custom` columns."""

    custom: FeatureOptions
    included: frozenset[str] | None
    excluded: frozenset[str]

    @classmethod
    def from_table(cls, table: SourceTable, options: FeatureOptions) -> EmbryoFeatureOptions:
        built_ins: dict[str, tuple[str, ...]] = {"grade": GRADE_PARTS[:-1]}
        built_ins |= {name_key(n): (n,) for n in (*get_args(FeatureKind), *BUILT_IN_KINDS)}
        for name, column in EMBRYO_COLUMNS.items():
            if name_key(name) in built_ins and (header := table.find(column)):
                built_ins[name_key(header)] = built_ins[name_key(name)]

        def partition_names(names: Sequence[str]) -> tuple[frozenset[str], list[str]]:
            listed = split_column_names(names, table.headers)
            built_in = frozenset(n for name in listed for n in built_ins.get(name_key(name), ()))
            return built_in, [name for name in listed if name_key(name) not in built_ins]

        included, inputs = partition_names(options.inputs)
        excluded, ignore = partition_names(options.ignore)
        custom = replace(options, inputs=sorted(resolve_headers(table, inputs)), ignore=ignore)
        return cls(custom, included if options.inputs else None, excluded)

    def includes(self, name: str, kind: FeatureKind) -> bool:
        is_included = self.included is None or bool({name, kind} & self.included)
        return (is_included or self.is_named(name)) and not {name, kind} & self.excluded

    def is_named(self, name: str) -> bool:
        return name_key(name) in map(name_key, (*self.custom.inputs, *self.custom.allow_leak))


def select_custom_columns(
    table: SourceTable,
    roles: Collection[Column],
    options: EmbryoFeatureOptions,
    target: OutcomeTarget,
    as_of: float | None,
    *,
    strict: bool,
) -> tuple[list[Column], list[ExcludedColumn]]:
    """Return the usable columns outside the registry, and the excluded ones.

    The time at which a custom column was recorded is unknown. If `strict`, it is excluded unless
    its header ends in an hour up to `as_of`, or `options` names it.
    """
    reserved = {header for c in (*EMBRYO_COLUMNS.values(), *roles) if (header := table.find(c))}
    ignored = resolve_headers(table, options.custom.ignore)
    embedding = [h for h in table.headers if is_embedding_header(h) and h not in reserved | ignored]
    if len(embedding) > MAX_EMBEDDING_SIZE:
        raise InputError(f"{table.name} has more than {MAX_EMBEDDING_SIZE:,} embedding columns.")
    unrestricted = replace(options.custom, inputs=())
    candidates, excluded = select_candidate_columns(table, {*reserved, *embedding}, unrestricted)
    if requested := [name for name in options.custom.inputs if name not in embedding]:
        named, _ = select_candidate_columns(
            table, reserved, replace(options.custom, inputs=requested)
        )
        candidates += [column for column in named if column not in candidates]
        excluded = [column for column in excluded if column.column not in requested]
    columns = []
    for column in (*candidates, *(Column(header, header=header) for header in embedding)):
        header = table.header(column.header) if column.header else table.find(column) or ""
        is_requested_embedding = header in embedding and "embedding" in (options.included or ())
        is_allowed = options.is_named(header) or is_requested_embedding
        if reason := _get_exclusion_reason(column, header, target, as_of, strict, is_allowed):
            excluded.append(ExcludedColumn(header, reason))
        else:
            columns.append(column)
    return columns, excluded


def find_hidden_grade_parts(frame: pl.DataFrame, as_of: float | None) -> tuple[str, ...]:
    """Return `GRADE_PARTS` if any grade is later than `as_of`, as an early one leaks the fate."""
    graded = frame.filter(pl.col("grade").is_not_null() | pl.col("day").is_not_null())
    has_late_grade = as_of is not None and graded.filter(get_grading_hours() > as_of).height
    return GRADE_PARTS if has_late_grade else ()


def build_features(
    frame: pl.DataFrame,
    columns: Sequence[Column],
    options: EmbryoFeatureOptions,
    is_known: Flags,
    success: Flags,
    headers: dict[str, str],
) -> tuple[list[Feature], list[FeatureKind], list[ExcludedColumn]]:
    """Return the non-constant, non-leaking features, their kinds and the excluded `columns`."""
    features, kinds, excluded = [], [], []
    for column in columns:
        name, cells, kind = column.name, frame[column.name], _infer_feature_kind(frame, column)
        header = headers.get(name, name)
        is_named = options.is_named(header)
        if not options.includes(header if is_named else name, kind) or not cells.count():
            continue
        cells = cells.fill_null(UNTESTED) if name == "pgt" else cells
        feature = build_feature(column, cells, name in BUILT_IN_KINDS or is_named)
        if cells.count() < MIN_KNOWN_COUNT:
            feature = f"known for fewer than {MIN_KNOWN_COUNT} embryos"
        if isinstance(feature, str):
            excluded += [ExcludedColumn(header, feature)] * (name in headers)
            continue
        is_allowed = name_key(header) in map(name_key, options.custom.allow_leak)
        if name not in BUILT_IN_KINDS and not is_allowed:
            values = to_value_matrix(frame, [feature])[is_known, 0]
            if reason := find_value_leak(feature, values, success[is_known]):
                leak = ExcludedColumn(header, reason, leaks=True)
                excluded.append(raise_if_requested(is_named, leak))
                continue
        features.append(feature)
        kinds.append(kind)
    return features, kinds, excluded


def get_built_in_columns(censored: Collection[str]) -> list[Column]:
    """Return a column definition for each built-in feature that is not in `censored`."""
    stored = {n: c for n, c in EMBRYO_COLUMNS.items() if c.kind != "text"}
    return [stored.get(name, Column(name)) for name in BUILT_IN_KINDS if name not in censored]


def _infer_feature_kind(frame: pl.DataFrame, column: Column) -> FeatureKind:
    name = column.name
    if name in BUILT_IN_KINDS:
        return BUILT_IN_KINDS[name]
    if is_embedding_header(name):
        return "embedding"
    if name in STANDARD:
        return "clinical"
    counts = frame.group_by("patient", "cycle").agg(pl.col(name).n_unique().alias("\0"))["\0"]
    varies = (counts > 1).any()
    return "other" if varies or frame["patient"].is_unique().all() else "clinical"


def _get_exclusion_reason(
    column: Column,
    header: str,
    target: OutcomeTarget,
    as_of: float | None,
    strict: bool,
    is_allowed: bool,
) -> str | None:
    if not is_unreserved_name(column.name):
        return "its name is in use for something else"
    hour, words = parse_header_hours(header), split_header_words(header)
    if as_of is not None and hour is not None and not is_embedding_header(header):
        return f"not known until {hour:g} h" if hour > as_of else None
    if is_allowed or column.name in STANDARD:
        return None
    if strict:
        return f"nothing says that it is known by {as_of:g} h; if it is, name it in --allow-leak"
    if target.is_development and POST_CLEAVAGE_HEADER.search(words):
        return POST_OUTCOME_REASON
    is_ploidy_result = target is OutcomeTarget.EUPLOID and PLOIDY_HEADER.search(words)
    return POST_OUTCOME_REASON if is_ploidy_result else None

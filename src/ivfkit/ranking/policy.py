"""Parsing and validation of ranking policies, the TOML files that docs/ranking.md describes."""

import math
import re
from collections.abc import Iterator
from functools import cache
from itertools import pairwise
from os import PathLike
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec

from ivfkit.domain.columns import STANDARD, Column, Kind, name_key
from ivfkit.domain.columns.embryo import EMBRYO_COLUMNS
from ivfkit.domain.errors import InputError
from ivfkit.domain.grade import LETTERS
from ivfkit.io.files import parse_toml, read_settings_text
from ivfkit.ranking.derived_columns import DERIVED_COLUMNS
from ivfkit.ranking.inputs.proposals import SCORE_COLUMNS

BUILT_IN_POLICIES = ("blastocyst", "cleavage", "meseguer")
BLANK = "blank"
COMPARISON = re.compile(r"(<=?|>=?) ?(-?\d+(?:\.\d+)?)")

Value = str | bool | float
Condition = str | tuple[Value, ...]
"""A list of values, or a comparison such as `>= 3`."""

_POLICY_DIRECTORY = Path(__file__).parent / "policies"
_BUILT_IN_COLUMNS = {
    **STANDARD,
    **EMBRYO_COLUMNS,
    "fate": Column(
        "fate",
        "category",
        levels=dict.fromkeys(("available", "used", "discarded", "non_viable"), ()),
    ),
    **{name: Column(name) for name in (*DERIVED_COLUMNS, "expansion", "icm", "te")},
    "stage": Column(
        "stage", "category", levels=dict.fromkeys(("cleavage", "morula", "blastocyst"), ())
    ),
    "graded_by": Column(
        "graded_by", "category", levels=dict.fromkeys(("person", "starter", "trained"), ())
    ),
}
_NAME_BY_KEY = {name_key(name): name for name in _BUILT_IN_COLUMNS}
RESERVED_COLUMNS = (
    *("row", "described", "cells_in_grade", "cohort", "skipped", "fate_detail", "media_notes"),
    *(*SCORE_COLUMNS, "table_index", "media_index", "unassessed", "alerts", "position"),
    *("position_margin", "graded_hours"),
)
"""Internal columns of the embryo frame, which a policy may not name."""


class _StrictStruct(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    pass


class PolicyStep(_StrictStruct, frozen=True):
    """One comparison, applied to the embryos that tie on all earlier steps."""

    column: str = ""
    order: tuple[Value | tuple[Value, ...], ...] = ()
    prefer: Literal["higher", "lower"] | None = None
    cuts: tuple[float, ...] = ()
    within: tuple[float, float] | None = None
    none_of: tuple[str, ...] = ()
    because: str = ""
    only_if: dict[str, Condition] = {}
    entered_only: bool = False
    middle: bool = False
    blank: Literal["skip", "last"] = "skip"
    unless_scored: bool | Literal["on_one_day"] = False

    @property
    def columns(self) -> tuple[str, ...]:
        return self.none_of or (self.column,)

    @property
    def groups(self) -> list[tuple[Value, ...]]:
        return [item if isinstance(item, tuple) else (item,) for item in self.order]

    @property
    def class_count(self) -> int | None:
        """The number of classes; `None` if the step compares raw numbers."""
        if self.prefer:
            return len(self.cuts) + 1 if self.cuts else None
        return len(self.order) or 2


class PolicyNote(_StrictStruct, frozen=True):
    column: str
    values: Condition
    text: str


class Policy(_StrictStruct, frozen=True):
    name: str
    step: Annotated[tuple[PolicyStep, ...], msgspec.Meta(min_length=1, max_length=50)]
    description: str = ""
    needs: tuple[str, ...] = ()
    expects: tuple[str, ...] = ()
    ineligible: dict[str, Condition] = {}
    first: Annotated[tuple[PolicyStep, ...], msgspec.Meta(max_length=50)] = ()
    note: tuple[PolicyNote, ...] = ()
    classes: dict[str, tuple[int, ...]] = {}
    format: Literal[1] = 1

    @property
    def steps(self) -> tuple[PolicyStep, ...]:
        return self.first + self.step

    @property
    def own_grades(self) -> list[str]:
        orders = (step.groups for step in self.steps if step.column == "grade")
        return [to_text(value) for groups in orders for group in groups for value in group]

    def iterate_conditions(self) -> Iterator[tuple[str, Condition]]:
        yield from self.ineligible.items()
        yield from ((note.column, note.values) for note in self.note)
        for step in self.steps:
            yield from step.only_if.items()
            if step.order:
                yield step.column, tuple(value for group in step.groups for value in group)

    def get_table_columns(self) -> list[Column]:
        """Return the columns that this policy needs beyond those of the registry's embryo table."""
        kinds: dict[str, Kind] = dict.fromkeys((*self.needs, *self.expects), "category")
        for name, condition in self.iterate_conditions():
            is_flag = any(isinstance(value, bool) for value in condition)
            kinds[name] = (
                "number" if isinstance(condition, str) else "flag" if is_flag else "category"
            )
        for step in self.steps:
            if not step.order:
                kinds |= dict.fromkeys(step.columns, "flag" if step.none_of else "number")
        return [
            STANDARD.get(name) or Column(name, kind, header=name)
            for name, kind in kinds.items()
            if name not in EMBRYO_COLUMNS and name not in DERIVED_COLUMNS
        ]


def load_policy(source: str | PathLike[str] | Policy | None = None) -> Policy:
    """Return the policy `source`: a TOML path, or one of `BUILT_IN_POLICIES`."""
    if isinstance(source, Policy):
        return source
    if source is None or str(source).casefold() in BUILT_IN_POLICIES:
        return _load_built_in_policy(str(source or BUILT_IN_POLICIES[0]).casefold())
    path = Path(source)
    if not path.is_file():
        raise InputError(
            f"There is no policy {path}. Give a TOML file, or {', '.join(BUILT_IN_POLICIES)}."
        )
    return parse_policy(read_settings_text(path, "policy"), path.stem)


def parse_policy(text: str, name: str) -> Policy:
    """Return the policy in the TOML `text`, with each default safeguard that it does not set."""
    safeguards = parse_toml((_POLICY_DIRECTORY / "safeguards.toml").read_text("utf-8"))
    try:
        settings = _normalize_column_names(parse_toml(text))
        policy = msgspec.convert({"name": name, **safeguards, **settings}, Policy)
        ineligible = (
            msgspec.convert(safeguards["ineligible"], dict[str, Condition]) | policy.ineligible
        )
        needs = policy.needs or tuple(name for step in policy.step for name in step.columns)
        policy = msgspec.structs.replace(policy, ineligible=ineligible, needs=needs)
        _validate_policy(policy)
    except (ValueError, msgspec.ValidationError, RecursionError) as error:
        raise InputError(f"The policy {name} cannot be used: {error}.") from error
    return policy


def to_number(name: str, value: Value) -> float:
    """Return `value` as a number of the column `name`; for `icm` and `te` it may be a letter."""
    if name in ("icm", "te") and str(value).upper() in LETTERS:
        return LETTERS.index(str(value).upper())
    return float(value)


def to_text(value: Value) -> str:
    """Return `value` as lower-case text, with 1.0 as `1`."""
    return f"{value:g}" if isinstance(value, float) else str(value).lower()


@cache
def _load_built_in_policy(name: str) -> Policy:
    return parse_policy((_POLICY_DIRECTORY / f"{name}.toml").read_text("utf-8"), name)


def _normalize_column_names(node: Any, key: str = "") -> Any:
    """Return the TOML `node` under `key` with built-in column names in canonical form (`icm`)."""
    if isinstance(node, list):
        return [_normalize_column_names(item, key) for item in node]
    if isinstance(node, dict) and key in ("ineligible", "only_if"):
        return {
            _normalize_column_names(name, "column"): condition for name, condition in node.items()
        }
    if isinstance(node, dict):
        return {name: _normalize_column_names(value, name) for name, value in node.items()}
    is_column_name = isinstance(node, str) and key in ("column", "none_of", "needs", "expects")
    return _NAME_BY_KEY.get(name_key(node), node) if is_column_name else node


def _validate_policy(policy: Policy) -> None:
    for number, step in (*enumerate(policy.first, 1), *enumerate(policy.step, 1)):
        if problem := _find_step_error(step):
            raise ValueError(f"step {number} {problem}")
    for name, condition in policy.iterate_conditions():
        _validate_condition(name, condition)
    for column in policy.get_table_columns():
        if column.name in RESERVED_COLUMNS or not re.fullmatch(r"[^\0^*][^\0]*", column.name):
            raise ValueError(f'a column cannot be called "{column.name}". Rename it')
    counts = [step.class_count or 0 for step in policy.step]
    for label, classes in policy.classes.items():
        if len(classes) != len(counts) or any(
            not 0 <= p <= n for p, n in zip(classes, counts, strict=True)
        ):
            raise ValueError(f"class {label} must give each step's class from 1, or 0 for any")


def _find_step_error(step: PolicyStep) -> str | None:
    if sum(map(bool, (step.order, step.prefer, step.within, step.none_of))) != 1:
        return "must have exactly one of order, prefer, within and none_of"
    if bool(step.column) == bool(step.none_of):
        return "must name its column, or list its columns under none_of"
    if step.cuts and not step.prefer:
        return "has cuts, which need prefer"
    for numbers in (step.cuts, step.within or ()):
        if not all(map(math.isfinite, numbers)) or any(a >= b for a, b in pairwise(numbers)):
            return "must give its thresholds in rising order"
    values = [str(value).casefold() for group in step.groups for value in group]
    if len(set(values)) < len(values):
        return "lists a value twice"
    kinds = {_BUILT_IN_COLUMNS[name].kind for name in step.columns if name in _BUILT_IN_COLUMNS}
    if step.none_of and kinds - {"flag"}:
        return "lists a column under none_of that is not yes or no"
    if not step.order and kinds - {"number", "count", "flag"}:
        return f"needs an order, as {step.column} is not a number"
    return None


def _validate_condition(name: str, condition: Condition) -> None:
    column = _BUILT_IN_COLUMNS.get(name)
    is_numeric = column is not None and column.kind in ("number", "count", "flag")
    if isinstance(condition, str):
        if not COMPARISON.fullmatch(condition) or (column and not is_numeric):
            raise ValueError(f'{name} needs a list such as ["{condition}"], or for a number ">= 3"')
        return
    for value in (value for value in condition if value != BLANK):
        if column and column.kind == "category" and str(value).lower() not in column.levels:
            raise ValueError(f'"{value}" is not a value of {name} ({", ".join(column.levels)})')
        if is_numeric or any(isinstance(other, bool) for other in condition):
            try:
                to_number(name, value)
            except ValueError:
                raise ValueError(
                    f'{name} takes numbers, or true and false, not "{value}"'
                ) from None

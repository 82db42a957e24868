"""Exclusion of ineligible embryos, and the flags that a person should read before a transfer."""

import numpy as np
import polars as pl

from ivfkit.domain.grade import LETTERS
from ivfkit.ranking.derived_columns import is_proposed
from ivfkit.ranking.policy import Policy
from ivfkit.ranking.sort_keys import any_in_cohort, evaluate_condition
from ivfkit.stats.arrays import Flags

_VALUE_LABELS = {"used": "already used", "non_viable": "not viable", "no_result": "no PGT result"}
_COLUMN_LABELS = {
    "icm": "ICM",
    "te": "TE",
    "pn": "pronuclei",
    "pgt": "PGT",
    "pgt_m": "PGT-M",
    "pgt_sr": "PGT-SR",
    "mosaic_level": "mosaic level",
    "mosaic_percent": "mosaic percentage",
    "development": "grade",
    "scale": "grade",
    "quality": "ICM and TE",
    "cells_off": "cells",
    "cleavage_grade": "cleavage grade",
    "multinucleated": "multinucleation",
    "uneven": "evenness",
    **{f"{nth}_division": f"{nth} division" for nth in ("first", "second")},
    **{f"{nth}_division_cells": f"cells after the {nth} division" for nth in ("first", "second")},
    **{name: f"{name} cleavage" for name in ("direct", "reverse", "chaotic")},
}
_FINDING_PREFIX = "Automatic finding to check: "


def get_column_label(name: str) -> str:
    """Return the clinic's term for the column `name`."""
    return _COLUMN_LABELS.get(name, name)


def format_values(frame: pl.DataFrame, name: str) -> pl.Series:
    """Return the column `name` as display text: `3PN`, `TE D`, `low mosaic`, `score 7.5`."""
    values = frame[name]
    if name == "fate":
        detail = pl.when(values == "non_viable").then("fate_detail")
        return frame.select(pl.coalesce(detail, pl.col(name).replace(_VALUE_LABELS))).to_series()
    if name == "pgt":
        parts = ("mosaic_level", pl.col(name).replace(_VALUE_LABELS))
        text = pl.concat_str(parts, separator=" ", ignore_nulls=True)
        report = pl.col("karyotype")
        is_repeated = report.str.to_lowercase().str.contains(text, literal=True)
        text = pl.coalesce(pl.when(is_repeated).then(report), text + " (" + report + ")", text)
        return frame.select(pl.when(values.is_not_null()).then(text)).to_series()
    if name in ("icm", "te"):
        values = values.replace_strict(range(len(LETTERS)), LETTERS, default=None)
    elif name in ("pgt_m", "pgt_sr"):
        values = values.replace("no_result", "no result")
    elif values.dtype.is_numeric():
        if name == "pn":
            values = values + 0.1 * frame["micropronucleus"].fill_null(0)
        values = values.round(2).cast(pl.String).str.strip_suffix(".0")
    return values + "PN" if name == "pn" else f"{get_column_label(name)} " + values


def compute_exclusions(frame: pl.DataFrame, policy: Policy) -> pl.Series:
    """Return the entered values that make each embryo ineligible, as text, or null."""
    causes = [pl.lit(pl.Series([None] * frame.height, dtype=pl.String))]
    for name, condition in policy.ineligible.items():
        if (
            matches := evaluate_condition(frame, name, condition) & ~is_proposed(frame, name)
        ).any():
            causes.append(_mask_text(matches, _describe_values(frame, name)))
    return _join_texts(causes, ", ")


def compute_flags(frame: pl.DataFrame, policy: Policy) -> pl.Series:
    """Return each embryo's list of flags. A blank is flagged only if a sibling has the value."""
    flags = [pl.lit(_FINDING_PREFIX + frame["alerts"] + "."), pl.lit(frame["media_notes"])]
    for name, condition in policy.ineligible.items():
        if (matches := evaluate_condition(frame, name, condition) & is_proposed(frame, name)).any():
            text = _FINDING_PREFIX + _describe_values(frame, name)
            flags.append(_mask_text(matches, text + ", which would make it ineligible."))
    for note in policy.note:
        is_known, proposed = frame[note.column].is_not_null(), is_proposed(frame, note.column)
        matches = evaluate_condition(frame, note.column, note.values)
        is_recorded = any_in_cohort(is_known.to_numpy() & ~proposed, frame["cohort"])
        flags.append(_mask_text(matches & is_recorded & ~proposed, note.text))
        if (matches & proposed).any():
            text = _FINDING_PREFIX + _describe_values(frame, note.column) + "."
            flags.append(_mask_text(matches & proposed, text))
    return _join_texts(flags, "\0").str.split("\0")


def is_assessable(frame: pl.DataFrame, policy: Policy) -> Flags:
    """Return whether each embryo has a value in any of the columns `policy.needs`."""
    names = (*policy.needs, *["grade"] * bool(policy.own_grades))
    return np.asarray(np.any([frame[name].is_not_null().to_numpy() for name in names], axis=0))


def _describe_values(frame: pl.DataFrame, name: str) -> pl.Series:
    return format_values(frame, name).fill_null(f"no {get_column_label(name)}")


def _mask_text(mask: Flags, text: pl.Series | str) -> pl.Expr:
    return pl.when(pl.Series(mask)).then(pl.lit(text))


def _join_texts(parts: list[pl.Expr], separator: str) -> pl.Series:
    text = pl.concat_str(parts, separator=separator, ignore_nulls=True)
    return pl.select(text.replace("", None)).to_series()

"""Raters' agreement in words and tables."""

from collections.abc import Iterator

import polars as pl

from ivfkit.evidence.agreement.analysis import Agreement, PairAgreement
from ivfkit.reports.document import Block, Caution, Document, Heading, Paragraph, Table
from ivfkit.reports.statistics import (
    StatisticRow,
    build_bad_cell_blocks,
    build_statistics_frame,
    format_estimate,
)

_MOST_PAIRS = 100
_BANDS = (
    "Intervals are 95%. Bands: none at 0 or below, very poor under 0.2, poor from 0.2, moderate "
    "from 0.4, good from 0.6, excellent from 0.8, absolute at 1."
)


def build_agreement_document(result: Agreement) -> Document:
    return Document("Agreement between raters", build_agreement_blocks(result))


def build_agreement_blocks(result: Agreement) -> list[Block]:
    """The whole report without its title, for use in another, such as a training report."""
    return [
        *_overall(result),
        *_against_mode(result),
        *_repeats(result),
        *_pairs(result),
        *build_bad_cell_blocks(result.bad_cells),
        Paragraph(_BANDS),
    ]


def _percent(share: float | None) -> str:
    return "" if share is None else f"{share:.0%}"


def _overall(result: Agreement) -> Iterator[Block]:
    if result.subjects:
        verdict = (
            f"{format_estimate(result.fleiss)}: {result.band}" if result.fleiss else "is undefined"
        )
        yield Paragraph(
            f"Fleiss' kappa {verdict}. {len(result.raters)} raters, {result.subjects:,} subjects. "
            f"Two ratings of a subject are the same {_percent(result.observed)} of the time."
        )
    order = "in order" if result.ordered else "in no order (list their levels in order for weights)"
    yield Paragraph(f"Raters: {', '.join(result.raters)}.")
    yield Paragraph(f"Categories, {order}: {', '.join(result.levels)}.")
    yield from map(Caution, result.notes)
    if result.categories:
        yield Heading("By category")
        yield Table(
            ("Category", "Ratings", "Fleiss' kappa", "Band"),
            [
                (c.category, f"{c.ratings:,}", format_estimate(c.kappa), c.band)
                for c in result.categories
            ],
        )


def _pair_columns(result: Agreement) -> tuple[str, ...]:
    weighted = ("Linear weights", "Quadratic weights") if result.ordered else ()
    return ("Subjects", "Same", "Cohen's kappa", "Band", *weighted)


def _pair_cells(pair: PairAgreement, result: Agreement) -> tuple[str, ...]:
    weighted = (
        (format_estimate(pair.linear), format_estimate(pair.quadratic)) if result.ordered else ()
    )
    return (
        f"{pair.subjects:,}",
        _percent(pair.observed),
        format_estimate(pair.kappa),
        pair.band,
        *weighted,
    )


def _against_mode(result: Agreement) -> Iterator[Block]:
    if not result.against_mode:
        return
    yield Heading("Against the mode of the other raters")
    yield Table(
        ("Rater", "Tied", *_pair_columns(result)),
        [
            (
                one.name + " (model)" * one.is_model,
                f"{one.tied:,}",
                *_pair_cells(one.agreement, result),
            )
            for one in result.against_mode
        ],
        "Subjects on which the others are tied are left out. These are the hard ones, so the "
        "kappas here run higher than those between two raters.",
    )
    if models := [one for one in result.against_mode if one.is_model]:
        yield Table(
            ("Model", "Category", "Subjects with this mode", "Cohen's kappa", "Band"),
            [
                (one.name, c.category, f"{c.ratings:,}", format_estimate(c.kappa), c.band)
                for one in models
                for c in one.categories
            ],
            "A model's figures hold only for subjects that it was not trained on.",
        )


def _repeats(result: Agreement) -> Iterator[Block]:
    if result.repeats:
        yield Heading("Repeat readings")
        yield Table(
            ("Rater", "Readings", "Subjects", "Same", "Kappa", "Band"),
            [
                (
                    r.rater,
                    str(r.readings),
                    f"{r.subjects:,}",
                    _percent(r.observed),
                    format_estimate(r.kappa),
                    r.band,
                )
                for r in result.repeats
            ],
            "Cohen's kappa for two readings, Fleiss' for more. Other tables use the first reading.",
        )


def _pairs(result: Agreement) -> Iterator[Block]:
    pairs = [pair for pair in result.pairs if pair.subjects]
    if not pairs:
        return
    yield Heading("Pairs of raters")
    if len(pairs) > _MOST_PAIRS:
        yield Paragraph(f"The {len(pairs):,} pairs are in the CSV, XLSX and JSON forms.")
        return
    rows = [(f"{pair.first} and {pair.second}", *_pair_cells(pair, result)) for pair in pairs]
    yield Table(("Raters", *_pair_columns(result)), rows)


def build_agreement_frame(result: Agreement) -> pl.DataFrame:
    """Every figure as a row, for a spreadsheet."""
    return build_statistics_frame(_rows(result))


def _rows(result: Agreement) -> Iterator[StatisticRow]:
    yield StatisticRow("fleiss", "all raters", result.fleiss, result.subjects, result.p)
    yield StatisticRow("observed_agreement", "all raters", result.observed, result.subjects)
    for category in result.categories:
        yield StatisticRow(
            "fleiss", f"category {category.category}", category.kappa, result.subjects
        )
    for pair in (*(one.agreement for one in result.against_mode), *result.pairs):
        names = f"{pair.first} and {pair.second}"
        yield StatisticRow("cohen", names, pair.kappa, pair.subjects)
        if result.ordered:
            yield StatisticRow("cohen_linear", names, pair.linear, pair.subjects)
            yield StatisticRow("cohen_quadratic", names, pair.quadratic, pair.subjects)
    for one in result.against_mode:
        for category in one.categories:
            names = f"{one.name} and mode, category {category.category}"
            yield StatisticRow("cohen", names, category.kappa, one.agreement.subjects)
    for repeat in result.repeats:
        yield StatisticRow("repeat_kappa", repeat.rater, repeat.kappa, repeat.subjects)
    for note in result.notes:
        yield StatisticRow("note", note, None)

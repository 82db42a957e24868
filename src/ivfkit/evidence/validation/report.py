"""The document and data frame of a `Validation`."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import TYPE_CHECKING

from ivfkit.evidence.validation.results import Subgroup, Validation
from ivfkit.reports.document import Block, Caution, Document, Figure, Heading, Paragraph, Table
from ivfkit.reports.statistics import (
    StatisticRow,
    build_bad_cell_blocks,
    build_statistics_frame,
    format_estimate,
    format_p_value,
)

if TYPE_CHECKING:
    import polars as pl

_METRIC_LABELS = {
    "sensitivity": "Sensitivity",
    "specificity": "Specificity",
    "ppv": "Positive predictive value",
    "npv": "Negative predictive value",
    "accuracy": "Accuracy",
    "f_measure": "F-measure",
    "dor": "Diagnostic odds ratio",
}
_THRESHOLD_NOTES = {
    "given": "",
    "default": " That is the default; you can set another threshold.",
    "youden": " That cut has the best sensitivity plus specificity in these same rows, so the "
    "figures are too good; set a threshold that was chosen beforehand.",
}
_ESTIMATE_HEADER = "Estimate (95% interval)"


def build_validation_document(result: Validation) -> Document:
    return Document(
        f"Validation of {result.score} against {result.outcome}", build_validation_blocks(result)
    )


def build_validation_blocks(result: Validation) -> list[Block]:
    """Return the report's blocks without a title, for embedding in a training report."""
    patient_text = f" of {result.patients:,} patients" if result.patients else ""
    flow = result.flow
    steps = [
        ("Read", f"{flow.read:,}"),
        *((f"Left out: {step.reason}", f"{step.rows:,}") for step in flow.exclusions),
        ("Analysed", f"{flow.analysed:,}"),
    ]
    return [
        Paragraph(
            f"AUC {result.auc:.3f} in {result.rows:,} rows{patient_text}, of which "
            f"{result.events:,} ({result.events / result.rows:.1%}) had the outcome."
        ),
        *map(Caution, result.notes),
        Table(("Rows", "Count"), steps),
        *_build_discrimination_section(result),
        *_build_calibration_section(result),
        *_build_threshold_section(result),
        *_build_subgroup_section("Within age bands", result.age_bands, result),
        *_build_subgroup_section("Subgroups", result.subgroups, result),
        *build_bad_cell_blocks(result.bad_cells),
    ]


def _render_figure(name: str, result: Validation) -> str:
    from ivfkit.evidence.validation.figures import render_figure

    return render_figure(name, result)


def _build_discrimination_section(result: Validation) -> Iterator[Block]:
    yield Heading("Discrimination")
    yield Paragraph(
        "The AUC is the chance that a row with the outcome has a "
        f"{'lower' if result.lower_is_better else 'higher'} score than one without; 0.5 is a coin "
        f"toss. Interval: {result.auc_method}."
    )
    rows = [
        (
            "AUC",
            format_estimate(result.auc),
            f"all {result.events * (result.rows - result.events):,}",
        )
    ]
    for label, unit, concordance in (
        ("AUC within age bands", "bands", result.age_stratified),
        ("Concordance within cohorts", "cohorts", result.within_cohort),
    ):
        if concordance:
            pairs = f"{concordance.pairs:,} in {concordance.groups:,} {unit}"
            rows.append((label, format_estimate(concordance.concordance), pairs))
    if result.patients and not result.within_cohort:
        rows.append(("Concordance within cohorts", "undefined", "no cohort has both outcomes"))
    yield Table(("Measure", _ESTIMATE_HEADER, "Pairs"), rows)
    if comparisons := [
        comparison for comparison in (result.age_alone, *result.comparisons) if comparison
    ]:
        yield Table(
            ("Compared with", "Rows", "Its AUC", "The score's AUC", "Difference", "p"),
            [
                (
                    comparison.name + (" (lower is better)" if comparison.lower_is_better else ""),
                    f"{comparison.rows:,}",
                    *map(
                        format_estimate,
                        (comparison.auc, comparison.score_auc, comparison.difference),
                    ),
                    format_p_value(comparison.p),
                )
                for comparison in comparisons
            ],
            "Paired, on the rows that have both. A difference above 0 favours the score.",
        )
    yield Figure(
        "roc",
        "ROC curves, with each AUC and its 95% interval.",
        partial(_render_figure, "roc", result),
    )


def _build_calibration_section(result: Validation) -> Iterator[Block]:
    yield Heading("Calibration")
    fit, curve = result.calibration, result.decision_curve
    if fit is None or curve is None:
        yield Paragraph(
            f"{result.score} is not taken as a probability, so it has no calibration or decision "
            "curve. If it is one in per cent, set the scale to percent."
        )
        return
    yield Paragraph(
        f"Taken as the outcome's probability, {result.score} expects {fit.expected:,.1f} events, "
        f"and there were {fit.events:,}."
    )
    scaled = "undefined" if fit.scaled_brier is None else f"{fit.scaled_brier:.3f}"
    yield Table(
        ("Measure", _ESTIMATE_HEADER, "Reading"),
        [
            (
                "Slope",
                format_estimate(fit.slope),
                "1 is ideal; below 1, predictions are too extreme",
            ),
            (
                "Intercept",
                format_estimate(fit.intercept),
                "0 is ideal; below 0, predictions are too high",
            ),
            ("Observed : expected", format_estimate(fit.observed_expected), "1 is ideal"),
            ("Brier score", format_estimate(fit.brier), "mean squared error; lower is better"),
            ("Scaled Brier score", scaled, "0 is no better than the average for everyone"),
        ],
    )
    caption = "Observed against predicted, in tenths of the rows" + (
        " and as a smooth curve" if result.calibration_curve else ""
    )
    yield Figure(
        "calibration",
        caption + ", with 95% intervals.",
        partial(_render_figure, "calibration", result),
    )
    yield Heading("Net benefit")
    yield Table(
        ("Act if the chance is at least", "By the score", "Acting on all"),
        [
            (f"{threshold:.0%}", f"{100 * by_score:.1f}", f"{100 * on_all:.1f}")
            for threshold, by_score, on_all in list(
                zip(curve.threshold, curve.score, curve.act_on_all, strict=True)
            )[9:60:10]
        ],
        "Net true positives in 100 rows. Acting on none gives 0.",
    )
    yield Figure(
        "decision-curve",
        "Decision curve. The score helps at thresholds where its line is above both others.",
        partial(_render_figure, "decision", result),
    )


def _build_threshold_section(result: Validation) -> Iterator[Block]:
    yield Heading("At a threshold")
    metrics = result.classification
    if metrics is None:
        yield Paragraph("No threshold does better than chance. Set one to see its figures.")
        return
    yield Paragraph(
        f"A score of {metrics.threshold:.6g} or {'less' if result.lower_is_better else 'more'} is "
        f"called positive.{_THRESHOLD_NOTES[result.threshold_source]} "
        f"True positives {metrics.tp:,}, false positives {metrics.fp:,}, "
        f"false negatives {metrics.fn:,}, true negatives {metrics.tn:,}."
    )
    rows = [
        (label, format_estimate(getattr(metrics, key))) for key, label in _METRIC_LABELS.items()
    ]
    yield Table(("Measure", _ESTIMATE_HEADER), rows)


def _build_subgroup_section(
    title: str, groups: Sequence[Subgroup], result: Validation
) -> Iterator[Block]:
    if not groups:
        return
    columns = {
        "Group": [f"{g.column}: {'(blank)' if g.value is None else g.value}" for g in groups],
        "Rows": [f"{g.rows:,}" for g in groups],
        "Events": [f"{g.events:,}" for g in groups],
        "AUC": [format_estimate(g.auc) for g in groups],
    }
    if result.is_probability:
        columns["Observed : expected"] = [format_estimate(g.observed_expected) for g in groups]
    caption = ""
    if any(g.p is not None for g in groups):
        columns["p"] = [format_p_value(g.p) for g in groups]
        caption = (
            "p compares a group's AUC with that of the rest, with no allowance for many tests."
        )
    yield Heading(title)
    yield Table(list(columns), list(zip(*columns.values(), strict=True)), caption)


def build_validation_frame(result: Validation) -> pl.DataFrame:
    """Return one row for each statistic of `result`."""
    return build_statistics_frame(_iter_statistics(result))


def _iter_statistics(result: Validation) -> Iterator[StatisticRow]:
    yield StatisticRow("auc", result.score, result.auc, result.rows)
    yield StatisticRow("events", result.outcome, result.events, result.rows)
    for comparison in filter(None, (result.age_alone, *result.comparisons)):
        yield StatisticRow("auc", comparison.name, comparison.auc, comparison.rows)
        yield StatisticRow(
            "auc_difference", comparison.name, comparison.difference, comparison.rows, comparison.p
        )
    for key in ("age_stratified", "within_cohort"):
        if concordance := getattr(result, key):
            yield StatisticRow(
                f"{key}_auc", "n is pairs", concordance.concordance, concordance.pairs
            )
    if fit := result.calibration:
        for key in ("slope", "intercept"):
            yield StatisticRow(
                f"calibration_{key}", result.score, getattr(fit, key), result.rows - fit.certain
            )
        for key in ("observed_expected", "brier", "scaled_brier"):
            yield StatisticRow(key, result.score, getattr(fit, key), result.rows)
        for decile in fit.groups:
            yield StatisticRow(
                "observed", f"predicted {decile.predicted:.4f}", decile.observed, decile.rows
            )
    if metrics := result.classification:
        threshold_label = f"threshold {metrics.threshold:.6g} ({result.threshold_source})"
        for key in ("tp", "fp", "fn", "tn", *_METRIC_LABELS):
            yield StatisticRow(key, threshold_label, getattr(metrics, key))
    for group in (*result.age_bands, *result.subgroups):
        name = f"{group.column}: {group.value or '(blank)'}"
        yield StatisticRow("auc", name, group.auc, group.rows, group.p)
        if result.is_probability:
            yield StatisticRow("observed_expected", name, group.observed_expected, group.rows)
    yield StatisticRow("rows_read", "", result.flow.read)
    for step in result.flow.exclusions:
        yield StatisticRow("rows_left_out", step.reason, step.rows)
    for note in result.notes:
        yield StatisticRow("note", note, None)

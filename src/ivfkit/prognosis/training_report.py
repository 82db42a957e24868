"""The report of `train counsel`, `train transfer` and `recalibrate`."""

from collections.abc import Iterator

import polars as pl

from ivfkit.prognosis.evaluation import SubmodelPerformance, TransferCalibration
from ivfkit.prognosis.training import PrognosisTrainingSummary
from ivfkit.reports.document import Block, Caution, Document, Heading, Paragraph, Table
from ivfkit.reports.statistics import StatisticRow, build_statistics_frame, format_estimate


def build_training_document(summary: PrognosisTrainingSummary) -> Document:
    action = "recalibrated" if summary.adjustments else "fitted"
    return Document(f"The {summary.task} model, {action}", list(_build_blocks(summary)))


def _build_blocks(summary: PrognosisTrainingSummary) -> Iterator[Block]:
    yield Paragraph(f"{summary.cycles:,} cycles with {summary.births:,} live births.")
    yield Table(
        ("Part", "Population"), [(_format_name(n), text) for n, text in summary.populations.items()]
    )
    if summary.exclusions:
        yield Table(("Left out", "Rows"), [(k, f"{n:,}") for k, n in summary.exclusions.items()])
    if summary.blank_inputs:
        blank = ", ".join(f"{name} {count:,}" for name, count in summary.blank_inputs.items())
        yield Caution(f"Blank inputs, which took their expected value given the rest: {blank}.")
    yield from map(Caution, summary.notes)
    yield Heading("On cycles that it was not fitted on")
    before = [change.before for change in summary.adjustments if change.before]
    results = sorted(
        [*before, *summary.held_out], key=lambda r: [*summary.populations].index(r.part)
    )
    headers = ("Part", "Test", "Cycles", "AUC", "Age alone", "O:E", "Calibration slope")
    yield Table(headers, [_format_row(result) for result in results])
    yield Paragraph("An O:E and a slope of 1 are ideal. The saved model then used every cycle.")
    for result in summary.held_out:
        if result.transfer:
            yield from _build_transfer_blocks(result.part, result.transfer)
    if summary.adjustments:
        yield Heading("What was changed")
        changes = [
            (_format_name(change.part), name, f"{value:z.2f}")
            for change in summary.adjustments
            for name, value in change.changes.items()
        ]
        yield Table(("Part", "Change", "Value"), changes, "Levels are shifts in log-odds")


def _format_name(name: str) -> str:
    return name.replace("_", " ")


def _format_row(result: SubmodelPerformance) -> tuple[str, ...]:
    return (
        *(
            _format_name(result.part),
            result.method,
            f"{result.cycles:,}",
            format_estimate(result.auc),
        ),
        f"{result.age_alone_auc.estimate:.3f}",
        *(format_estimate(result.observed_expected), format_estimate(result.calibration_slope)),
    )


def _build_transfer_blocks(name: str, calibration: TransferCalibration) -> Iterator[Block]:
    yield Heading(f"One embryo and two: {_format_name(name)}")
    ratios = [
        ("One embryo", format_estimate(calibration.one)),
        ("Two embryos, for patients like those given two", format_estimate(calibration.two)),
        (
            "Two embryos, for patients like those given one (as advised)",
            format_estimate(calibration.two_as_advised),
        ),
    ]
    yield Table(("Births after", "O:E"), ratios)
    rows = [
        (m.stage or "not known", m.age, f"{m.births:,}", f"{m.observed:.1%}", f"{m.predicted:.1%}")
        for m in calibration.multiples
    ]
    caption = "Twins or more among births after two embryos"
    yield Table(("Stage", "Age", "Births", "Observed", "Predicted"), rows, caption)


def build_training_frame(summary: PrognosisTrainingSummary) -> pl.DataFrame:
    statistics = ("auc", "age_alone_auc", "observed_expected", "calibration_slope", "brier")
    results = [
        StatisticRow(name, result.part, getattr(result, name), result.cycles)
        for result in summary.held_out
        for name in statistics
    ]
    effects = [
        StatisticRow(f"{e.effect} ({e.at})" if e.at else e.effect, e.part, e.value)
        for e in summary.effects
    ]
    return build_statistics_frame([*results, *effects])

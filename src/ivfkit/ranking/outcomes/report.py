"""Reports of trained embryo models and of transfer advice."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import product

import polars as pl

from ivfkit.domain.estimate import flatten_estimate
from ivfkit.model_selection.report import build_held_out_figures
from ivfkit.outcomes.reports.dataset import (
    MAX_LISTED_ROWS,
    TRAINING_DATA_CAUTION,
    build_dataset_blocks,
    format_leak_warnings,
)
from ivfkit.prognosis.transfer.prediction import TransferOutcomes
from ivfkit.prognosis.transfer.report import SINGLE_TRANSFER_NOTE
from ivfkit.ranking.outcomes.prediction import PairAdvice
from ivfkit.ranking.outcomes.training import EmbryoReport
from ivfkit.reports.document import Block, Caution, Document, Heading, Paragraph, Table
from ivfkit.reports.natural_frequencies import format_per_100
from ivfkit.reports.statistics import format_estimate
from ivfkit.stats.discrimination import Concordance

_STRATEGY_TITLES = {
    "one": "One embryo (default)",
    "two_in_turn": "Two in turn",
    "two": "Two together",
}
_RESULTS = ("birth", "none", "singleton", "multiple")


def build_pair_document(answers: Sequence[PairAdvice]) -> Document:
    blocks = [
        block for answer in answers[:MAX_LISTED_ROWS] for block in _build_patient_blocks(answer)
    ]
    if len(answers) > MAX_LISTED_ROWS:
        blocks.append(
            Caution(f"These are the first {MAX_LISTED_ROWS}; CSV, XLSX and JSON have all.")
        )
    return Document("One embryo or two", [*blocks, Paragraph(SINGLE_TRANSFER_NOTE)])


def build_pair_frame(answers: Sequence[PairAdvice]) -> pl.DataFrame:
    rows = []
    for answer in answers:
        embryos = "; ".join(answer.embryos)
        row: dict[str, object] = {
            "patient": answer.patient,
            "embryos": embryos,
            "outcome": answer.outcome,
        }
        for strategy, result in product(_STRATEGY_TITLES, _RESULTS):
            estimate = getattr(getattr(answer, strategy), result, None)
            row |= flatten_estimate(f"{strategy}_{result}", estimate)
        rows.append(row | {"notes": " ".join(answer.notes), "reason": answer.reason})
    return pl.DataFrame(rows, infer_schema_length=None)


def _build_patient_blocks(answer: PairAdvice) -> Iterator[Block]:
    yield Heading(f"Patient {answer.patient}: {', then '.join(answer.embryos) or 'no embryo'}")
    strategies: dict[str, TransferOutcomes] = {
        title: c for name, title in _STRATEGY_TITLES.items() if (c := getattr(answer, name))
    }
    rows = [
        (title, *(format_per_100(getattr(strategy, r)) for r in _RESULTS))
        for title, strategy in strategies.items()
    ]
    if rows:
        caption = f"Chance of {answer.outcome}, out of 100 (95% range)"
        yield Table(("Transfer", "Any", "None", "One", "Two or more"), rows, caption)
    yield from map(Caution, filter(None, (answer.reason, *answer.notes)))


_MISSING_VALUES_CAPTION = "In a ranking, a blank counts as the least favourable value."


def build_embryo_model_document(report: EmbryoReport) -> Document:
    cutoff = "" if report.as_of is None else f", from what was known at {report.as_of:g} h"
    blocks = [
        Paragraph(
            f"Fitted on {report.embryos:,} embryos of {report.data.patients:,} patients{cutoff}."
        ),
        *map(Caution, (*report.cautions, *format_leak_warnings(report.data))),
        *_build_ranking_blocks(report),
        *_build_calibration_blocks(report),
        *_build_input_blocks(report),
        *build_held_out_figures(report.held_out),
        *build_dataset_blocks(replace(report.data, cycles=report.embryos), _MISSING_VALUES_CAPTION),
    ]
    return Document(f"Embryo model of {report.target.description}: {report.title}", blocks)


def _build_ranking_blocks(report: EmbryoReport) -> Iterator[Block]:
    if report.holds_training_data:
        yield TRAINING_DATA_CAUTION
    yield Heading("Ranking embryos")
    shared = (
        f" Another {report.shared_outcomes:,} share their transfer's result; the fit uses them."
        if report.shared_outcomes
        else ""
    )
    yield Paragraph(
        f"Tested {report.validation}, on {report.tested_embryos:,} embryos whose own outcome is "
        f"known.{shared} Only the figure among siblings says how well a cohort is ordered."
    )
    rows = [
        ("The model", format_estimate(report.auc), _format_concordance(report.within_cohort), "")
    ]
    rows += [
        (
            item.inputs.capitalize() + " alone" * (" " not in item.inputs),
            format_estimate(item.auc),
            _format_concordance(item.within_cohort),
            format_estimate(item.gain),
        )
        for item in report.alone
    ]
    baselines = {"Age": report.age_alone_auc, "Morphology": report.morphology_alone_auc}
    rows += [(f"{n} alone", "not among the inputs", "", "") for n in baselines if not baselines[n]]
    yield Table(("Inputs", "AUC", "Among siblings", "The model's gain in AUC"), rows)


def _format_concordance(concordance: Concordance | None) -> str:
    return (
        f"{format_estimate(concordance.concordance)}, {concordance.pairs:,} pairs"
        if concordance
        else "no pairs"
    )


def _build_calibration_blocks(report: EmbryoReport) -> Iterator[Block]:
    held_out, rows = report.held_out, []
    if report.target.needs_transfer:
        yield Heading("The patient's chance from a transfer")
        rows.append((f"AUC on {held_out.rows:,} transfers", format_estimate(held_out.auc)))
        rows += (
            [("AUC of age alone", format_estimate(held_out.age_alone.auc))]
            if held_out.age_alone
            else []
        )
    else:
        yield Heading("Each embryo's chance")
    rows.append(("Calibration slope (1 is ideal)", format_estimate(held_out.calibration_slope)))
    if held_out.calibration:
        ratio = format_estimate(held_out.calibration.observed_expected)
        rows.append(("Observed : expected (1 is ideal)", ratio))
    if report.receptivity is not None:
        rows.append(("Share of transfers into a receptive uterus", f"{report.receptivity:.2f}"))
    rows.append(("Spread between patients, in log-odds", f"{report.spread:.1f}"))
    yield Table(("Measure", "Estimate (95% interval)"), rows)


def _build_input_blocks(report: EmbryoReport) -> Iterator[Block]:
    yield Heading("Inputs")
    rows = []
    for kind in dict.fromkeys(report.inputs.values()):
        names = [name for name in report.inputs if report.inputs[name] == kind]
        rows.append((kind, f"{len(names)} numbers" if kind == "embedding" else ", ".join(names)))
    yield Table(("Kind", "Columns"), rows)

"""Documents and data frames of federated runs."""

from collections.abc import Sequence
from dataclasses import asdict

import polars as pl

from ivfkit.domain.study import Study
from ivfkit.evidence.meta.report.document import build_meta_document
from ivfkit.federation import results
from ivfkit.prognosis.training_report import build_training_document, build_training_frame
from ivfkit.reports.document import Block, Caution, Document, Paragraph, Table
from ivfkit.reports.statistics import format_estimate
from ivfkit.reports.writers import ResultWriter


def _report_counsel(run: results.FederatedCounsel) -> Document:
    fit = build_training_document(run.fit)
    return Document(fit.title, [*_describe_clinics(run), *fit.blocks])


def _build_grader_frame(run: results.FederatedGrader) -> pl.DataFrame:
    rows = [
        {"scale": name, "images": t.images, **asdict(t.accuracy), "commonest": t.commonest}
        for name, t in run.held_out.items()
    ]
    return pl.DataFrame(rows).rename({"estimate": "accuracy"})


def _report_grader(run: results.FederatedGrader) -> Document:
    rows = [
        (name, f"{test.images:,}", format_estimate(test.accuracy), f"{test.commonest:.3f}")
        for name, test in run.held_out.items()
    ]
    headers = "Scale", "Images", "Accuracy", "Commonest grade"
    blocks = [*_describe_clinics(run), Table(headers, rows)]
    for name, test in run.held_out.items():
        counts = [(a, *map(str, row)) for a, row in zip(test.labels, test.confusion, strict=True)]
        blocks.append(Table((name, *test.labels), counts, "The clinics' grade by the model's"))
    caution = Caution("The model assumes that all these clinics mean the same by each grade.")
    return Document("A grader's head, fitted", [*blocks, Paragraph(run.evaluation), caution])


def _build_studies_frame(studies: Sequence[Study]) -> pl.DataFrame:
    """Return a row for each of `studies`, in the columns that `ivfkit meta` reads."""
    rows = [(s.name, s.n, s.observed, s.expected, s.c, s.c_low, s.c_high) for s in studies]
    names = ["clinic", "N", "O", "E", "cstat", "cstat_lo", "cstat_hi"]
    return pl.DataFrame(rows, names, orient="row").cast({"N": pl.Int64, "O": pl.Int64})


def _report_validation(run: results.FederatedValidation) -> Document:
    rows = [
        (name, f"{n:,}", f"{o:,}", f"{o / e:.2f}" if e else "", f"{c:.3f}")
        for name, n, o, e, c, *_ in _build_studies_frame(run.studies).iter_rows()
    ]
    table = Table(("Clinic", "Cycles", "Births", "O:E", "AUC"), rows)
    title = f"The live birth model, {run.part.replace('_', ' ')}, at each clinic"
    return Document(
        title, [*_describe_clinics(run), table, *build_meta_document(run.pooled).blocks]
    )


def _describe_clinics(run: results.RunParticipants) -> list[Block]:
    left_out = (Caution(f"{name} was left out. {cause}") for name, cause in run.left_out.items())
    dropped_out = (
        Caution(f"{name} dropped out, and its earlier sums are in the model. {cause}")
        for name, cause in run.dropped_out.items()
    )
    return [Paragraph(f"Clinics: {', '.join(run.clinics)}."), *left_out, *dropped_out]


def get_run_forms(run: results.RunParticipants) -> ResultWriter:
    if isinstance(run, results.FederatedCounsel):
        return ResultWriter(
            run, lambda: _report_counsel(run), lambda: build_training_frame(run.fit)
        )
    if isinstance(run, results.FederatedGrader):
        return ResultWriter(run, lambda: _report_grader(run), lambda: _build_grader_frame(run))
    assert isinstance(run, results.FederatedValidation)
    return ResultWriter(
        run, lambda: _report_validation(run), lambda: _build_studies_frame(run.studies)
    )

"""The report and the data frame of `scorecard`."""

from collections.abc import Iterator, Sequence

import polars as pl

from ivfkit.prognosis.scorecard.scoring import IndicatorScore, PatientScore
from ivfkit.reports.document import Block, Caution, Document, Paragraph, Table
from ivfkit.reports.row_results import build_row_table, format_remarks


def build_scorecard_document(scores: Sequence[PatientScore]) -> Document:
    scored = [result for result in scores if result.indicators]
    if len(scores) == len(scored) == 1:
        return Document("Scorecard", list(_build_patient_blocks(scores[0])))
    names = [indicator.name for indicator in scored[0].indicators] if scored else []

    def format_cells(result: PatientScore) -> list[str]:
        points = [str(i.points or "?") for i in result.indicators] or [""] * len(names)
        return [_format_score(result), _format_grade(result), *points]

    blocks = [*build_row_table(scores, ("Score", "Grade", *names), format_cells)]
    if scored:
        weights = ", ".join(f"{i.name} {i.weight:.4f}" for i in scored[0].indicators)
        blocks.append(Paragraph(f"Indicators score 1 to 4 points. Weights: {weights}."))
        blocks.append(Paragraph(f"The card is for {scored[0].outcome}, in {scored[0].population}."))
    return Document("Scorecard", blocks)


def _build_patient_blocks(result: PatientScore) -> Iterator[Block]:
    yield Paragraph(
        f"Score {_format_score(result)} on a scale of 1 to 4: grade {_format_grade(result)}."
    )
    yield Table(
        ("Indicator", "Value", "Band", "Category", "Points", "Weight"),
        [(i.name, *_format_indicator(i), f"{i.weight:.4f}") for i in result.indicators],
    )
    if rate := result.outcome_rate:
        rate_text = f"{rate.estimate:.1%}" if rate.low is None else f"{rate:.1%}"
        yield Paragraph(
            f"In {result.population}, the rate of {result.outcome} at grade {result.grade} was "
            f"{rate_text}. That is a group's rate, not this patient's chance."
        )
    else:
        yield Paragraph(f"The card is for {result.outcome}, in {result.population}.")
    if result.grade == "B-D":
        yield Paragraph("The cut-offs between grades B, C and D were not published.")
    if result.missing:
        yield Caution(
            f"Missing: {', '.join(result.missing)}. The range covers every possible value."
        )
    yield from map(Caution, result.notes)


def _format_indicator(indicator: IndicatorScore) -> tuple[str, str, str, str]:
    if indicator.value is None:
        return "missing", "", "", ""
    value = f"{indicator.limit or ''}{indicator.value:g} {indicator.unit or ''}".strip()
    return value, indicator.band or "several", indicator.category or "", str(indicator.points or "")


def _format_score(result: PatientScore) -> str:
    if result.score is not None:
        return f"{result.score:.4f}"
    return "" if result.score_low is None else f"{result.score_low:.4f} to {result.score_high:.4f}"


def _format_grade(result: PatientScore) -> str:
    return result.grade or " or ".join(result.possible_grades)


def build_scorecard_frame(scores: Sequence[PatientScore]) -> pl.DataFrame:
    fields = ("row", "patient", "status", "score", "grade", "score_low", "score_high")
    columns = {field: [getattr(result, field) for result in scores] for field in fields}
    columns["possible_grades"] = [" or ".join(result.possible_grades) for result in scores]
    indicators = next((result.indicators for result in scores if result.indicators), ())
    for index, indicator in enumerate(indicators):
        for field in ("band", "points", "weight"):
            columns[f"{indicator.name}_{field}"] = [
                getattr(result.indicators[index], field) if result.indicators else None
                for result in scores
            ]
    columns["remarks"] = list(map(format_remarks, scores))
    return pl.DataFrame(columns)

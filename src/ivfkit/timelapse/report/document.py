"""The annotation report."""

from collections.abc import Iterator, Sequence
from functools import partial

from ivfkit.domain.estimate import Estimate
from ivfkit.domain.events import INTERVALS, Event
from ivfkit.grading.report import SHIPPED_CAUTION
from ivfkit.reports.document import Block, Caution, Document, Figure, Heading, Paragraph, Table
from ivfkit.timelapse.results import Annotation, AnnotationStatus

CAUTION = (
    "These events are proposals, tested on very few real embryos. The intervals are the model's "
    "own, and can be too narrow. Look at each event marked to check, and at any that decides a "
    "treatment. Count the pronuclei yourself."
)


def build_annotation_document(results: Sequence[Annotation]) -> Document:
    blocks: list[Block] = []
    if len(results) > 1:
        rows = [_build_summary_row(result) for result in results]
        blocks.append(Table(("Embryo", "Reached", "Grade", "Check"), rows))
    for result in results:
        blocks += [Heading(result.embryo), *_iter_embryo_blocks(result)]
    blocks.append(Caution(CAUTION))
    if any(result.grade and result.graded and not result.graded.trained for result in results):
        blocks.append(Caution(SHIPPED_CAUTION))
    return Document("Proposed annotations", blocks)


def _build_summary_row(result: Annotation) -> tuple[str, ...]:
    last_phase = _describe_phase(result.last_phase) if result.last_phase else result.reason
    doubtful = ", ".join((*result.doubtful, *result.cleavage.doubtful))
    return result.embryo, last_phase, result.grade or "none", doubtful


def _describe_phase(phase: Event) -> str:
    labels = {Event.PB2: "one cell", Event.PNA: "pronuclei", Event.PNF: "one cell, pronuclei faded"}
    return labels.get(phase, phase.meaning)


def _iter_embryo_blocks(result: Annotation) -> Iterator[Block]:
    if (
        result.status is not AnnotationStatus.ANNOTATED
        or not result.first_phase
        or not result.last_phase
    ):
        yield Caution(result.reason)
        return
    yield Paragraph(
        f"Seen from {result.first_hours:.1f} h ({_describe_phase(result.first_phase)}) to "
        f"{result.last_hours:.1f} h ({_describe_phase(result.last_phase)})."
        + " It appears to have arrested."
        * result.arrested
    )
    yield from map(Caution, result.notes)
    yield Figure(
        f"{result.embryo} timeline",
        f"{result.embryo}: phases, events with their intervals, and change between frames.",
        partial(_render_figure, "timeline", result),
    )
    if result.events:
        rows = [
            (name, Event(name).meaning, *_format_hours(time), _get_event_status(name, result))
            for name, time in result.events.items()
        ]
        yield Table(("Event", "Meaning", "Hours", "Model's interval", ""), rows)
    else:
        yield Paragraph("No event was seen.")
    if result.strip and result.strip.pairs:
        caption = f"{result.embryo}: the frame before each event, and the first that shows it."
        yield Figure(f"{result.embryo} events", caption, partial(_render_figure, "strip", result))
    if findings := list(_iter_findings(result)):
        yield Table(("Finding", "Value"), findings)
    if result.expansion:
        caption = f"{result.embryo}: the blastocyst's size, and its trophectoderm cells in focus."
        yield Figure(
            f"{result.embryo} expansion", caption, partial(_render_figure, "expansion", result)
        )
    if result.skipped:
        yield Table(("Skipped frames",), [(fault,) for fault in result.skipped])


def _render_figure(name: str, result: Annotation) -> str:
    from ivfkit.timelapse.report.figures import FIGURES  # Matplotlib is slow to load

    return FIGURES[name](result)


def _format_hours(time: Estimate) -> tuple[str, str]:
    return f"{time.estimate:.1f}", "" if time.low is None else f"{time.low:.1f} to {time.high:.1f}"


def _get_event_status(event: str, result: Annotation) -> str:
    return "entered" if event in result.entered else "check" if event in result.doubtful else ""


def _iter_findings(result: Annotation) -> Iterator[tuple[str, str]]:
    cleavage, expansion = result.cleavage, result.expansion
    if cleavage.pronuclei is not None:
        count = "3 or more" if cleavage.pronuclei == 3 else cleavage.pronuclei
        yield "Pronuclei", f"perhaps {count}; count them yourself, as 1 or 3 can pass for 2"
    for name, duration in result.intervals.items():
        hours, interval = _format_hours(duration)
        first, last = INTERVALS[name]
        is_doubtful = first in result.doubtful or last in result.doubtful
        text = f"{hours} h" + f" ({interval})" * bool(interval) + ", check" * is_doubtful
        yield f"{name} ({first} to {last})", text
    for name, is_present in (
        ("Direct cleavage", cleavage.direct),
        ("Reverse cleavage", cleavage.reverse),
        ("Uneven cells", cleavage.uneven),
        ("Multinucleation", cleavage.multinucleated),
    ):
        if is_present is not None or "t2" in result.events:
            yield name, "cannot tell" if is_present is None else "yes" if is_present else "not seen"
    if cleavage.reverse_hours is not None:
        yield "Cells fuse at", f"{cleavage.reverse_hours:.1f} h"
    if cleavage.fragmentation is not None:
        yield "Fragmentation", f"{cleavage.fragmentation:.0%} of the cross-section"
    if cleavage.movement is not None:
        yield "Cytoplasmic movement", f"{cleavage.movement:.1f}% of the diameter an hour"
    if expansion and expansion.rate is not None:
        yield "Expansion", f"{expansion.rate:.1%} of the first cross-section an hour"
    for collapse in expansion.collapses if expansion else ():
        end = collapse.recovered_hours
        recovery = "not refilled" if end is None else f"refilled by {end:.1f} h"
        yield f"Collapse at {collapse.hours:.1f} h", f"by {collapse.depth:.0%}, {recovery}"
    if result.graded:
        text = f"{result.grade or 'none'}. {result.graded.reason}"
        yield f"Grade at {result.grade_hours:.1f} h", text

"""The clinician's report of `counsel`."""

from collections.abc import Iterator

from ivfkit.io.patients import PatientRows
from ivfkit.prognosis.inputs import get_input_label
from ivfkit.prognosis.live_birth.cdc import AGE_RANGE, BMI_RANGE
from ivfkit.prognosis.live_birth.prediction import INPUTS, Counsel
from ivfkit.prognosis.report import build_cautions, build_result_table, format_inputs, join_inputs
from ivfkit.prognosis.results import PatientResults
from ivfkit.reports.document import Block, Caution, Document, Heading, Paragraph, Table
from ivfkit.reports.natural_frequencies import format_count_per_100, format_per_100

_TITLE = "Chance of a live birth"
_BASES = {
    "before_treatment": "before treatment",
    "after_retrieval": "after retrieval",
    "donor_eggs": "donor eggs",
    None: "no figure",
}
_CAPTION = "Live births from a fresh transfer, out of 100 (95% range)"
_MEANING = (
    "Births from frozen embryos are not counted, so the chance from all of a cycle's embryos is "
    "higher. The range is the uncertainty of the population's average; clinics differ by more."
)
_ASSUMPTION = (
    "Over several cycles: the data do not link a woman's cycles, so each later cycle takes the "
    "before-treatment chance of women who had that many before, at her present age, and nobody "
    "stops. Waiting between cycles lowers it."
)
_CDC = (
    "The CDC estimator is for US clinics, in years that its coefficients do not state. It counts a "
    "live birth per egg retrieval (per transfer with donor eggs), not from the fresh transfer "
    "alone, so it tends to read higher. As on its form, a diagnosis not given counts as absent."
)


def build_counsel_document(results: PatientResults[Counsel]) -> Document:
    blocks = (
        _build_patient_blocks(results[0], results.patients)
        if len(results) == 1
        else _build_table_blocks(results)
    )
    return Document(_TITLE, list(blocks))


def _build_patient_blocks(result: Counsel, patients: PatientRows) -> Iterator[Block]:
    values = format_inputs(patients, INPUTS)
    yield Paragraph(join_inputs(values))
    if result.reason:
        yield Caution(f"No figure. {result.reason}")
        return
    current = [
        ("Per cycle started", result.live_birth),
        ("Per fresh transfer", result.per_transfer),
    ]
    estimates = [
        *(reversed(current) if result.lead == "per_transfer" else current),
        ("Within two fresh cycles", result.two_cycles),
        ("Within three fresh cycles", result.three_cycles),
    ]
    rows = [(name, format_per_100(value)) for name, value in estimates if value]
    yield Table([_BASES[result.basis].capitalize(), "Out of 100"], rows, _CAPTION)
    yield Paragraph(f"Population: {result.population}. {_MEANING}")
    yield Paragraph(_ASSUMPTION)
    yield from build_cautions(result, patients)
    yield Heading("What moved the chance per cycle")
    steps = [
        (
            f"{get_input_label(step.input)} {values.get(step.input, '')}".strip(),
            f"{100 * step.change:+z.1f}" if step.input in values else "",
            format_count_per_100(step.reached),
        )
        for step in result.moved_by
    ]
    yield Table(["Input, given those above it", "Change", "Out of 100"], steps)
    yield Heading("CDC IVF Success Estimator")
    if result.cdc:
        yield Paragraph(f"{format_per_100(result.cdc)} out of 100. {_CDC}")
    else:
        yield Paragraph(
            f"It needs an age of {AGE_RANGE[0]}-{AGE_RANGE[1]}, BMI ({BMI_RANGE[0]}-{BMI_RANGE[1]})"
            ", and the numbers of earlier IVF cycles, pregnancies and births."
        )


def _build_table_blocks(results: PatientResults[Counsel]) -> Iterator[Block]:
    def format_cells(result: Counsel) -> list[str]:
        estimates = (result.live_birth, result.per_transfer, result.two_cycles, result.three_cycles)
        return [_BASES[result.basis], *map(format_per_100, (*estimates, result.cdc))]

    headers = ("Model", "Per cycle", "Per transfer", "Two cycles", "Three cycles", "CDC")
    yield from build_result_table(results, headers, format_cells, _CAPTION)
    yield from map(Paragraph, (_MEANING, _ASSUMPTION, _CDC))

"""The clinician's report of `transfer`."""

from collections.abc import Iterator

from ivfkit.io.patients import PatientRows
from ivfkit.prognosis.report import build_cautions, build_result_table, format_inputs, join_inputs
from ivfkit.prognosis.results import PatientResults
from ivfkit.prognosis.transfer.prediction import (
    INPUTS,
    ONLY_ONE_NOTE,
    TransferAdvice,
    TransferOutcomes,
)
from ivfkit.reports.document import Block, Caution, Document, Paragraph, Table
from ivfkit.reports.natural_frequencies import format_count_per_100, format_per_100

SINGLE_TRANSFER_NOTE = (
    "Single transfer is the default: twins carry more risk for mother and babies, and the second "
    "embryo can be frozen for a later try."
)
_STRATEGIES = ("One embryo", "Two in turn", "Two together")
_CONFOUNDING = (
    "The figures are for a patient like those who were given one embryo. Those given two mostly "
    "had poorer prospects, in ways the data do not record: for such a patient, read the low end "
    "of every range. The gain from a second embryo is a model's estimate, not a trial's result."
)


def build_transfer_document(results: PatientResults[TransferAdvice]) -> Document:
    survival = results[0].thaw_survival
    sequential_note = (
        "Two in turn: the second embryo is frozen and used only if the first gives no birth. It is "
        f"assumed to survive thawing {survival:.0%} of the time and then to do as well as it "
        "would have fresh."
    )
    blocks = (
        _build_patient_blocks(results[0], results.patients)
        if len(results) == 1
        else _build_table_blocks(results)
    )
    return Document(
        "One embryo or two", [*blocks, *map(Paragraph, (_CONFOUNDING, sequential_note))]
    )


def get_available_strategies(result: TransferAdvice) -> dict[str, TransferOutcomes]:
    """Return the strategies by label; only single transfer if one embryo is available."""
    double = () if ONLY_ONE_NOTE in result.notes else (result.two_in_turn, result.two)
    pairs = zip(_STRATEGIES, (result.one, *double), strict=False)
    return {name: strategy for name, strategy in pairs if strategy}


def _build_patient_blocks(result: TransferAdvice, patients: PatientRows) -> Iterator[Block]:
    yield Paragraph(join_inputs(format_inputs(patients, INPUTS)))
    if result.reason:
        yield Caution(f"No figure. {result.reason}")
        return
    rows = [
        (
            name + (" (default)" if strategy is result.one else ""),
            *map(
                format_per_100,
                (strategy.birth, strategy.none, strategy.singleton, strategy.multiple),
            ),
            f"{format_count_per_100(strategy.multiple.estimate / strategy.birth.estimate)} in 100",
        )
        for name, strategy in get_available_strategies(result).items()
    ]
    headers = ("Transfer", "A birth", "No birth", "One baby", "Twins or more", "Births with twins")
    yield Table(headers, rows, "Out of 100 women who have a fresh transfer (95% range)")
    yield Paragraph(SINGLE_TRANSFER_NOTE)
    yield Paragraph(
        f"Population: {result.population}. The model's hidden chances, out of 100: a receptive "
        f"uterus {format_per_100(result.receptivity)}, the best embryo viable "
        f"{format_per_100(result.viability)}, the second "
        f"{format_per_100(result.second_viability)}. "
        "They are no finding about her uterus or her embryos."
    )
    yield from build_cautions(result, patients)


def _build_table_blocks(results: PatientResults[TransferAdvice]) -> Iterator[Block]:
    def format_cells(result: TransferAdvice) -> list[str]:
        available = get_available_strategies(result)
        return [
            format_per_100(getattr(available.get(name), outcome, None))
            for name in _STRATEGIES
            for outcome in ("birth", "multiple")
        ]

    strategies = ("One", "In turn", "Together")
    headers = [
        f"{strategy}: {outcome}" for strategy in strategies for outcome in ("birth", "twins")
    ]
    caption = "Live births out of 100 women who have a fresh transfer (95% range)"
    yield from build_result_table(results, headers, format_cells, caption)
    yield Paragraph(SINGLE_TRANSFER_NOTE)

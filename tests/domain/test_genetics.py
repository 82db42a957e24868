import pytest

from ivfkit.domain.genetics import GeneticResult, parse_genetic_result


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        *((text, "euploid") for text in ("EUP", "Euploid (46,XX)", "46, XY", "Normal male")),
        ("No aneuploidy detected", "euploid"),
        *((text, "aneuploid") for text in ("Aneuploid +21", "47,XX,+21", "45,X", "Trisomy 16")),
        *((text, "aneuploid") for text in ("-22", "complex abnormal", "Segmental aneuploid")),
        *((text, "aneuploid") for text in ("Aneuploid +21, mosaic -4", "+21; low mosaic -4")),
        *((text, "mosaic") for text in ("Mosaic trisomy 21", "segmental mosaic", "mos +4, -7")),
        *((text, "aneuploid") for text in ("+21 mos -4", "Low mosaic +4; full +21")),
        *((text, "mosaic") for text in ("+21 mos, -4 mos", "Segmental mosaic -4q")),
        *((text, "euploid") for text in ("Euploïde", "Aneuploidy not detected", "unauffällig")),
        *((text, "no_result") for text in ("no_result", "Inconclusive", "No DNA detected")),
        *((text, None) for text in ("Not biopsied", "pending")),
    ],
)
def test_ploidy_is_parsed(text, expected):
    assert parse_genetic_result(text).pgt == expected


@pytest.mark.parametrize(
    ("text", "column", "expected"),
    [
        ("High-level mosaic", "pgt", GeneticResult("mosaic", "high")),
        ("LLM", "pgt", GeneticResult("mosaic", "low")),
        ("Euploid / affected", "pgt", GeneticResult("euploid", pgt_m="affected")),
        ("Abnormal", "pgt_m", GeneticResult(pgt_m="affected")),
        ("Non-carrier", "pgt_m", GeneticResult(pgt_m="unaffected")),
        ("Balanced carrier", "pgt_sr", GeneticResult(pgt_sr="balanced")),
        ("low", "mosaic_level", GeneticResult("mosaic", "low")),
    ],
)
def test_result_depends_on_its_column(text, column, expected):
    assert parse_genetic_result(text, column) == expected


@pytest.mark.parametrize(
    "text",
    [
        "euploid?",
        "not euploid",
        "Euploid +21",
        "Euploid (47,XY,+21)",
        "positive",
        "1",
        "low",
        "Aneuploidy: negative",
        "Low mosaic +4, trisomy 21",
        "Euploid, not suitable for transfer",
    ],
)
def test_uncertain_or_contradictory_result_is_unknown(text):
    assert parse_genetic_result(text) is None

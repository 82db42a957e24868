import pytest

from ivfkit.domain.identifiers import match_identifiers


@pytest.mark.parametrize(
    ("identifier", "known"),
    [("01", "1"), ("E1", "1"), ("Embryo 01", "e1"), ("MRN-123", "0000123"), ("12,345", "12345")],
)
def test_spellings_of_one_id_match(identifier, known):
    assert match_identifiers([identifier], [known, "other"]) == {identifier: known}


@pytest.mark.parametrize(
    ("identifiers", "known"),
    [
        (["A-"], ["A"]),
        (["A1"], ["B1"]),
        (["1"], ["A1", "B1"]),
        (["1-12"], ["11-2"]),
        (["01", "001"], ["1"]),
        (["10"], ["1"]),
    ],
)
def test_different_or_ambiguous_ids_do_not_match(identifiers, known):
    assert match_identifiers(identifiers, known) == {}

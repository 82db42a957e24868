"""Every evidence command names the columns that it did not read."""

import pytest

import ivfkit

SCORES = {"patient": list("abcd"), "s": [4, 3, 2, 1]}
OUTCOMES = {"patient": list("abcd"), "y": [1, 0, 1, 0]}
RATINGS = {"image": list("abcd"), "Anna": [1, 2, 3, 1], "Ben": [1, 2, 3, 2]}
STUDIES = {"TP": [40, 70, 55, 90], "FP": [15] * 4, "FN": [10] * 4, "TN": [85] * 4}
COMMANDS = {
    "validate": lambda extra: ivfkit.validate(SCORES | OUTCOMES | extra, "s", "y"),
    "joined outcomes": lambda extra: ivfkit.validate(OUTCOMES | extra, "s", "y", scores=SCORES),
    "joined scores": lambda extra: ivfkit.validate(OUTCOMES, "s", "y", scores=SCORES | extra),
    "agreement": lambda extra: ivfkit.agreement(RATINGS | extra, raters=["Anna", "Ben"]),
    "meta": lambda extra: ivfkit.meta(STUDIES | extra, resamples=0),
    "kpi": lambda extra: ivfkit.kpi({"injected": [9] * 4, "damaged": [1] * 4} | extra),
}


@pytest.mark.parametrize("command", COMMANDS)
def test_only_the_unread_column_is_named_in_notes_csv_and_document(command):
    result = COMMANDS[command]({"Incubator": [1, 2, 1, 2]})
    (note,) = set(result.notes) - set(COMMANDS[command]({}).notes)
    assert note.endswith(": Incubator.")
    assert note in result.to_frame().write_csv()
    assert note in [getattr(block, "text", None) for block in result.to_document().blocks]

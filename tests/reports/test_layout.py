from ivfkit.reports.document import Document, Table
from ivfkit.reports.layout import build_template_context


def test_grades_are_not_set_as_numbers():
    rows = [("E1", "4AB", "0.61"), ("E2", "3-4 A/B B", "12")]
    (table,) = build_template_context(Document("", [Table(("Embryo", "Grade", "Chance"), rows)]))[
        "blocks"
    ]
    assert table["numeric"] == [False, False, True]

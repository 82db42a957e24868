"""Columns of the tables that `validate` and `agreement` read."""

from ivfkit.domain.columns.column import define_column

WAS_TRANSFERRED = define_column("transferred", "flag", "was transferred, embryo transferred")
SOURCE_ROW = define_column("row", "count")
"""In ivfkit's output, the number of the input row that a result belongs to."""
RATER = define_column("rater", "label", "annotator, grader, embryologist, observer, reader")
RATING = define_column("rating", "text", "grade, label, score, category, value")

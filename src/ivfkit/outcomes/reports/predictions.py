"""Documents and data frames of an outcome model's predictions."""

from collections.abc import Iterator, Sequence

import polars as pl

from ivfkit.outcomes.prediction import FeatureEffect, Prediction
from ivfkit.reports.document import Block, Caution, Document, Paragraph, Table
from ivfkit.reports.natural_frequencies import format_per_100
from ivfkit.reports.row_results import build_row_table, format_remarks

_EFFECT_EXPLANATION = (
    "An effect is in points out of 100, against a typical value of that one input. It describes "
    "the model, and is not what changing that input would do."
)


def build_predictions_document(predictions: Sequence[Prediction]) -> Document:
    if len(predictions) == 1:
        blocks = list(_build_prediction_blocks(predictions[0]))
    else:
        columns = ("Out of 100 (95% interval)", "What moved it")
        blocks = [
            *build_row_table(predictions, columns, _format_cells),
            Paragraph(_EFFECT_EXPLANATION),
        ]
    return Document(f"Chance of {predictions[0].outcome}", blocks)


def _build_prediction_blocks(prediction: Prediction) -> Iterator[Block]:
    if prediction.probability is None:
        yield Paragraph(f"No figure. {prediction.reason}")
        return
    yield Paragraph(f"Out of 100, with its 95% interval: {format_per_100(prediction.probability)}.")
    if prediction.moved_by:
        rows = [
            (e.name, _format_value(e.value), _format_value(e.typical), _format_points(e))
            for e in prediction.moved_by
        ]
        yield Table(("Input", "Value", "Typical", "Effect"), rows)
        yield Paragraph(_EFFECT_EXPLANATION)
    if prediction.missing:
        yield Caution(f"Missing: {', '.join(prediction.missing)}. The interval is widened for it.")
    yield from map(Caution, prediction.notes)


def _format_cells(prediction: Prediction) -> tuple[str, str]:
    return format_per_100(prediction.probability), _format_effects(prediction.moved_by[:3])


def _format_effects(effects: Sequence[FeatureEffect]) -> str:
    return "; ".join(f"{e.name} {_format_value(e.value)}: {_format_points(e)}" for e in effects)


def _format_points(effect: FeatureEffect) -> str:
    return f"{100 * effect.change:+.1f}"


def _format_value(value: float | str | None) -> str:
    return "blank" if value is None else value if isinstance(value, str) else f"{value:g}"


def build_predictions_frame(predictions: Sequence[Prediction]) -> pl.DataFrame:
    fields = ("row", "patient", "status", "outcome")
    columns = {
        field: [getattr(prediction, field) for prediction in predictions] for field in fields
    }
    for name, part in (("probability", "estimate"), ("low", "low"), ("high", "high")):
        columns[name] = [getattr(prediction.probability, part, None) for prediction in predictions]
    columns["moved_by"] = [_format_effects(prediction.moved_by) for prediction in predictions]
    columns["remarks"] = list(map(format_remarks, predictions))
    return pl.DataFrame(columns)

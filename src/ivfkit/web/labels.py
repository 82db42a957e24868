"""The options of the analysis forms, and the labels and displayed values of form fields."""

from ivfkit.domain.columns import EVENTS
from ivfkit.prognosis.inputs import get_input_label

TABLE_OPTIONS = ("sheet", "columns", "skip_bad_rows")
ANALYSIS_OPTIONS = {
    "validate": (
        *("score", "outcome", "patient", "compare", "subgroups", "lower_is_better"),
        *("scale", "threshold", "age", "transferred", "cohort", "no_age", "independent_rows"),
    ),
    "meta": ("group", "exclude", "leave_one_out"),
    "kpi": ("all_cycles",),
    "agreement": ("subject", "raters", "rater", "rating", "levels", "missing", "no_header"),
}
_FIELD_LABELS = {
    "patient": "Patient number",
    "name": "Full name",
    "born": "Date of birth",
    "cycle": "Cycle name (optional)",
    "date": "Date of retrieval",
    "operator": "Embryologist",
    "embryo": "Label",
    "pn": "Pronuclei",
    "pgt": "PGT",
    "pgt_m": "PGT-M",
    "pgt_sr": "PGT-SR",
    "diameter_um": "Diameter (µm)",
    "icm_share": "ICM share",
    "icm_compactness": "ICM compactness",
    "te_cells": "TE cells",
    "te_evenness": "TE evenness",
    "pgt_cycle": "PGT cycle",
    "fsh": "FSH",
    "amh": "AMH",
    "afc": "Antral follicles",
    "icsi_2pn": "2PN by ICSI",
    "ivf_2pn": "2PN by IVF",
    "fertilised": "2PN in all",
    "four_cells": "4 cells on day 2",
    "eight_cells": "8 cells on day 3",
    "blastocysts": "Blastocysts on day 5",
    "biopsies_with_dna": "Biopsies with DNA",
    "survived": "Survived warming",
    "transfer_date": "Date of transfer",
    "transfer_operator": "Transferred by",
    "sacs": "Gestational sacs",
    "pregnancy": "Clinical pregnancy",
    "embryos_available": "Usable embryos in all",
    "pixel_size_um": "Pixel size",
    "interval": "Interval between frames",
    "start": "Start: first frame at",
    "grade_at": "Grade at",
    "times": "Times: name of their table",
    "second_grade": "Second embryo's grade",
} | {name: name for name in EVENTS}
_OPTION_LABELS = {name: _FIELD_LABELS[name] for name in ("interval", "start", "grade_at", "times")}
_OPTION_LABELS |= {"update": "Update stored values", "columns": "Your column names"}


def get_option_label(name: str) -> str:
    return _OPTION_LABELS.get(name) or get_input_label(name).capitalize()


def format_option_name(name: str) -> str:
    """Return the quoted form label of the keyword `name`, for `InputError.format_message`."""
    return f"“{get_option_label(name)}”"


def get_field_label(name: str) -> str:
    label = get_input_label(name)
    return _FIELD_LABELS.get(name) or label[:1].upper() + label[1:]


def format_input_value(value: object) -> str:
    """Return `value` as the text of a form input; None is the empty string."""
    if isinstance(value, bool):
        return "yes" if value else "no"
    return "" if value is None else f"{value:g}" if isinstance(value, float) else str(value)

"""The registry of table columns: names, synonyms, units, ranges and values.

`STANDARD` holds the columns that any command may read; `embryo.EMBRYO_COLUMNS` those of a table
with one row per embryo. A column that is in both has one definition.
"""

from collections.abc import Mapping

from ivfkit.domain.columns.column import Column, Kind, name_key
from ivfkit.domain.columns.embryo import EMBRYO_COLUMNS, EVENTS
from ivfkit.domain.columns.patient import AMH_PMOL_PER_NG, CLINICAL_COLUMNS, OUTCOME

__all__ = ["AMH_PMOL_PER_NG", "EVENTS", "OUTCOME", "STANDARD", "Column", "Kind", "name_key"]

STANDARD: Mapping[str, Column] = {column.name: column for column in CLINICAL_COLUMNS} | {
    name: EMBRYO_COLUMNS[name]
    for name in ("patient", "embryo", "grade", "day", "pn", "pgt", *EVENTS)
}

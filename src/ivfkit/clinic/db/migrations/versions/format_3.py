"""Add the embryo columns that `rank` reads: PGT details, cleavage scores and measurements."""

import sqlalchemy as sa
from alembic import op

revision = "3"
down_revision = "2"

_EMBRYO_COLUMNS = {
    sa.Text: "mosaic_level pgt_m pgt_sr karyotype first_division second_division",
    sa.Boolean: "micropronucleus direct reverse chaotic uneven multinucleated",
    sa.Integer: "cells first_division_cells second_division_cells",
    sa.Double: "fragmentation diameter_um zona_ratio cavity_share icm_share icm_compactness "
    "te_cells te_evenness movement expansion_rate",
}


def upgrade() -> None:
    for column_type, names in _EMBRYO_COLUMNS.items():
        for name in names.split():
            op.add_column("embryos", sa.Column(name, column_type))

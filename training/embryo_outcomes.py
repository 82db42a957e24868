"""Fit the shipped embryo models on McCoy's table, and report the Kromp live-birth result.

python training/embryo_outcomes.py [DATA_DIRECTORY]
"""

import sys
from pathlib import Path

import polars as pl

from ivfkit.cli.output import print_document
from ivfkit.io.model_file import SHIPPED_MODEL_DIRECTORY
from ivfkit.io.tables.reader import open_table
from ivfkit.outcomes.comparison import ModelSelectionConfig
from ivfkit.outcomes.tables.columns import FeatureOptions
from ivfkit.ranking.outcomes.dataset import EmbryoTrainingOptions, train_embryos
from ivfkit.ranking.outcomes.report import build_embryo_model_document
from ivfkit.ranking.outcomes.training import EmbryoReport

MCCOY_CAUTION = (
    "Fitted on one clinic's 2PN embryos (McCoy 2023). Only embryos that were tested are in it, so "
    "arrested ones are under-represented."
)


def read_mccoy_table(data_directory: Path) -> pl.DataFrame:
    """Return McCoy's embryos; a grade at biopsy implies a blastocyst, and `>4` is read as 5."""
    cells = open_table(data_directory / "tables/mccoy/obo_deid.xlsx", sheet=2).cells
    names = cells.columns

    def parse_count(name: str) -> pl.Expr:
        text = pl.col(name).cast(pl.String)
        return text.str.extract(r"(\d+)\D*$").cast(pl.Int64) + text.str.starts_with(">")

    return cells.select(
        patient="Patient ID",
        cycle="Cycle ID",
        embryo=pl.int_range(pl.len()),
        age="Age at egg collection",
        first_division=names[6],
        first_division_cells=parse_count(names[5]),
        second_division=names[8],
        second_division_cells=parse_count(names[7]),
        grade="Grade at biopsy",
        day="Day tubed",
        blastocyst=pl.col("Grade at biopsy").is_not_null(),
        euploid=pl.col("Aneuploidy category").cast(pl.Float64) == 0,
    )


def train_blastocyst_formation(
    data_directory: Path, output: Path | None = None, seed: int = 0
) -> EmbryoReport:
    """Return the training report, excluding embryos whose first division is missing."""
    table = read_mccoy_table(data_directory).drop("euploid").drop_nulls("first_division")
    caution = (
        f"{MCCOY_CAUTION} The chances run high for that reason; the order among siblings is safer."
    )
    options, feature_options = EmbryoTrainingOptions(as_of=44), FeatureOptions(inputs=["cleavage"])
    return train_embryos(
        open_table(table),
        "blastocyst",
        options,
        feature_options,
        ModelSelectionConfig((), seed=seed),
        output=output,
        cautions=(caution,),
    )


def train_euploidy(data_directory: Path, output: Path | None = None, seed: int = 0) -> EmbryoReport:
    table = read_mccoy_table(data_directory).filter("blastocyst").drop("blastocyst")
    caution = "Fitted on one clinic's biopsied blastocysts (McCoy 2023): only tested embryos."
    feature_options = FeatureOptions(inputs=["age", "icm", "te"])
    return train_embryos(
        open_table(table),
        "euploid",
        EmbryoTrainingOptions(),
        feature_options,
        ModelSelectionConfig((), seed=seed),
        output=output,
        cautions=(caution,),
    )


def train_kromp_live_birth(data_directory: Path) -> EmbryoReport:
    """Return the report. Kromp's codes are 0-based; its AMH and endometrium are corrupt."""
    cells = open_table(data_directory / "tables/kromp/Clincial_annotations.csv").cells
    letters = [
        pl.col(name).replace_strict(["0", "1", "2"], list("ABC"), default=None)
        for name in ("ICM_silver", "TE_silver")
    ]
    expansion = (pl.col("EXP_silver").cast(pl.Int64) + 1).cast(pl.String)
    table = cells.select(
        patient=pl.col("Image").str.extract(r"^(\d+)").cast(pl.Int64),
        embryo=pl.int_range(pl.len()),
        grade=expansion + pl.concat_str(letters).fill_null(""),
        day="d",
        age="Age",
        oocytes=pl.col("COC").str.extract(r"^(\d+)"),
        live_birth="LB",
    )
    return train_embryos(
        open_table(table),
        "live_birth",
        EmbryoTrainingOptions(),
        FeatureOptions(),
        ModelSelectionConfig(()),
    )


if __name__ == "__main__":
    directory = Path(sys.argv[1] if len(sys.argv) > 1 else "../shared/data")
    for report in (
        train_blastocyst_formation(
            directory, SHIPPED_MODEL_DIRECTORY / "blastocyst-formation.ivfkit"
        ),
        train_euploidy(directory, SHIPPED_MODEL_DIRECTORY / "euploidy.ivfkit"),
        train_kromp_live_birth(directory),
    ):
        print_document(build_embryo_model_document(report))

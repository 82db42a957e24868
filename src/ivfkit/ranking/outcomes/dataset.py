"""Reading of a table with one row per embryo as training data, and training from it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import polars as pl

from ivfkit.domain.columns import EVENTS, Column
from ivfkit.domain.columns.embryo import EMBRYO_COLUMNS, is_model_output
from ivfkit.domain.columns.patient import PATIENT
from ivfkit.domain.columns.risks import Risk
from ivfkit.domain.errors import InputError
from ivfkit.domain.options import AnyPath
from ivfkit.io.model_file import write_model
from ivfkit.io.patients import INVALID_CELLS_REASON, check_unread_patient_columns
from ivfkit.io.tables.reader import SourceTable
from ivfkit.io.unread_columns import describe_unread_columns
from ivfkit.model_selection.splitters import check_patient_counts
from ivfkit.outcomes.comparison import ModelSelectionConfig
from ivfkit.outcomes.dataset import Dataset, DatasetSummary, ExcludedColumn
from ivfkit.outcomes.tables.columns import FeatureOptions, create_no_features_error
from ivfkit.outcomes.tables.training import resolve_date_column
from ivfkit.ranking.inputs.embryo_table import read_embryos
from ivfkit.ranking.inputs.media_matching import match_media
from ivfkit.ranking.inputs.media_values import add_proposals
from ivfkit.ranking.inputs.sources import AnalysisOptions, analyze_media
from ivfkit.ranking.outcomes.embedding_columns import add_embedding_columns
from ivfkit.ranking.outcomes.feature_selection import (
    EmbryoFeatureOptions,
    build_features,
    find_hidden_grade_parts,
    get_built_in_columns,
    select_custom_columns,
)
from ivfkit.ranking.outcomes.features import (
    BUILT_IN_KINDS,
    censor_after,
    resolve_cutoff_hours,
    to_value_matrix,
    use_oocyte_age,
)
from ivfkit.ranking.outcomes.labels import LabelledEmbryos, find_target, read_outcome_labels
from ivfkit.ranking.outcomes.model import DONOR_COLUMNS
from ivfkit.ranking.outcomes.serialization import build_embryo_model_file
from ivfkit.ranking.outcomes.targets import OutcomeTarget
from ivfkit.ranking.outcomes.training import EmbryoDataset, EmbryoReport, train_embryo_model
from ivfkit.stats.arrays import Flags, Integers

MAX_CELLS = 20_000_000


@dataclass(frozen=True, kw_only=True)
class EmbryoTrainingOptions:
    """The options of `train_outcome` that apply only to a table of embryos."""

    target: str | None = None
    as_of: float | None = None
    transfer: str | None = None
    images: Sequence[AnyPath] = ()
    times: AnyPath | None = None
    interval: float | None = None
    start: float | None = None


def is_embryo_table(table: SourceTable) -> bool:
    columns = [EMBRYO_COLUMNS[name] for name in (*EVENTS, "first_division")]
    return any(map(table.find, (*columns, replace(EMBRYO_COLUMNS["embryo"], last_resorts=()))))


def train_embryos(
    table: SourceTable,
    outcome: str | None,
    options: EmbryoTrainingOptions,
    column_options: FeatureOptions,
    config: ModelSelectionConfig,
    *,
    output: AnyPath | None = None,
    patient: str | None = None,
    date: str | None = None,
    skip_bad_rows: bool = False,
    cautions: tuple[str, ...] = (),
) -> EmbryoReport:
    """Train on `table`, save the model with `cautions` to `output`, and return the report.

    If `config.families` is empty, the model is the embryo-uterus regression.
    """
    dataset = read_embryo_dataset(
        table, outcome, options, column_options, config, patient, date, skip_bad_rows
    )
    model, report = train_embryo_model(dataset, config, cautions)
    if output is not None:
        model_file = build_embryo_model_file(
            model,
            description=f"{report.title} for {dataset.target.description}",
            data_hash=dataset.data.compute_hash(),
            counts={"embryos": report.embryos, "patients": report.data.patients},
            held_out={k: getattr(report, k) for k in ("validation", "auc", "age_alone_auc")},
            seed=config.seed,
            holds_training_data=report.holds_training_data,
        )
        write_model(model_file, Path(output))
    return report


def read_embryo_dataset(
    table: SourceTable,
    outcome: str | None,
    options: EmbryoTrainingOptions,
    column_options: FeatureOptions,
    config: ModelSelectionConfig,
    patient: str | None = None,
    date: str | None = None,
    skip_bad_rows: bool = False,
) -> EmbryoDataset:
    target, roles = find_target(table, outcome, options.target, options.transfer)
    as_of = resolve_cutoff_hours(target, options.as_of)
    feature_options = EmbryoFeatureOptions.from_table(table, column_options)
    roles += [PATIENT.at(patient).filled()] if patient else []
    roles += [resolve_date_column(table, date)] if date else []
    # The output of `annotate` has columns, such as tB_low, that leak later events.
    strict = options.as_of is not None or (as_of is not None and is_model_output(table.headers))
    custom_columns, excluded_columns = select_custom_columns(
        table, roles, feature_options, target, as_of, strict=strict
    )
    if len(table.rows) * len(custom_columns) > MAX_CELLS:
        raise InputError(f"{table.name} is past the limit of {MAX_CELLS:,} cells to learn from.")
    extra_columns = [*DONOR_COLUMNS, *custom_columns, *roles]
    parsed = read_embryos(table, extra_columns, skip_bad_rows=skip_bad_rows)
    timing = {"times": options.times, "interval": options.interval, "start": options.start}
    analysis = AnalysisOptions(clock=timing | {"until": as_of}, progress=config.progress)
    media = analyze_media(list(map(Path, options.images)), (), analysis)
    media = [item for item in match_media(parsed, media) if item.row is not None]
    if options.images and not media:
        raise InputError(f"No image or recording matches a row of {table.name}.")
    frame, network = add_proposals(parsed.frame, media), None
    labels = read_outcome_labels(frame, target, table.name, parsed.headers)
    frame, transfers = labels.frame, labels.transfers
    if media and feature_options.includes("embedding", "embedding"):
        frame, names, embedder_id = add_embedding_columns(frame, media, as_of)
        custom_columns = [*custom_columns, *map(Column, names)]
        network = embedder_id if names else None

    censored = (*find_hidden_grade_parts(frame, as_of), *["pgt"] * (not target.needs_transfer))
    frame = censor_after(frame if target.needs_transfer else use_oocyte_age(frame), as_of)
    is_known, success, patients = _assign_embryo_labels(labels, config.seed)
    check_patient_counts(success, patients, table.name)
    columns = [*get_built_in_columns(censored), *custom_columns]
    features, kinds, dropped = build_features(
        frame, columns, feature_options, is_known, success, parsed.headers
    )
    excluded_columns += [*dropped, *_list_censored_columns(frame, parsed.headers, censored, as_of)]
    if not features:
        raise create_no_features_error(table, excluded_columns)
    data = Dataset(tuple(features), to_value_matrix(frame, features), success, patients)
    notes = [*parsed.notes, *labels.notes]
    if "patient" not in parsed.headers:
        notes.append(
            "No column names the patient, so siblings may be on both sides of a split and the "
            "results optimistic: name it with --patient."
        )
    if not options.target and not OutcomeTarget.from_header(outcome or ""):
        notes.append(f"The outcome was taken to be {target}. If it is not, say so with --target.")
    if options.images:
        notes.append(f"{len(media):,} of {len(table.rows):,} rows have an image or a recording.")
    unused = {column.name for column in custom_columns} - set(data.names)
    listed = {header for name, header in parsed.headers.items() if name not in unused}
    listed |= {column.column for column in excluded_columns}
    unread = check_unread_patient_columns(table, listed, [Risk.EGG_SOURCE], parsed.frame)
    notes += describe_unread_columns(table.name, unread)
    missing_counts = zip(data.names, kinds, np.isnan(data.values).sum(0).tolist(), strict=True)
    skipped = len(table.rows) - parsed.frame.height
    summary = DatasetSummary(
        outcome=parsed.headers.get("outcome", str(target)),
        cycles=len(transfers.min_count),
        patients=int(patients.max()) + 1,
        successes=int(np.count_nonzero(transfers.min_count)),
        excluded_rows=labels.excluded | ({INVALID_CELLS_REASON: skipped} if skipped else {}),
        left_out=tuple(excluded_columns),
        blanks={name: n for name, kind, n in missing_counts if n and kind != "embedding"},
        bad_cells=tuple(map(str, parsed.bad_cells)),
        notes=tuple(notes),
        unread_columns=unread,
    )
    ages = frame["age"].to_numpy() if frame["age"].count() else None
    dates = frame["date"].to_physical().cast(pl.Float64).to_numpy() if date else None
    cohorts = frame.select(pl.struct("patient", "cycle").rank("dense")).to_series().to_numpy()
    cohorts = cohorts.astype(np.int64) if "patient" in parsed.headers else patients
    levels = frame["development"].drop_nulls().to_numpy()
    stages = (float(levels.min()), float(levels.max())) if as_of is None and len(levels) else None
    labelled = (data, tuple(kinds), transfers, is_known, cohorts)
    return EmbryoDataset(target, as_of, *labelled, ages, dates, network, summary, stages)


def _assign_embryo_labels(labels: LabelledEmbryos, seed: int) -> tuple[Flags, Flags, Integers]:
    """Return, per embryo, whether its own outcome is known, its label and its patient index.

    In a partly successful transfer the positive labels are assigned at random. They train only the
    families without the embryo-uterus likelihood, and are never used for evaluation.
    """
    transfers, embryo_count = labels.transfers, labels.frame.height
    is_padding = transfers.embryos < 0
    random_keys = np.random.default_rng(seed).random(is_padding.shape) + is_padding
    success = np.zeros(embryo_count + 1, bool)
    success[transfers.embryos] = random_keys.argsort(1).argsort(1) < transfers.min_count[:, None]
    is_uniform = (transfers.max_count == 0) | (transfers.min_count == transfers.sizes)
    is_known = transfers.broadcast_to_embryos(is_uniform, embryo_count)
    patients = transfers.broadcast_to_embryos(transfers.patients, embryo_count).astype(np.int64)
    return is_known > 0, success[:-1], patients


def _list_censored_columns(
    frame: pl.DataFrame, headers: dict[str, str], censored: Sequence[str], as_of: float | None
) -> list[ExcludedColumn]:
    if as_of is None:
        return []
    names = [n for n in headers if n in BUILT_IN_KINDS and (n in censored or not frame[n].count())]
    names += ["grade"] * ("grade" in headers and "development" in censored)
    return [ExcludedColumn(headers[name], f"not known by {as_of:g} h") for name in names]

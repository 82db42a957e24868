"""Morphokinetic profiles: k-means on event times, and comparison of the clusters' outcomes."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from ivfkit.domain.columns import EVENTS
from ivfkit.domain.columns.patient import PATIENT
from ivfkit.domain.errors import InputError
from ivfkit.domain.estimate import Estimate
from ivfkit.domain.options import DataFrame
from ivfkit.io.tables.reader import SourceTable
from ivfkit.io.unread_columns import check_unread_columns, describe_unread_columns
from ivfkit.ranking.inputs.embryo_table import read_embryos
from ivfkit.ranking.inputs.media_values import add_proposals
from ivfkit.ranking.outcomes.features import censor_after, resolve_cutoff_hours
from ivfkit.ranking.outcomes.labels import find_target, read_outcome_labels
from ivfkit.reports.document import Document
from ivfkit.stats.arrays import Floats, Integers
from ivfkit.stats.intervals import encode_patients, estimate_proportion
from ivfkit.stats.logistic import fit_logistic_with_covariance

MIN_EMBRYOS = 30
MAX_CLUSTERS = 12
DEFAULT_CLUSTER_COUNTS = range(2, 7)
MIN_KNOWN_FRACTION = 0.5
WEAK_SILHOUETTE = 0.5
_SILHOUETTE_ROWS = 2000
_MAX_Z_SCORE = 4.0  # clipping keeps an outlier from forming its own cluster


@dataclass(frozen=True, kw_only=True)
class ProfileCluster:
    """`hours` maps events to median times. `rate` is over the `known` embryos with an outcome."""

    cluster: int
    embryos: int
    hours: dict[str, float | None]
    known: int
    rate: Estimate | None
    mean_age: float | None


@dataclass(frozen=True, slots=True)
class ClusterMember:
    row: int
    patient: str | None
    embryo: str | None
    cluster: int | None


@dataclass(frozen=True, kw_only=True)
class Profiles:
    """`clusters` are ordered fastest first. `p` tests the equality of their outcome rates."""

    outcome: str | None
    events: tuple[str, ...]
    clusters: tuple[ProfileCluster, ...]
    silhouette: float
    p: float | None
    p_given_age: float | None
    notes: tuple[str, ...]
    members: tuple[ClusterMember, ...]
    unread_columns: tuple[str, ...] = ()

    def to_document(self) -> Document:
        from ivfkit.ranking.profiles.report import build_profiles_document

        return build_profiles_document(self)

    def to_frame(self) -> DataFrame:
        from ivfkit.ranking.profiles.report import build_profiles_frame

        return build_profiles_frame(self)


def compute_profiles(
    table: SourceTable,
    outcome: str | None,
    *,
    clusters: int | None,
    target: str | None,
    as_of: float | None,
    patient: str | None,
    transfer: str | None,
    seed: int,
    skip_bad_rows: bool,
) -> Profiles:
    if clusters is not None and not 2 <= clusters <= MAX_CLUSTERS:
        raise InputError(f"{{parameter}} must be from 2 to {MAX_CLUSTERS}.", parameter="clusters")
    resolved, roles = (
        find_target(table, outcome, target, transfer) if outcome or target else (None, [])
    )
    roles += [PATIENT.at(patient).filled()] if patient else []
    parsed = read_embryos(table, roles, skip_bad_rows=skip_bad_rows)
    frame, notes = add_proposals(parsed.frame, ()), list(parsed.notes)
    unread = check_unread_columns(table, parsed.headers.values(), ())
    notes += describe_unread_columns(table.name, unread)
    outcome_by_row = {}
    if resolved:
        labelled = read_outcome_labels(frame, resolved, table.name, parsed.headers)
        transfers = labelled.transfers
        fractions = (transfers.min_count + transfers.max_count) / 2 / transfers.sizes
        per_embryo = transfers.broadcast_to_embryos(fractions, labelled.frame.height)
        outcome_by_row = dict(zip(labelled.frame["row"], per_embryo, strict=True))
        notes += labelled.notes
    frame = censor_after(frame, resolve_cutoff_hours(resolved, as_of))
    events = tuple(e for e in EVENTS if frame[e].count() >= MIN_KNOWN_FRACTION * frame.height)
    if len(events) < 2:
        raise InputError(f"{table.name} needs two timings, such as t2 and t5, for most embryos.")
    clustered = frame.filter(pl.mean_horizontal(pl.col(events).is_not_null()) >= MIN_KNOWN_FRACTION)
    hours, ages = clustered[events].to_numpy(), clustered["age"].to_numpy()
    outcomes = np.array([outcome_by_row.get(row, np.nan) for row in clustered["row"]])
    patient_key = pl.coalesce("patient", "\0" + pl.col("row").cast(pl.String))
    patients = clustered.select(patient_key.rank("dense").cast(pl.Int64)).to_series().to_numpy()
    labels, silhouette = cluster_timings(hours, clusters, seed)
    if omitted_count := frame.height - clustered.height:
        notes.append(f"{omitted_count:,} embryos have too few timings for a cluster.")
    if silhouette < WEAK_SILHOUETTE:
        notes.append("The clusters overlap: read them as bands of one spread, not as types.")
    cluster_by_row = dict(zip(clustered["row"], labels.tolist(), strict=True))
    arrays = (hours, outcomes, patients, ages)
    return Profiles(
        outcome=resolved.description if resolved else None,
        events=events,
        clusters=tuple(
            summarize_cluster(number, events, *(array[labels == number] for array in arrays))
            for number in np.unique(labels).tolist()
        ),
        silhouette=silhouette,
        p=compute_cluster_p_value(labels, outcomes, patients),
        p_given_age=compute_cluster_p_value(labels, outcomes, patients, ages),
        notes=tuple(notes),
        unread_columns=unread,
        members=tuple(
            ClusterMember(row, patient_id, embryo, cluster_by_row.get(row))
            for row, patient_id, embryo in frame["row", "patient", "embryo"].rows()
        ),
    )


def cluster_timings(hours: Floats, cluster_count: int | None, seed: int) -> tuple[Integers, float]:
    """Return 1-based labels and the silhouette, which selects `cluster_count` if it is `None`.

    A missing value in `hours` is imputed as the embryo's mean z-score.
    """
    from sklearn.cluster import KMeans
    from sklearn.metrics import silhouette_score

    deviation = np.nanstd(hours, axis=0)
    z = ((hours - np.nanmean(hours, axis=0)) / np.where(deviation > 0, deviation, 1)).clip(
        -_MAX_Z_SCORE, _MAX_Z_SCORE
    )
    z = np.where(np.isnan(z), np.nanmean(z, axis=1, keepdims=True), z)
    order = np.lexsort(z.T)  # makes the result independent of row order
    if len(np.unique(z, axis=0)) < MIN_EMBRYOS:
        raise InputError(f"Clustering takes at least {MIN_EMBRYOS} embryos with differing times.")
    candidates, subsample = [], np.s_[:: len(z) // _SILHOUETTE_ROWS + 1]
    for k in [cluster_count] if cluster_count else DEFAULT_CLUSTER_COUNTS:
        kmeans = KMeans(k, n_init=5, random_state=seed).fit(z[order])
        labels = kmeans.cluster_centers_.mean(1).argsort().argsort()[kmeans.predict(z)] + 1
        sample = order[subsample]
        silhouette = (
            silhouette_score(z[sample], labels[sample]) if len(set(labels[sample])) > 1 else 0.0
        )
        candidates.append((labels, float(silhouette)))
    return max(candidates, key=lambda result: result[1])


def summarize_cluster(
    number: int,
    events: tuple[str, ...],
    hours: Floats,
    outcome: Floats,
    patients: Integers,
    ages: Floats,
) -> ProfileCluster:
    """Return one cluster's statistics. `outcome` is NaN if unknown and 0.5 for one sac from two."""
    known, known_ages = ~np.isnan(outcome), ages[~np.isnan(ages)]
    times = [column[~np.isnan(column)] for column in hours.T]
    return ProfileCluster(
        cluster=number,
        embryos=len(hours),
        hours={
            e: float(np.median(t)) if len(t) else None for e, t in zip(events, times, strict=True)
        },
        known=int(known.sum()),
        rate=estimate_proportion(
            outcome[known], encode_patients(patients[known], int(known.sum()))
        ),
        mean_age=float(known_ages.mean()) if len(known_ages) else None,
    )


def compute_cluster_p_value(
    labels: Integers, outcome: Floats, patients: Integers, ages: Floats | None = None
) -> float | None:
    """Return the cluster-robust Wald P value of `labels` in a logistic regression, or `None`."""
    from scipy.special import chdtrc

    known = ~np.isnan(outcome if ages is None else outcome + ages)
    contrasts = np.unique(labels[known])[1:]
    if not len(contrasts):
        return None
    terms = [*(labels[known] == contrasts[:, None]), np.ones(known.sum())]
    terms += [] if ages is None else [ages[known] - ages[known].mean()]
    events: Any = outcome[known]  # the score equations are valid for fractional outcomes
    fitted = fit_logistic_with_covariance(
        np.array(terms, float).T, events, encode_patients(patients[known], len(events))
    )
    if fitted is None or not np.isfinite(fitted.covariance).all():
        return None
    cluster_terms = slice(len(contrasts))
    differences = fitted.coefficients[cluster_terms]
    return float(
        chdtrc(
            len(contrasts),
            differences
            @ np.linalg.pinv(fitted.covariance[cluster_terms, cluster_terms])
            @ differences,
        )
    )

"""Confirmed grades with their images as training data, and the comparison of two graders."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import sqlalchemy as sa

from ivfkit.clinic.access import Actor, Permission
from ivfkit.clinic.db.schema import (
    confirmations,
    cycles,
    embryos,
    files,
    not_removed,
    proposals,
    uploads,
)
from ivfkit.clinic.errors import Conflict
from ivfkit.clinic.fields import validate_text
from ivfkit.clinic.jobs.job_queue import Job, JobKind, enqueue_job
from ivfkit.clinic.models.registry import GraderComparison, PartComparison
from ivfkit.clinic.records.embryos import decode_json
from ivfkit.clinic.records.grade_parts import LEVELS, split_grade
from ivfkit.clinic.settings import read_settings
from ivfkit.clinic.store import Clinic, Transaction
from ivfkit.domain.estimate import Estimate
from ivfkit.evidence.agreement.analysis import MIN_SUBJECTS
from ivfkit.grading.results import GradingResult
from ivfkit.stats.intervals import (
    Codes,
    compute_sum_variance,
    compute_wald_interval,
    encode_patients,
)
from ivfkit.stats.kappa import compute_cohen_kappa

MIN_EXAMPLES = 40
_HOLDOUT_MODULUS = 5


@dataclass(frozen=True)
class ConfirmedExample:
    embryo_id: int
    patient_id: int
    image: Path
    suffix: str
    grade: str
    blind: bool

    @property
    def held_out(self) -> bool:
        """Whether the patient is in the test split, which is fixed by a hash of `patient_id`."""
        return hashlib.sha256(str(self.patient_id).encode()).digest()[0] % _HOLDOUT_MODULUS == 0


def list_confirmed_examples(tx: Transaction) -> list[ConfirmedExample]:
    """Return each confirmed grade with the still that was displayed at confirmation."""
    c, scale = confirmations.c, read_settings(tx).scale
    latest = sa.select(sa.func.max(c.id)).where(c.item == "grade").group_by(c.embryo_id)
    query = (
        sa.select(
            c.embryo_id,
            c.value,
            c.blind,
            cycles.c.patient_id,
            proposals.c.upload_id,
            proposals.c.graded,
        )
        .join_from(confirmations, proposals, proposals.c.id == c.proposal_id)
        .join(uploads)
        .join(embryos, embryos.c.id == c.embryo_id)
        .join(cycles, cycles.c.id == embryos.c.cycle_id)
        .where(
            c.id.in_(latest),
            not_removed,
            c.value.is_not(None),
            ~uploads.c.withdrawn,
            proposals.c.annotation.is_(None),
        )
    )
    rows = tx.fetch_all(query.order_by(c.embryo_id))
    in_uploads = files.c.upload_id.in_(query.with_only_columns(proposals.c.upload_id))
    digests = {(f["upload_id"], f["name"]): f["digest"] for f in tx.find_rows(files, in_uploads)}
    examples = []
    for row in rows:
        graded = decode_json(row["graded"], GradingResult)
        digest = graded and digests.get((row["upload_id"], graded.image.as_posix()))
        if graded and digest and split_grade(row["value"], scale):
            image = (tx.blobs.get_path(digest), graded.image.suffix)
            examples.append(
                ConfirmedExample(
                    row["embryo_id"], row["patient_id"], *image, row["value"], row["blind"]
                )
            )
    return examples


def start_training(clinic: Clinic, actor: Actor, method: str = "deep") -> Job:
    """Queue the training of a grader with `method`. The result is registered inactive."""
    with clinic.begin_write(actor, Permission.MODELS) as tx:
        examples = list_confirmed_examples(tx)
        test_count = sum(example.held_out for example in examples)
        if len(examples) < MIN_EXAMPLES or not 0 < test_count < len(examples):
            raise Conflict(
                f"Training needs {MIN_EXAMPLES} confirmed grades on stills, with a fifth of the "
                f"patients held out. There are {len(examples)}, and {test_count} held out."
            )
        payload = {"method": validate_text("method", method)}
        tx.write_audit("train model", changes=payload)
        return enqueue_job(tx, JobKind.TRAIN, payload)


def compare_graders(
    examples: Sequence[ConfirmedExample],
    new: Sequence[GradingResult],
    old: Sequence[GradingResult],
    against: str,
    scale: Sequence[str],
) -> GraderComparison:
    truth = [split_grade(example.grade, scale) for example in examples]
    predictions = [[split_grade(graded, scale) for graded in results] for results in (new, old)]
    parts = []
    for part in (*LEVELS, "grade"):
        if rows := [row for row, known in enumerate(truth) if part in known]:
            table = [
                [grades[row].get(part, "") for row in rows] for grades in (truth, *predictions)
            ]
            codes = np.unique(table, return_inverse=True)[1].reshape(3, -1)
            parts.append(_compare_part(part, codes, [examples[row].patient_id for row in rows]))
    cautions = []
    if len(examples) < MIN_SUBJECTS:
        cautions.append(f"Only {len(examples)} embryos were held out, which is too few to rely on.")
    if unblinded := sum(not example.blind for example in examples):
        cautions.append(
            f"{unblinded} of the grades were given with a proposal in view, which favours the "
            "model that made it."
        )
    return GraderComparison(
        against, len({e.patient_id for e in examples}), tuple(parts), tuple(cautions)
    )


def _compare_part(part: str, codes: Codes, patients: Sequence[int]) -> PartComparison:
    truth, new, old = codes

    def compute_kappa(predicted: Codes) -> Estimate | None:
        counts = np.zeros((codes.max() + 1,) * 2)
        np.add.at(counts, (truth, predicted), 1)
        return compute_cohen_kappa(counts)

    gains, n = (new == truth).astype(float) - (old == truth), len(truth)
    gain = Estimate(float(gains.mean()), None, None)
    if len(set(patients)) > 1 and np.ptp(gains):
        variance = compute_sum_variance((gains - gain.estimate) / n, encode_patients(patients, n))
        gain = compute_wald_interval(gain.estimate, variance, -1, 1)
    agreements = (float((predicted == truth).mean()) for predicted in (new, old))
    return PartComparison(
        part, n, compute_kappa(new), compute_kappa(old), next(agreements), next(agreements), gain
    )

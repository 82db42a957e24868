"""The stager's training pipeline: load labelled recordings, cross-validate, fit and save."""

import hashlib
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path

from ivfkit.domain.errors import InputError
from ivfkit.imaging.network import Segmenter
from ivfkit.io.model_file import ModelCard, ModelFile, write_model
from ivfkit.io.recordings.discovery import Recording
from ivfkit.io.recordings.timing import TimingError, TimingOptions, find_sidecar_file
from ivfkit.timelapse.annotation_reader import AnnotationRow, read_phases
from ivfkit.timelapse.trained_stager import FEATURES_VERSION, TASK
from ivfkit.timelapse.training.dataset import (
    LabelConflictError,
    LabelledRecording,
    build_labelled_recording,
)
from ivfkit.timelapse.training.evaluation import assign_patient_folds, evaluate_stagers
from ivfkit.timelapse.training.fitting import fit_stager
from ivfkit.timelapse.training.results import ExcludedRecording, StagerReport, StagerScores

_MIN_RELIABLE_PATIENTS = 20
_NANTES_NAME = re.compile(r"([A-Z]+\d+)(-\d+)+")
_SLIDE_NAME = re.compile(r"(D[\d.]+_S\d+).*")


@dataclass
class StagerDataset:
    """The usable `samples`, and the excluded recordings as in `StagerReport`."""

    samples: list[LabelledRecording] = field(default_factory=list)
    flagged: list[ExcludedRecording] = field(default_factory=list)
    unreadable: list[ExcludedRecording] = field(default_factory=list)
    unlabelled: list[str] = field(default_factory=list)
    has_unknown_patient: bool = False

    @property
    def patient_count(self) -> int:
        return len({sample.patient for sample in self.samples})


def load_stager_dataset(
    recordings: Sequence[Recording],
    rows: Sequence[AnnotationRow | None] | None,
    timing: TimingOptions,
    network: Segmenter,
    progress: Callable[[int, int], None] | None,
) -> StagerDataset:
    """Return `recordings` labelled by `rows`, or by their phase files if `rows` is `None`."""
    dataset = StagerDataset()
    for index, recording in enumerate(recordings):
        row, name = rows[index] if rows else None, recording.name
        phases_path = find_sidecar_file(recording, f"{Path(name).name}_phases.csv", "annotations")
        patient = _infer_patient(recording, row, recordings)
        try:
            events = row.events if row else {}
            spans = read_phases(phases_path) if phases_path and rows is None else {}
            if events or spans:
                group = patient or name
                sample = build_labelled_recording(recording, group, events, spans, timing, network)
                dataset.samples.append(sample)
                dataset.has_unknown_patient |= patient is None
            else:
                dataset.unlabelled.append(name)
        except LabelConflictError as error:
            dataset.flagged.append(ExcludedRecording(name, str(error)))
        except InputError as error:
            if isinstance(error, TimingError) and not dataset.samples and not dataset.flagged:
                raise
            dataset.unreadable.append(ExcludedRecording(name, str(error)))
        if progress:
            progress(index + 1, len(recordings))
    return dataset


def train_and_save_stager(
    dataset: StagerDataset, network: Segmenter, output: Path, seed: int
) -> StagerReport:
    """Write a stager fitted to all of `dataset` to `output`, and return its cross-validation."""
    _check_patient_count(dataset)
    samples, folds = dataset.samples, assign_patient_folds(dataset.samples, seed)
    held_out, starter, clock = evaluate_stagers(samples, folds)
    counts = {
        "recordings": len(samples),
        "patients": dataset.patient_count,
        "frames": sum(len(sample.series.hours) for sample in samples),
    }
    card = ModelCard(
        task=TASK,
        description="Times morphokinetic events as one lab annotates them.",
        preprocessing={"cues": FEATURES_VERSION, "network": network.name},
        data_hash=_compute_data_hash(samples),
        counts=counts,
        held_out=asdict(held_out),
        seed=seed,
    )
    write_model(ModelFile(card, fit_stager(samples).arrays), output)
    return StagerReport(
        held_out=held_out,
        starter=starter,
        clock=clock,
        **counts,
        folds=len(set(folds)),
        flagged=tuple(dataset.flagged),
        unreadable=tuple(dataset.unreadable),
        unlabelled=tuple(dataset.unlabelled),
        cautions=tuple(_iter_cautions(dataset, held_out, starter)),
    )


def _infer_patient(
    recording: Recording, row: AnnotationRow | None, recordings: Sequence[Recording]
) -> str | None:
    """Return the patient from `row`, a Nantes or slide name, or the directory if those differ."""
    if row and row.patients:
        return row.patients[0]
    match = _NANTES_NAME.fullmatch(recording.name) or _SLIDE_NAME.fullmatch(recording.series or "")
    if match:
        return match[1]
    return str(recording.folder) if any(r.folder != recording.folder for r in recordings) else None


def _check_patient_count(dataset: StagerDataset) -> None:
    if dataset.patient_count >= 2:
        return
    conflict = "Its labels contradict its frames."
    lines = [
        "Fitting and testing a stager requires valid annotations for at least 2 patients, "
        f"and these have {dataset.patient_count}.",
        *(f"{item.embryo}: {conflict} {item.reason}" for item in dataset.flagged[:20]),
        *(f"{item.embryo}: {item.reason}" for item in dataset.unreadable[:20]),
    ]
    if dataset.unlabelled:
        lines.append(
            f"{', '.join(dataset.unlabelled[:5])}: No labels. Give {{parameter}}, or put "
            "NAME_phases.csv beside each recording."
        )
    raise InputError("\n".join(lines), parameter="annotations" if dataset.unlabelled else None)


def _iter_cautions(
    dataset: StagerDataset, trained: StagerScores, starter: StagerScores
) -> Iterator[str]:
    count, minimum = dataset.patient_count, _MIN_RELIABLE_PATIENTS
    if count < minimum:
        yield f"These figures rest on {count} patients. Under {minimum}, they say little."
    if dataset.has_unknown_patient:
        yield (
            "Nothing says whose some recordings are, so each counts as a patient of its own. If "
            "there are siblings, the figures are too high: give a `patient` column."
        )
    accuracy, baseline = trained.frame_accuracy, starter.frame_accuracy
    if accuracy and baseline and accuracy.estimate <= baseline.estimate:
        yield "The trained stager did no better than the starter. Annotate more before you use it."


def _compute_data_hash(samples: Sequence[LabelledRecording]) -> str:
    digest = hashlib.sha256()
    for sample in samples:
        for array in (sample.labels.hours, sample.labels.phases, sample.series.change):
            digest.update(array.tobytes())
    return digest.hexdigest()

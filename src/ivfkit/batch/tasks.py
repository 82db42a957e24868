"""The batch jobs, and the digests by which a later run recognises a finished item."""

import hashlib
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, fields
from functools import cache, lru_cache
from importlib.metadata import version
from pathlib import Path
from typing import Any, ClassVar

from ivfkit.batch import discovery
from ivfkit.domain.errors import InputError
from ivfkit.grading.pipeline import grade_files
from ivfkit.grading.report import build_grade_row
from ivfkit.grading.results import GradingResult, GradingStatus
from ivfkit.imaging.inference import requested_provider, use_gpu
from ivfkit.io.image_discovery import EmbryoFiles
from ivfkit.io.model_file import SHIPPED_MODEL_DIRECTORY
from ivfkit.io.recordings.discovery import Recording
from ivfkit.io.recordings.timing import TimingError
from ivfkit.timelapse import results as timelapse
from ivfkit.timelapse.annotator import Annotator, create_annotator

type Row = dict[str, object]
"""A row of `-o results.csv`, with `provider` and `fault` (None, or what could not be read)."""

_SHIPPED_FILES = (
    SHIPPED_MODEL_DIRECTORY / "segmenter.ivfkit",
    SHIPPED_MODEL_DIRECTORY / "grader.ivfkit",
    SHIPPED_MODEL_DIRECTORY / "durations.json",
)
_get_package_version = cache(version)


@dataclass(frozen=True)
class BatchJob[Item](ABC):
    """The options of one command. It is pickled for each task, so it holds no open model."""

    gpu: bool
    kind: ClassVar[str]
    source_column: ClassVar[str]

    @property
    def options(self) -> dict[str, Any]:
        """The fields that affect the rows: all but `gpu`."""
        return {field.name: getattr(self, field.name) for field in fields(self)[1:]}

    @property
    def batch_size(self) -> int:
        """The number of items in a task of about one second."""
        return 1

    def compute_version(self) -> str:
        """Return a digest of the package version, the models and `options`."""
        inputs = map(_fingerprint_option, (*_SHIPPED_FILES, *self.options.values()))
        return str(_hash_values(_get_package_version("ivfkit"), *inputs))

    def compute_key(self, item: Item) -> int:
        return _hash_values(self.get_name(item))

    def compute_stamp(self, item: Item, job_version: str) -> int:
        """Return a digest of `job_version` and the name, size and mtime of each file of `item`."""
        try:
            states = sorted(map(_stat_file, self.list_files(item)))
        except InputError, OSError:  # the worker gets the same error, and reports it
            states = []
        return _hash_values(job_version, self.get_name(item), states)

    def run_task(self, job_version: str, items: Sequence[Item]) -> list[Row]:
        """Return a row for each of `items`. An item that raises gets a row with a `fault`."""
        if self.compute_version() != job_version:
            raise InputError(
                "A worker has another version of ivfkit or of a model than this run began with. "
                "Install the same everywhere, and run again to resume."
            )
        try:
            with use_gpu(self.gpu):
                return self.compute_rows(items)
        except Exception as error:
            with use_gpu(self.gpu):
                self.compute_rows([])  # raises if the cause is a model or an option
            if len(items) > 1:
                return [row for item in items for row in self.run_task(job_version, [item])]
            return [self.create_fault_row(items[0], f"It could not be processed: {error!r}")]

    @abstractmethod
    def find_items(self, paths: Sequence[Path]) -> Iterator[Item]: ...

    @abstractmethod
    def get_name(self, item: Item) -> str:
        """Return a unique name for `item`. Stored keys are its digest, so it must not change."""

    @abstractmethod
    def list_files(self, item: Item) -> Iterable[Path]: ...

    @abstractmethod
    def compute_rows(self, items: Sequence[Item]) -> list[Row]: ...

    @abstractmethod
    def create_fault_row(self, item: Item, reason: str) -> Row: ...


@dataclass(frozen=True)
class GradingJob(BatchJob[EmbryoFiles]):
    model: Path | None
    pixel_size_um: float | None
    kind, source_column = "grade", "image"

    @property
    def batch_size(self) -> int:
        return 16 if self.model is None else 64  # each task opens the model again

    def find_items(self, paths: Sequence[Path]) -> Iterator[EmbryoFiles]:
        return discovery.iterate_stills(paths)

    def get_name(self, item: EmbryoFiles) -> str:
        # E1.jpg, F0/E1.jpg and E1/F0.jpg all have the embryo name E1, and need separate rows.
        name, parent = item.folder / item.name, item.planes[0].parent
        if parent == item.folder:
            return str(name)
        return f"{name} ({'its own folder' if parent == name else 'a folder for each plane'})"

    def list_files(self, item: EmbryoFiles) -> Iterable[Path]:
        return item.planes

    def compute_rows(self, items: Sequence[EmbryoFiles]) -> list[Row]:
        results = grade_files(items, **self.options)
        return [_create_grade_row(result, requested_provider.get()) for result in results]

    def create_fault_row(self, item: EmbryoFiles, reason: str) -> Row:
        result = GradingResult(
            image=item.planes[0],
            embryo=item.name,
            status=GradingStatus.UNREADABLE,
            reason=reason,
            planes=item.planes,
            folder=item.folder,
            unreadable=(reason,),
            model="",
        )
        return _create_grade_row(result, None)


@dataclass(frozen=True, kw_only=True)
class AnnotationJob(BatchJob[Recording]):
    times: Path | None
    interval: float | None
    start: float | None
    until: float | None
    grade_at: float | None
    model: Path | None
    network: Path | None
    grader: Path | None
    every_frame: bool
    kind, source_column = "annotate", "source"

    def find_items(self, paths: Sequence[Path]) -> Iterator[Recording]:
        return discovery.iterate_recordings(paths)

    def get_name(self, item: Recording) -> str:
        return str(item.source / Path(item.name).name)

    def list_files(self, item: Recording) -> Iterable[Path]:
        return discovery.iterate_recording_files(item, self.times)

    def compute_rows(self, items: Sequence[Recording]) -> list[Row]:
        annotator = _get_annotator(self, self.compute_version())
        try:
            results = [annotator.annotate(item, {}) for item in items]
        except TimingError as error:
            return [self.create_fault_row(item, str(error)) for item in items]
        return [_create_annotation_row(result, annotator.network.provider) for result in results]

    def create_fault_row(self, item: Recording, reason: str) -> Row:
        result = timelapse.Annotation(
            embryo=item.name,
            status=timelapse.AnnotationStatus.UNREADABLE,
            reason=reason,
            source=item.source,
            folder=item.folder,
        )
        return _create_annotation_row(result, None)


@lru_cache(maxsize=1)
def _get_annotator(job: AnnotationJob, job_version: str) -> Annotator:
    return create_annotator(**job.options)


def _create_grade_row(result: GradingResult, provider: str | None) -> Row:
    extra = {"provider": provider, "fault": " ".join(result.unreadable) or None}
    return {"patient": result.folder.name, **build_grade_row(result), **extra}


def _create_annotation_row(result: timelapse.Annotation, provider: str | None) -> Row:
    from ivfkit.timelapse.report.tables import build_annotation_row  # Polars is slow to import

    extra = {"source": str(result.source), "model": result.model, "provider": provider}
    return {**build_annotation_row(result), **extra, "fault": " ".join(result.faults) or None}


def _hash_values(*values: object) -> int:
    digest = hashlib.blake2b(ascii(values).encode(), digest_size=8).digest()
    return int.from_bytes(digest, signed=True)


def _stat_file(file: Path) -> tuple[str, int, int]:
    try:
        status = file.stat()
    except OSError:
        return file.name, -1, -1
    return file.name, status.st_size, status.st_mtime_ns


def _fingerprint_option(option: object) -> object:
    """Return the content hash if `option` is a file, and otherwise its normalised value."""
    if not isinstance(option, Path):
        return float(option) if isinstance(option, int) else option
    try:
        # The tables in a directory of frame times are part of each recording's stamp.
        return "folder" if option.is_dir() else _hash_file(option, _stat_file(option))
    except OSError as error:
        raise InputError(f"{option} cannot be opened: {error.strerror}.") from error


@lru_cache(maxsize=16)
def _hash_file(file: Path, cache_key: object) -> str:
    with file.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()

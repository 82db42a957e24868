"""`ivfkit grade` and `ivfkit annotate` over an archive, with `-o results.parquet`."""

import os
from collections.abc import Callable, Iterable
from pathlib import Path

from ivfkit.batch.discovery import resolve_roots
from ivfkit.batch.executors import select_executor
from ivfkit.batch.runner import ArchiveSummary, run_job
from ivfkit.batch.tasks import AnnotationJob, GradingJob
from ivfkit.domain.options import AnyPath


def grade_archive(
    images: AnyPath | Iterable[AnyPath],
    *,
    output: AnyPath,
    model: AnyPath | None = None,
    pixel_size_um: float | None = None,
    cluster: str | None = None,
    tls: AnyPath | None = None,
    gpu: bool = False,
    progress: Callable[[int, int], None] | None = None,
) -> ArchiveSummary:
    """Grade `images` into the Parquet file `output`, resuming it, and return the counts.

    Tasks run on every local core, or on the Dask scheduler at `cluster`, whose workers must see the
    same paths. `tls` is a directory with ca.pem, cert.pem and key.pem. `gpu` requires CUDA.
    """
    executor = select_executor(cluster, _make_absolute(tls))
    job = GradingJob(gpu, _make_absolute(model), pixel_size_um)
    return run_job(job, _resolve_inputs(images), Path(output), executor, progress)


def annotate_archive(
    recordings: AnyPath | Iterable[AnyPath],
    *,
    output: AnyPath,
    times: AnyPath | None = None,
    interval: float | None = None,
    start: float | None = None,
    until: float | None = None,
    grade_at: float | None = None,
    model: AnyPath | None = None,
    segmenter: AnyPath | None = None,
    grader: AnyPath | None = None,
    every_frame: bool = False,
    cluster: str | None = None,
    tls: AnyPath | None = None,
    gpu: bool = False,
    progress: Callable[[int, int], None] | None = None,
) -> ArchiveSummary:
    """Annotate `recordings` into `output` as `grade_archive` grades, and return the counts."""
    executor = select_executor(cluster, _make_absolute(tls))
    job = AnnotationJob(
        gpu,
        times=_make_absolute(times),
        interval=interval,
        start=start,
        until=until,
        grade_at=grade_at,
        model=_make_absolute(model),
        network=_make_absolute(segmenter),
        grader=_make_absolute(grader),
        every_frame=every_frame,
    )
    return run_job(job, _resolve_inputs(recordings), Path(output), executor, progress)


def _resolve_inputs(inputs: AnyPath | Iterable[AnyPath]) -> tuple[Path, ...]:
    return resolve_roots(map(Path, [inputs] if isinstance(inputs, str | os.PathLike) else inputs))


def _make_absolute(path: AnyPath | None) -> Path | None:
    return None if path is None else Path(path).absolute()

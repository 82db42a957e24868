"""One run of a batch job. Only the tasks in flight are held in memory."""

import os
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import AbstractContextManager
from dataclasses import dataclass
from itertools import batched
from pathlib import Path

from ivfkit.batch.executors import TaskExecutor
from ivfkit.batch.result_store import open_result_store
from ivfkit.batch.tasks import BatchJob, Row
from ivfkit.domain.errors import InputError
from ivfkit.io.files import escape_surrogates

MAX_ITEMS = 10_000_000
MAX_LISTED_FAULTS = 100
SAVE_INTERVAL_SECONDS = 1.0
_THREAD_COUNT_INTERVAL_SECONDS = 5

type _Batch[Item] = Sequence[tuple[Item, int]]  # items with their stamps


@dataclass(frozen=True)
class ArchiveSummary:
    """The counts of a run: of the `items` found, `done` were processed and the rest `unchanged`.

    `failed` of those done have a fault, and `faults` lists the first `MAX_LISTED_FAULTS`. `rows` is
    the length of `output`, including rows of inputs that were not given this time. `gone` is the
    length of NAME.gone.parquet, which has the rows of missing inputs.
    """

    output: Path
    items: int
    done: int
    unchanged: int
    failed: int
    faults: tuple[str, ...]
    rows: int
    gone: int


def run_job[Item](
    job: BatchJob[Item],
    paths: Sequence[Path],
    output: Path,
    executor: AbstractContextManager[TaskExecutor],
    progress: Callable[[int, int], None] | None = None,
) -> ArchiveSummary:
    """Process the items under `paths` that `output` lacks or has stale, and return the counts."""
    version = job.compute_version()
    with open_result_store(output, job.kind) as store:
        is_resumed = store.row_count > 0

        def is_due(item: Item) -> bool:
            return not is_resumed or not store.is_finished(
                job.compute_key(item), job.compute_stamp(item, version)
            )

        item_count = due_count = 0
        for item in job.find_items(paths):
            if is_resumed:
                store.mark_seen(job.compute_key(item))
            item_count, due_count = item_count + 1, due_count + is_due(item)
            if item_count > MAX_ITEMS:
                raise InputError(f"There are over {MAX_ITEMS:,} items. Give a part of the archive.")
        if not item_count:
            raise InputError(f"There is nothing to {job.kind} in the given paths.")

        done, failed, faults, saved_at = 0, 0, [], time.monotonic()
        due_items = filter(is_due, job.find_items(paths))
        stamped = ((item, job.compute_stamp(item, version)) for item in due_items)
        batches = batched(stamped, job.batch_size, strict=False)
        try:
            for batch, rows in (
                _execute_batches(job, version, batches, executor) if due_count else ()
            ):
                for (item, stamp), row in zip(batch, rows, strict=True):
                    # Parquet cannot hold file names that are not UTF-8.
                    cells = {
                        k: escape_surrogates(v) if isinstance(v, str) else v for k, v in row.items()
                    }
                    store.add_row(cells | {"item_key": job.compute_key(item), "input_stamp": stamp})
                    if row["fault"] is not None and (failed := failed + 1) <= MAX_LISTED_FAULTS:
                        faults.append(escape_surrogates(f"{job.get_name(item)}: {row['fault']}"))
                done += len(rows)
                if time.monotonic() - saved_at > SAVE_INTERVAL_SECONDS:
                    store.save_part()
                    saved_at = time.monotonic()
                if progress:
                    progress(done, max(due_count, done))
        finally:
            store.save_part()
        roots = frozenset(paths)
        store.mark_gone(
            job.source_column,
            lambda path: not roots.isdisjoint((path, *path.parents)) or not os.path.lexists(path),
        )
        counts = item_count, done, item_count - due_count, failed
        return ArchiveSummary(output, *counts, tuple(faults), *store.merge_parts())


def _execute_batches[Item](
    job: BatchJob[Item],
    version: str,
    batches: Iterator[_Batch[Item]],
    executor: AbstractContextManager[TaskExecutor],
) -> Iterator[tuple[_Batch[Item], list[Row]]]:
    """Yield each batch with its rows as it finishes, and an empty one at least every second."""
    running: dict[Future[list[Row]], _Batch[Item]] = {}
    crashed: list[tuple[Item, int]] = []
    with executor as workers:

        def submit_batch(batch: _Batch[Item]) -> None:
            running[workers.submit(job.run_task, version, [item for item, _ in batch])] = batch

        thread_count, counted_at, is_isolated = workers.count_threads(), time.monotonic(), False
        while True:
            if time.monotonic() - counted_at > _THREAD_COUNT_INTERVAL_SECONDS:
                thread_count, counted_at = workers.count_threads(), time.monotonic()
            # A crash fails every running task, so retry their items one at a time.
            if not running and (is_isolated := bool(crashed)):
                submit_batch([crashed.pop()])
            while not (crashed or is_isolated) and len(running) <= 2 * thread_count:
                if not (batch := next(batches, None)):
                    break
                submit_batch(batch)
            if not running:
                return
            for future in wait(running, SAVE_INTERVAL_SECONDS, FIRST_COMPLETED).done:
                batch = running.pop(future)
                if not isinstance(future.exception(), workers.crash_error):
                    yield batch, future.result()
                elif is_isolated:
                    yield batch, [job.create_fault_row(batch[0][0], "It crashed its worker.")]
                else:
                    crashed += batch
            yield [], []

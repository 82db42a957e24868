"""Parallel execution of independent fits. Results do not depend on the worker count."""

import warnings
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from threadpoolctl import threadpool_limits

ProgressCallback = Callable[[int, int], None]
MAX_WORKERS = 8


def ignore_progress(done: int, total: int) -> None:
    """Discard a progress update."""


def run_in_processes[Result](
    tasks: Sequence[Callable[[], Result]],
    is_large: bool,
    progress: ProgressCallback = ignore_progress,
) -> list[Result]:
    """Return the results of GIL-bound `tasks` in order; they run serially unless `is_large`."""
    import joblib

    if not is_large or _get_worker_count() == 1:
        with threadpool_limits(1):
            return _collect_results((task() for task in tasks), len(tasks), progress)
    with joblib.parallel_config("loky", inner_max_num_threads=1):
        # Without `max_nbytes=None`, joblib would pass patients' rows through temporary files.
        pool = joblib.Parallel(_get_worker_count(), return_as="generator", max_nbytes=None)
        return _collect_results(
            pool(joblib.delayed(task)() for task in tasks), len(tasks), progress
        )


def run_in_threads(
    tasks: Sequence[Callable[[], Any]], progress: ProgressCallback = ignore_progress
) -> list[Any]:
    """Return the results of `tasks`, which should release the GIL, in order."""
    # scikit-learn changes the global warning filters, and threads can leave them changed.
    with (
        warnings.catch_warnings(),
        threadpool_limits(1),
        ThreadPoolExecutor(_get_worker_count()) as pool,
    ):
        return _collect_results(pool.map(lambda task: task(), tasks), len(tasks), progress)


def _get_worker_count() -> int:
    import joblib

    return min(int(joblib.cpu_count()), MAX_WORKERS)


def _collect_results[Result](
    results: Iterable[Result], total: int, progress: ProgressCallback
) -> list[Result]:
    collected = []
    for result in results:
        collected.append(result)
        progress(len(collected), total)
    return collected

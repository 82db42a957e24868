"""A thread pool for images: decoding, OpenCV and inference all release the interpreter lock."""

import os
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor

MAX_THREADS = 8  # above this the interpreter lock limits throughput


def get_thread_count() -> int:
    return min(os.process_cpu_count() or 1, MAX_THREADS)


def map_in_threads[In, Out](function: Callable[[In], Out], items: Iterable[In]) -> Iterator[Out]:
    """Yield `function` of each of `items` in order, reading at most four items a thread ahead."""
    thread_count = get_thread_count()
    with ThreadPoolExecutor(thread_count) as pool:
        yield from pool.map(function, items, buffersize=4 * thread_count)

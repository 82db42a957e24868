"""Time and memory measurement of a process or a call, shared by the benchmarks."""

import subprocess
import sys
import time
from collections.abc import Callable
from typing import Any, NamedTuple

# A child inherits its parent's peak memory, so a minimal launcher spawns the measured process.
_LAUNCHER = """
import os, sys, time
start = time.perf_counter()
_, status, used = os.wait4(os.posix_spawnp(sys.argv[1], sys.argv[1:], os.environ), 0)
cost = time.perf_counter() - start, used.ru_utime + used.ru_stime, used.ru_maxrss
print("\\n", *cost, file=sys.stderr)
sys.exit(bool(status))
"""
_MEGABYTE = 2**20 if sys.platform == "darwin" else 2**10


class Cost(NamedTuple):
    """`wall` and `cpu` are in seconds. `megabytes` is the largest process's peak resident size."""

    wall: float
    cpu: float
    megabytes: float | None = None
    result: Any = None


def measure_process(*arguments: object, capture: bool = False) -> Cost:
    """Return the cost of a new process. With `capture`, `result` is its standard output."""
    completed = subprocess.run(
        [sys.executable, "-S", "-c", _LAUNCHER, *map(str, arguments)],
        stdout=subprocess.PIPE if capture else subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        text=True,
    )
    stderr, _, cost = completed.stderr.rstrip().rpartition("\n")
    if completed.returncode:
        raise SystemExit(f"{' '.join(map(str, arguments))} failed:\n{stderr}")
    wall, cpu, peak = map(float, cost.split())
    return Cost(wall, cpu, peak / _MEGABYTE, completed.stdout)


def measure_command(*arguments: object, capture: bool = False) -> Cost:
    """Return the cost of `ivfkit` with `arguments`, from a cold start."""
    return measure_process(sys.executable, "-m", "ivfkit", *arguments, capture=capture)


def measure_call(function: Callable[[], object]) -> Cost:
    """Return the cost and result of calling `function` in this process."""
    wall, cpu = time.perf_counter(), time.process_time()
    result = function()
    return Cost(time.perf_counter() - wall, time.process_time() - cpu, result=result)

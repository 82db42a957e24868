"""Archives on two cores, locally and on Dask: python benchmarks/archives.py [DATA] [--only PART]

It needs Linux.
"""

import argparse
import os
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import polars as pl
from measuring import measure_call, measure_process

import ivfkit
from ivfkit.batch import executors
from ivfkit.batch.runner import run_job
from ivfkit.batch.tasks import GradingJob

DATA = Path(__file__).parents[2] / "shared" / "data"
LOOPBACK = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
NETWORK_RECORDINGS = 180_000
STILL_COPIES, RECORDING_COPIES = 6, 5
ITEMS = (1_000, 10_000, 100_000)
LAYOUTS = {"100 a folder": 100, "one folder": max(ITEMS)}


@contextmanager
def start_two_workers(root):
    from distributed import Client

    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = str(probe.getsockname()[1])
    address = f"tcp://127.0.0.1:{port}"
    worker = ["worker", address, "--nthreads", "1", "--no-nanny", "--local-directory", root]
    silenced = {"stderr": subprocess.DEVNULL, "env": os.environ | {"OPENBLAS_NUM_THREADS": "1"}}
    processes = [
        subprocess.Popen([sys.executable, "-m", "dask", *command, *LOOPBACK], **silenced)
        for command in (["scheduler", "--port", port], worker, worker)
    ]
    try:
        with Client(address, timeout=120) as dask_client:
            dask_client.wait_for_workers(2, timeout=120)
        yield address
    finally:
        for child in processes:
            child.kill()
            child.wait()


def link_copies(sources, directory, copies):
    common = os.path.commonpath(sources)
    for copy in range(copies):
        for source in sources:
            target = directory / f"P{copy}" / source.relative_to(common)
            target.parent.mkdir(parents=True, exist_ok=True)
            target.symlink_to(source.absolute())
    return directory


def measure_rates(name, function, archive, directory, address, **options):
    """Print items per second of the plain, local and cluster runs, and return the last."""

    def run_archive(inputs, **cluster_options):
        output = directory.parent / f"{time.time_ns()}.parquet"
        result = archive(inputs, output=output, **options, **cluster_options)
        assert not result.failed, result.faults
        return result.done

    rates = []
    for command in (
        lambda inputs: len(function(inputs, **options)),
        run_archive,
        lambda inputs: run_archive(inputs, cluster=address),
    ):
        command(directory / "P0")  # loads the models
        cost = measure_call(lambda command=command: command(directory))
        rates.append(cost.result / cost.wall)
    share = rates[2] / max(rates[:2])
    print(f"{name:12}", *(f"{rate:12.2f}" for rate in rates), f"{share:10.0%}")
    return rates[2]


class ConstantGradingJob(GradingJob):
    """Returns realistic rows without reading the files, so that only the client is measured."""

    batch_size = 200

    def compute_rows(self, items):
        rng = np.random.default_rng()
        numbers = [name for name, value in self.template.items() if isinstance(value, float)]
        return [
            self.template
            | {"patient": item.folder.name, "embryo": item.name, "image": str(item.planes[0])}
            | dict(zip(numbers, rng.random(len(numbers)).tolist(), strict=True))
            for item in items
        ]


def run_client(directory, address, example):
    ConstantGradingJob.template = pl.read_parquet(example).row(0, named=True)
    job, output = ConstantGradingJob(False, None, None), Path(f"{directory}.parquet")
    print(run_job(job, [Path(directory)], output, executors.select_executor(address, None)).done)


def measure_memory(root, address, image, counts):
    """Print the peak memory of a first run, and of a resumed one after 1% of files change."""
    example = ivfkit.grade_archive(image, output=root / "example.parquet").output
    print(f"The client's peak MB and CPU seconds\n{'items':>23} {'first run':>14} {'resumed':>14}")
    for layout, size in LAYOUTS.items():
        for count in counts:
            directory, cells = root / f"{size}-{count}", []
            files = [directory / f"P{index // size}" / f"E{index}.jpg" for index in range(count)]
            for changed in (files, files[::100]):
                for file in changed:
                    file.parent.mkdir(parents=True, exist_ok=True)
                    file.touch()
                arguments = sys.executable, __file__, "--client", directory, address, example
                cost = measure_process(*arguments, capture=True)
                assert int(cost.result) == len(changed)
                cells.append(f"{cost.megabytes:8.0f} {cost.cpu:5.1f}")
            print(f"{layout:14}{count:9,}", *cells, flush=True)


def measure_speed(root, address, stills, frames):
    print(f"{'a second':12} {'command':>12} {'archive':>12} {'two workers':>12} {'kept':>10}")
    directory = link_copies(stills, root / "s", STILL_COPIES)
    measure_rates("stills", ivfkit.grade, ivfkit.grade_archive, directory, address)
    directory, clock = (
        link_copies(frames, root / "r", RECORDING_COPIES),
        {"interval": 15, "start": 1},
    )
    rate = measure_rates(
        "recordings", ivfkit.annotate, ivfkit.annotate_archive, directory, address, **clock
    )
    hours = 2 * NETWORK_RECORDINGS / rate / 3600
    print(f"\n{2 / rate:.2f} core-seconds a recording of {len(frames) // 2} frames.")
    spans = ", ".join(f"{hours / cores:.1f} h on {cores}" for cores in (2, 16, 64))
    print(f"{NETWORK_RECORDINGS:,} take {hours:.0f} core-hours: {spans} cores.\n")


def main(options):
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:2])
    stills = sorted((options.data / "blastocysts" / "bovine").glob("*.jpg"))[:64]
    frames = sorted((options.data / "timelapse" / "nantes" / "recordings").glob("*/*.jp*g"))
    with tempfile.TemporaryDirectory() as root, start_two_workers(root) as address:
        if options.only != "memory":
            measure_speed(Path(root), address, stills, frames)
        if options.only != "speed":
            measure_memory(Path(root), address, stills[0], options.items)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", nargs="?", type=Path, default=DATA)
    parser.add_argument("--only", choices=("speed", "memory"))
    parser.add_argument("--items", nargs="+", type=int, default=ITEMS, help="sizes for memory")
    parser.add_argument("--client", nargs=3, help=argparse.SUPPRESS)
    options = parser.parse_args()
    run_client(*options.client) if options.client else main(options)

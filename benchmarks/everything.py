"""Every command and its Python function on a small input, a usual one and ten times the usual.

python benchmarks/everything.py [--seed N] [WORD...]

Each WORD selects the benchmarks whose names contain it. Inputs are synthetic, with a random seed by
default. Commands are timed from a cold start, and functions after a warm-up call. See `routes`,
`workbench` and `records` for the clinic, and `archives` and `federation` for distributed runs.
"""

import argparse
import io
import shlex
import tempfile
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache, partial
from pathlib import Path

import numpy as np
import polars as pl
import synthetic_images as images
import synthetic_tables as tables
from measuring import measure_call, measure_command

import ivfkit

CSV_BASELINE = ("Polars reading it", pl.read_csv)
DECODING_BASELINE = ("decoding", images.decode_images)
DIRECTORY_INPUTS = (images.write_stills, images.write_recordings, images.write_first_days)
TIMING = {"interval": images.INTERVAL_MINUTES, "start": images.START_HOURS}
TIMING_ARGUMENTS = " ".join(f"--{name} {value}" for name, value in TIMING.items())


@dataclass(frozen=True)
class Benchmark:
    """In `arguments`, `{0}` is the input and `{out}` a temporary path. `call` takes the input."""

    name: str
    create_input: Callable
    sizes: tuple[int, int]
    unit: str
    arguments: str
    call: Callable[[Path], object] | None = None
    baseline: tuple[str, Callable[[Path], object]] | None = None

    def with_output_file(self, suffix, sizes=None, baseline=None):
        """Return this benchmark with the command writing a `suffix` file, and no Python call."""
        arguments = self.arguments.replace("--json", f"-o {{out}}.{suffix}")
        name, sizes = f"{self.name}, to {suffix.upper()}", sizes or self.sizes
        return replace(
            self, name=name, sizes=sizes, arguments=arguments, call=None, baseline=baseline
        )

    def with_terminal_output(self, sizes):
        arguments, name = self.arguments.replace("--json", ""), f"{self.name}, to the terminal"
        return replace(self, name=name, sizes=sizes, arguments=arguments, call=None, baseline=None)


def iter_image_benchmarks(output):
    still_input = (images.write_stills, (1, 12), "images")
    grade = Benchmark("grade", *still_input, "grade {0} --json", ivfkit.grade, DECODING_BASELINE)
    rank = Benchmark("rank", *still_input, "rank {0} --json", ivfkit.rank, DECODING_BASELINE)
    annotate = Benchmark(
        *("annotate", images.write_recordings, (1, 1), "recordings"),
        f"annotate {{0}} {TIMING_ARGUMENTS} --json",
        partial(ivfkit.annotate, **TIMING),
        DECODING_BASELINE,
    )
    yield from (
        grade,
        rank,
        rank.with_output_file("html"),
        annotate,
        annotate.with_output_file("pdf"),
    )

    def create_grader_benchmark(method, **budget):
        options = {"method": method, "target": "grade", "group": "patient", **budget}
        arguments = " ".join(f"--{name} {value}" for name, value in options.items())
        return Benchmark(
            f"train grader, {method}, {', '.join(f'{option} {n}' for option, n in budget.items())}",
            *(images.write_stills, (21, 21), "images"),
            f"train grader {{0}}.csv --images {{0}} {arguments} -o {{out}}",
            lambda path: ivfkit.train_grader(f"{path}.csv", images=path, output=output, **options),
        )

    yield create_grader_benchmark("ann-ga", generations=2)
    yield create_grader_benchmark("deep", epochs=1)
    yield Benchmark(
        *("train segmenter, 4 steps", images.write_stills, (6, 6), "images"),
        "train segmenter {0} --masks {0}.masks --steps 4 -o {out}",
        lambda path: ivfkit.train_segmenter(path, masks=f"{path}.masks", steps=4, output=output),
    )
    yield Benchmark(
        *("train stager", images.write_first_days, (3, 3), "recordings of 30 h"),
        f"train stager {{0}} --annotations {{0}}.csv {TIMING_ARGUMENTS} -o {{out}}",
        lambda path: ivfkit.train_stager(path, annotations=f"{path}.csv", output=output, **TIMING),
    )


def iter_advice_benchmarks(output, get_model):
    def create_table_benchmark(name, create_input, call, arguments=None):
        arguments = f"{arguments or name} {{0}} --json"
        return Benchmark(name, create_input, (4, 10_000), "rows", arguments, call, CSV_BASELINE)

    def write_polars_xlsx(table):
        ivfkit.counsel(table).to_frame().write_excel(io.BytesIO())

    rank = create_table_benchmark("rank, a table", tables.build_embryos, ivfkit.rank, "rank")
    counsel = create_table_benchmark("counsel", tables.build_patients, ivfkit.counsel)
    scorecard = create_table_benchmark("scorecard", tables.build_cycles, ivfkit.scorecard)
    predict = create_table_benchmark(
        "predict",
        tables.build_cycles,
        lambda table: ivfkit.predict(get_model(), table),
        "predict {model}",
    )
    yield from (
        rank,
        rank.with_output_file("html", (4, 1000)),
        rank.with_output_file("pdf", (4, 100)),
    )
    yield from (
        counsel,
        counsel.with_output_file("csv"),
        counsel.with_output_file("html"),
        counsel.with_output_file("pdf", (1, 100)),
    )
    yield counsel.with_output_file(
        "xlsx", (4, 1000), ("the function and Polars' writer", write_polars_xlsx)
    )
    yield counsel.with_terminal_output((1, 100))
    yield create_table_benchmark("transfer", tables.build_transfers, ivfkit.transfer)
    yield from (
        scorecard,
        scorecard.with_output_file("csv"),
        predict,
        predict.with_output_file("csv"),
    )


def iter_training_benchmarks(output):
    def create_training_benchmark(
        arguments, create_input, sizes, unit="rows", name=None, **options
    ):
        function = getattr(ivfkit, arguments.replace(" ", "_"))
        flags = " ".join(f"--{key} {value}" for key, value in options.items())
        call = partial(function, output=output, **options)
        return Benchmark(
            name or arguments,
            create_input,
            sizes,
            unit,
            f"{arguments} {{0}} {flags} -o {{out}}",
            call,
        )

    target = {"outcome": "live_birth"}
    yield create_training_benchmark("train outcome", tables.build_cycles, (300, 500), **target)
    yield create_training_benchmark(
        *("train outcome", tables.build_wide_cycles, (5, 10), "more columns"),
        name="train outcome, logistic, wide",
        method="logistic",
        **target,
    )
    yield create_training_benchmark(
        "train outcome",
        tables.build_embryos,
        (400, 2000),
        name="train outcome, embryos",
        outcome="sacs",
    )
    yield create_training_benchmark("train scorecard", tables.build_cycles, (1000, 5000), **target)
    yield create_training_benchmark("train counsel", tables.build_cycles, (1500, 5000))
    yield create_training_benchmark("train transfer", tables.build_transfers, (1000, 5000))
    yield create_training_benchmark("recalibrate", tables.build_cycles, (200, 5000))


def iter_evidence_benchmarks():
    validate = Benchmark(
        *("validate", tables.build_scores, (300, 20_000), "rows"),
        "validate {0} --score risk --outcome born --compare vendor --subgroups clinic --json",
        lambda t: ivfkit.validate(t, "risk", "born", compare=["vendor"], subgroups=["clinic"]),
        CSV_BASELINE,
    )
    yield from (validate, validate.with_output_file("pdf"))
    yield replace(
        validate,
        name="validate, 100,000 rows",
        create_input=lambda clinics, rng: tables.build_scores(100_000, rng, clinics),
        sizes=(2, 5),
        unit="subgroups",
    )
    agreement = Benchmark(
        *("agreement", tables.build_ratings, (30, 2000), "subjects"),
        *("agreement {0} --json", ivfkit.agreement, CSV_BASELINE),
    )
    yield agreement
    for unit, sizes in (("raters", (3, 20)), ("categories", (2, 20))):
        yield replace(
            agreement,
            name=f"agreement, many {unit}",
            create_input=lambda count, rng, unit=unit: tables.build_ratings(
                2000, rng, **{unit: count}
            ),
            sizes=sizes,
            unit=unit,
        )
    meta = Benchmark(
        "meta", tables.build_studies, (5, 20), "studies", "meta {0} --json", ivfkit.meta
    )
    yield from (meta, meta.with_output_file("pdf"))
    kpi = Benchmark(
        "kpi",
        tables.build_laboratory_cycles,
        (100, 10_000),
        "cycles",
        "kpi {0} --json",
        ivfkit.kpi,
        CSV_BASELINE,
    )
    yield from (kpi, kpi.with_output_file("pdf"))
    yield Benchmark(
        *("profiles", tables.build_embryos, (200, 5000), "embryos"),
        "profiles {0} --outcome sacs --json",
        lambda table: ivfkit.profiles(table, "sacs"),
        CSV_BASELINE,
    )


def format_seconds(costs):
    return " / ".join(
        f"{cost.wall:.2f}" if cost.wall < 10 else f"{cost.wall:.0f}" for cost in costs
    )


def run_benchmark(benchmark, get_input, placeholders):
    """Return the result row. Growth is the Python call's, or the command's if there is none."""
    sizes = (*benchmark.sizes, 10 * benchmark.sizes[1])
    paths = [get_input(benchmark.create_input, size) for size in sizes]

    @cache
    def measure_cold(path):
        return measure_command(
            *(word.format(path, **placeholders) for word in shlex.split(benchmark.arguments))
        )

    @cache
    def measure_warm(path):
        return measure_call(partial(benchmark.call, path))._replace(result=None)

    if benchmark.call:
        benchmark.call(paths[0])
    commands = list(map(measure_cold, paths))
    calls = list(map(measure_warm, paths)) if benchmark.call else []
    _, usual, tenfold = calls or commands
    baseline = ""
    if benchmark.baseline:
        label, function = benchmark.baseline
        baseline = f"{label}, {format_seconds([measure_call(partial(function, paths[-1]))])}"
    return (
        *(benchmark.name, f"{' / '.join(f'{size:,}' for size in sizes)} {benchmark.unit}"),
        *(format_seconds(commands), f"{commands[-1].megabytes:.0f}", format_seconds(calls)),
        *(f"{tenfold.wall / usual.wall:.1f}", baseline),
    )


def print_row(*cells):
    print("|", " | ".join(cells), "|", flush=True)


def main(directory, seed, filters):
    rng, output = np.random.default_rng(seed), directory / "out.ivfkit"

    @cache
    def get_input(create_input, size):
        path = Path(tempfile.mkdtemp(dir=directory), "synthetic")
        if create_input in DIRECTORY_INPUTS:
            path.mkdir()
            create_input(path, size, rng)
            return path
        create_input(size, rng).write_csv(path := path.with_suffix(".csv"))
        return path

    @cache
    def get_model():
        cycles = get_input(tables.build_cycles, 5000)
        ivfkit.train_outcome(cycles, "live_birth", method="logistic", output=placeholders["model"])
        return placeholders["model"]

    placeholders = {"out": output, "model": directory / "outcome.ivfkit"}
    benchmarks = (
        *iter_image_benchmarks(output),
        *iter_advice_benchmarks(output, get_model),
        *iter_training_benchmarks(output),
        *iter_evidence_benchmarks(),
    )
    columns = ("Job", "Input", "Command, s", "MB", "Python, s", "Growth", "Limit or peer, s")
    print(f"Seed {seed}. Memory and the limit are at the largest size.\n")
    print_row(*columns)
    print_row(*["---"] * len(columns))
    for benchmark in benchmarks:
        if not filters or any(text in benchmark.name for text in filters):
            print_row(*run_benchmark(benchmark, get_input, placeholders))
    if not filters or "demo" in filters:
        cold = measure_command("demo", directory / "cold")
        ivfkit.demo(directory / "first")
        warm = measure_call(partial(ivfkit.demo, directory / "warm"))
        print_row(
            "demo",
            "6 images",
            format_seconds([cold]),
            f"{cold.megabytes:.0f}",
            format_seconds([warm]),
            "",
            "",
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("filters", nargs="*", metavar="WORD")
    parser.add_argument("--seed", type=int, default=tables.sample_seed(np.random.default_rng()))
    with tempfile.TemporaryDirectory() as scratch:
        total = measure_call(partial(main, Path(scratch), **vars(parser.parse_args())))
    print(f"\nTotal: {total.wall:.0f} s.")

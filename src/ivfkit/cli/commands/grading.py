"""`ivfkit grade`, `ivfkit train grader` and `ivfkit train segmenter`."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Annotated, TypedDict

import typer

import ivfkit
from ivfkit.cli.options.batch import (
    Cluster,
    Gpu,
    OutputOrArchive,
    Tls,
    check_archive_options,
    print_archive_summary,
)
from ivfkit.cli.options.groups import expand_option_groups
from ivfkit.cli.options.recording import Segmenter
from ivfkit.cli.options.table import TableArguments
from ivfkit.cli.options.training import Seed, TrainingFigureOutputOptions, TrainingOutputOptions
from ivfkit.cli.output import AsJson, OutputOptions, exit_on_failures, print_message, show_progress
from ivfkit.domain.errors import InputError

train = typer.Typer()


@train.command("grader")
@expand_option_groups
def train_grader(
    *,
    labels: Annotated[Path, typer.Argument(help="A sheet of image names and grades.")],
    images: Annotated[Path, typer.Option(metavar="DIR", help="The folder of images.")],
    more_targets: Annotated[list[str] | None, typer.Argument(metavar="", hidden=True)] = None,
    target: Annotated[
        list[str] | None,
        typer.Option(metavar="COL...", help="The grade; expansion, ICM and TE; or each rater."),
    ] = None,
    group: Annotated[
        str | None, typer.Option(metavar="COL", help="Keeps a patient or batch on one side.")
    ] = None,
    method: Annotated[
        str, typer.Option(metavar="deep|ann-ga", help="The training method.")
    ] = "deep",
    levels: Annotated[
        str | None, typer.Option(metavar="BEST,...,WORST", help="An own scale's labels.")
    ] = None,
    best: Annotated[
        str | None, typer.Option(metavar="LABEL", help="The better end of a numbered scale.")
    ] = None,
    test: Annotated[
        Path | None, typer.Option(metavar="TABLE", help="A second sheet, only to test on.")
    ] = None,
    segmenter: Segmenter = None,
    backbone: Annotated[
        str | None,
        typer.Option(
            metavar="DIR|imagenet", help="deep: start from a ResNet-18 there, or download one."
        ),
    ] = None,
    epochs: Annotated[int | None, typer.Option(help="deep: passes over the images.")] = None,
    population: Annotated[int, typer.Option(help="ann-ga: networks in a generation.")] = 100,
    generations: Annotated[int, typer.Option(help="ann-ga: generations of the search.")] = 20,
    min_confidence: Annotated[
        float | None, typer.Option(metavar="P", help="Abstain under this probability.")
    ] = None,
    examples: Annotated[
        bool, typer.Option(help="Keep small pictures of the embryos, to show similar ones.")
    ] = False,
    seed: Seed = 0,
    reading: TableArguments,
    view: TrainingFigureOutputOptions,
) -> None:
    """Train a grader on the lab's own graded images."""
    if more_targets and not target:
        raise InputError(f"Give one sheet of labels. It is not clear what {more_targets[0]} is.")
    with _show_stage_progress() as report_step:
        result = ivfkit.train_grader(
            labels,
            images=images,
            output=view.output,
            target=[*(target or ()), *(more_targets or ())],
            group=group,
            method=method,
            levels=None if levels is None else levels.split(","),
            best=best,
            test=test,
            segmenter=segmenter,
            backbone=backbone,
            epochs=epochs,
            population=population,
            generations=generations,
            min_confidence=min_confidence,
            examples=examples,
            seed=seed,
            **reading,
            progress=report_step,
            announce=print_message,
        )
    view.show(result)


@train.command("segmenter")
@expand_option_groups
def train_segmenter(
    *,
    images: Annotated[Path, typer.Argument(help="A folder of images, with any LabelMe files.")],
    masks: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="PNG masks or LabelMe files, named as the images are."),
    ] = None,
    names: Annotated[
        str | None,
        typer.Option(metavar="MAP", help="Your labels or mask values: ZP=zona,255=icm."),
    ] = None,
    group: Annotated[
        str | None,
        typer.Option(metavar="REGEX", help="The part of an image's path that names its patient."),
    ] = None,
    steps: Annotated[int, typer.Option(help="Training steps, of 16 views each.")] = 300,
    seed: Seed = 0,
    view: TrainingOutputOptions,
) -> None:
    """Fine-tune the network that outlines embryos on the lab's own outlines."""
    with _show_stage_progress() as report_step:
        result = ivfkit.train_segmenter(
            images,
            output=view.output,
            masks=masks,
            names=names,
            group=group,
            steps=steps,
            seed=seed,
            progress=report_step,
            announce=print_message,
        )
    view.show(result)


@contextmanager
def _show_stage_progress() -> Iterator[Callable[[str, int, int], None]]:
    """Yield a callback that shows a progress bar for each stage in turn."""
    bars: dict[str, Callable[[int, int], None]] = {}
    with ExitStack() as stack:

        def report_step(stage: str, done: int, total: int) -> None:
            if stage not in bars:
                bars[stage] = stack.enter_context(show_progress(stage))
            bars[stage](done, total)
            if done >= total:
                stack.close()
                bars.clear()

        yield report_step


app = typer.Typer()

PixelSize = Annotated[
    float | None,
    typer.Option(help="Micrometres for each pixel, to get lengths in µm."),
]
GradingModel = Annotated[
    Path | None,
    typer.Option("--model", help="A model from `train grader` or `train segmenter`."),
]


class Where(TypedDict):
    cluster: Cluster
    tls: Tls
    gpu: Gpu


@app.command()
@expand_option_groups
def grade(
    *,
    images: Annotated[list[Path], typer.Argument(help="Images, or folders of them.")],
    model: GradingModel = None,
    pixel_size_um: PixelSize = None,
    overlays: Annotated[
        Path | None, typer.Option(help="A folder to write each embryo's outlines to.")
    ] = None,
    explain: Annotated[
        bool,
        typer.Option("--explain", help="With a trained grader: the features behind a grade."),
    ] = False,
    execution: Where,
    as_json: AsJson = False,
    output: OutputOrArchive = None,
) -> None:
    """Propose a grade for each image: Gardner's, or on a trained model's scale."""
    from ivfkit.grading.report import SHIPPED_CAUTION, TRAINED_CAUTION, select_grade_caution

    if (
        check_archive_options(output, dict(execution), overlays=overlays, explain=explain)
        and output
    ):
        with show_progress("Grading") as report:
            archived = ivfkit.grade_archive(
                images,
                output=output,
                model=model,
                pixel_size_um=pixel_size_um,
                progress=report,
                **execution,
            )
        print_archive_summary(archived, as_json, TRAINED_CAUTION if model else SHIPPED_CAUTION)
        return
    with show_progress("Grading") as report:
        results = ivfkit.grade(
            images,
            model=model,
            pixel_size_um=pixel_size_um,
            overlays=overlays,
            explain=explain,
            progress=report,
        )
    OutputOptions(as_json=as_json, output=output).show(results, [select_grade_caution(results)])
    errors = [error for result in results for error in result.unreadable]
    exit_on_failures(errors, any_read=any(result.status != "unreadable" for result in results))

"""`ivfkit annotate` and `ivfkit train stager`. Polars and SciPy are imported only if needed."""

from collections.abc import Callable
from pathlib import Path

from ivfkit.domain.options import AnyPath, check_ranges
from ivfkit.io.model_file import check_model_destination
from ivfkit.io.recordings.timing import TimingOptions
from ivfkit.io.tables.options import ColumnMap, TableSource
from ivfkit.timelapse.annotator import (
    RecordingSources,
    annotate_recordings,
    create_annotator,
    load_annotation_segmenter,
    resolve_recordings,
)
from ivfkit.timelapse.results import Annotation
from ivfkit.timelapse.training.results import StagerReport


def annotate(
    recordings: RecordingSources,
    *,
    times: TableSource | None = None,
    interval: float | None = None,
    start: float | None = None,
    until: float | None = None,
    grade_at: float | None = None,
    annotations: TableSource | None = None,
    sheet: str | int | None = None,
    columns: ColumnMap | None = None,
    model: AnyPath | None = None,
    segmenter: AnyPath | None = None,
    grader: AnyPath | None = None,
    every_frame: bool = False,
    pictures: bool = False,
    progress: Callable[[int, int], None] | None = None,
) -> list[Annotation]:
    """Return the proposed morphokinetic events of each recording, with an interval for each.

    Frame times come from the files, from the table `times`, or from `interval` in minutes and
    `start`, the first frame's hour. Frames after the hour `until` are not read. The grade is for
    the hour `grade_at`, by default the last frame with an embryo. Events in the table
    `annotations` are fixed, and constrain the others.

    `model` is a file from `train_stager`, `segmenter` from `train_segmenter` and `grader` from
    `train_grader`. `every_frame` segments all frames instead of a subset. `pictures` keeps the
    frames before and at each event. A recording that cannot be annotated has a result with a
    `reason`; `InputError` is raised if none can be.
    """
    annotator = create_annotator(
        times=times,
        interval=interval,
        start=start,
        until=until,
        grade_at=grade_at,
        model=model,
        network=segmenter,
        grader=grader,
        every_frame=every_frame,
        pictures=pictures,
    )
    resolved, entered = resolve_recordings(recordings), None
    if annotations is not None:
        from ivfkit.timelapse.annotation_reader import match_annotation_rows, read_annotation_rows

        rows = read_annotation_rows(annotations, sheet=sheet, columns=columns)
        entered = [row.events if row else {} for row in match_annotation_rows(resolved, rows)]
    return annotate_recordings(annotator, resolved, entered, progress)


def train_stager(
    recordings: RecordingSources,
    *,
    output: AnyPath,
    annotations: TableSource | None = None,
    sheet: str | int | None = None,
    columns: ColumnMap | None = None,
    times: TableSource | None = None,
    interval: float | None = None,
    start: float | None = None,
    segmenter: AnyPath | None = None,
    seed: int = 0,
    progress: Callable[[int, int], None] | None = None,
) -> StagerReport:
    """Fit a stager to annotated `recordings`, save it to `output`, and return its held-out scores.

    Labels come from the table `annotations`, or else from each recording's `NAME_phases.csv`.
    `times`, `interval` and `start` are as in `annotate`. Recordings whose labels conflict with
    their frames are excluded and listed in `flagged`. Cross-validation is grouped by patient.
    """
    from ivfkit.timelapse.annotation_reader import match_annotation_rows, read_annotation_rows
    from ivfkit.timelapse.training.trainer import load_stager_dataset, train_and_save_stager

    check_ranges(seed=seed)
    check_model_destination(output, segmenter)
    timing = TimingOptions(times=times, interval_minutes=interval, start_hours=start)
    resolved, network = resolve_recordings(recordings), load_annotation_segmenter(segmenter)
    matches = None
    if annotations is not None:
        rows = read_annotation_rows(annotations, sheet=sheet, columns=columns)
        matches = match_annotation_rows(resolved, rows)
    dataset = load_stager_dataset(resolved, matches, timing, network, progress)
    return train_and_save_stager(dataset, network, Path(output), seed)

"""`ivfkit train grader` and `ivfkit train segmenter`."""

import hashlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path

import numpy as np

from ivfkit.domain.errors import InputError
from ivfkit.domain.extras import require_extra
from ivfkit.domain.options import (
    AnyPath,
    MessageCallback,
    StageProgressCallback,
    check_ranges,
    ignore_progress,
)
from ivfkit.domain.scale import GradingScale
from ivfkit.grading.models.custom import load_examiner
from ivfkit.grading.models.ensemble import METHODS, TrainedGrader
from ivfkit.grading.models.shipped import read_shipped_grader_file
from ivfkit.grading.training.ann_ga import fit_ann_ga
from ivfkit.grading.training.data_checks import (
    NamedLabelSheet,
    describe_dataset,
    exclude_test_groups,
)
from ivfkit.grading.training.dataset import load_grading_samples
from ivfkit.grading.training.folds import FittedEnsemble, GradingDataset
from ivfkit.grading.training.label_reader import IMAGE, read_labels
from ivfkit.grading.training.results import GraderReport, create_grader_report
from ivfkit.grading.training.trainer import evaluate_on_samples, fit_grader
from ivfkit.imaging.network import TASK, get_shipped_segmenter, read_shipped_segmenter_file
from ivfkit.imaging.parallel import map_in_threads
from ivfkit.imaging.serialization import load_segmenter
from ivfkit.imaging.training.dataset import (
    OutlinedImage,
    assign_image_groups,
    build_outlined_image,
    compute_overlaps,
)
from ivfkit.imaging.training.outline_reader import (
    find_outline_files,
    parse_structure_names,
    read_outlines,
)
from ivfkit.imaging.training.results import SegmenterReport, compare_overlaps, iter_overlap_cautions
from ivfkit.imaging.weights import NETWORK_PREFIX, add_prefix, compute_weights_digest, select_prefix
from ivfkit.io.files import escape_surrogates
from ivfkit.io.image_discovery import find_embryos
from ivfkit.io.images import read_image
from ivfkit.io.model_file import check_model_destination, load_model, write_model
from ivfkit.io.tables.reader import ColumnMap, TableSource, open_table
from ivfkit.model_selection.splitters import GroupHoldout


def train_grader(
    labels: TableSource,
    *,
    images: AnyPath,
    output: AnyPath,
    target: str | Sequence[str] = (),
    group: str | None = None,
    method: str = "deep",
    levels: Sequence[str] | None = None,
    best: str | int | None = None,
    test: TableSource | None = None,
    segmenter: AnyPath | None = None,
    backbone: AnyPath | None = None,
    epochs: int | None = None,
    population: int = 100,
    generations: int = 20,
    min_confidence: float | None = None,
    examples: bool = False,
    seed: int = 0,
    sheet: str | int | None = None,
    columns: ColumnMap | None = None,
    skip_bad_rows: bool = False,
    progress: StageProgressCallback = ignore_progress,
    announce: MessageCallback = ignore_progress,
) -> GraderReport:
    """Train a grader on the images that `labels` names, save it, and return held-out results.

    `target` is one column of grades, Gardner's three, or one for each rater. No `group` is on
    both sides of a split. `levels` lists an own scale from best to worst, and `best` names the
    better end of a numbered one. `test` is a second sheet to test the finished model on.
    `backbone` replaces the shipped grader as the deep method's initial weights: a directory with
    a ResNet-18's, or `"imagenet"` to download them. With `examples`, the model keeps the names and
    thumbnails of its training embryos, to show similar ones.

    `announce` gets each finding about the data before training starts, and word of any download.
    `progress` gets a stage's name, the steps done and their total.
    """
    output, image_directory = Path(output), Path(images)
    if method not in METHODS:
        raise InputError(f"There is no method {method}. Choose {' or '.join(METHODS)}.")
    check_ranges(population=population, generations=generations, epochs=epochs)
    check_ranges(min_confidence=min_confidence, seed=seed)
    check_model_destination(output, segmenter)
    if backbone:
        require_extra("safetensors", "train", "Safetensors")
        require_extra("huggingface_hub", "train", "The Hugging Face client")
    if method == "deep":
        require_extra(
            "torch", "train", "PyTorch", "Or use --method ann-ga, which does not need it."
        )
    if segmenter is None:
        examiner = load_examiner(base := read_shipped_grader_file())
    else:
        base, examiner = load_model(Path(segmenter), {TASK: lambda m: (m, load_examiner(m))})

    def read_sheet(
        source: TableSource, sheet_name: str | int | None, scale: GradingScale | None
    ) -> NamedLabelSheet:
        table = open_table(source, sheet=sheet_name, columns=columns, expect=[IMAGE])
        targets = [target] if isinstance(target, str) else target
        labelled = read_labels(
            table,
            image_directory,
            targets=targets,
            group=group,
            levels=scale.labels if scale else levels,
            best=None if best is None or scale else str(best),
            skip_bad_rows=skip_bad_rows,
        )
        return NamedLabelSheet(table.name, labelled)

    sheets = [read_sheet(labels, sheet, None)]
    scales = sheets[0].labels.scales
    if test is not None:
        sheets.append(read_sheet(test, None, scales[0] if len(scales) == 1 else None))
        if len(sheets[1].labels.scales) != len(scales):
            raise InputError(f"{sheets[1].name} is not graded on the scale of {sheets[0].name}.")
    notes = [note for one in sheets for note in one.labels.notes]
    samples, *test_samples = (
        one.select_readable(
            load_grading_samples(one.labels.rows, examiner, partial(progress, "Examining")),
            skip_bad_rows,
            notes,
        )
        for one in sheets
    )
    if test_samples:
        samples = exclude_test_groups(test_samples[0], samples, notes)
    for note in notes:
        announce(note)
    for note in describe_dataset(samples, scales):
        announce(note)
        notes.append(note)

    fit: Callable[[GradingDataset], FittedEnsemble]
    report = partial(progress, "Training")
    if method == "deep":
        from ivfkit.grading.training.deep import fit_deep
        from ivfkit.imaging.training.backbone import load_pretrained_weights

        weights = load_pretrained_weights(backbone, announce) if backbone else base
        fit = partial(fit_deep, backbone=weights, epochs=epochs, seed=seed, progress=report)
    else:
        sizes = {"population": population, "generations": generations}
        fit = partial(fit_ann_ga, **sizes, seed=seed, progress=report)
    training_result = fit_grader(
        samples,
        scales,
        fit,
        method=method,
        base=base,
        seed=seed,
        min_confidence=min_confidence,
        keep_examples=examples,
    )
    grader = TrainedGrader(training_result.model)
    test_results = evaluate_on_samples(grader, test_samples[0]) if test_samples else None
    write_model(training_result.model, output)
    bad_cells = tuple(cell for one in sheets for cell in one.labels.bad_cells)
    return create_grader_report(output, training_result, grader, test_results, notes, bad_cells)


MIN_IMAGES, MAX_IMAGES = 4, 1000
TEST_SHARE = 0.2


def train_segmenter(
    images: AnyPath,
    *,
    output: AnyPath,
    masks: AnyPath | None = None,
    names: str | Mapping[str, str] | None = None,
    group: str | None = None,
    steps: int = 300,
    seed: int = 0,
    progress: StageProgressCallback = ignore_progress,
    announce: MessageCallback = ignore_progress,
) -> SegmenterReport:
    """Fine-tune the embryo network on outlined images, save it, and return held-out overlaps.

    Outlines are LabelMe files beside the images, or masks or LabelMe files in `masks`. `names`
    maps the lab's labels or mask values to structures. `group` is a regular expression that finds
    the patient in an image's path; without it, each subfolder is one.
    """
    image_directory, output, labels, base = (
        Path(images),
        Path(output),
        parse_structure_names(names),
        get_shipped_segmenter(),
    )
    check_ranges(steps=steps, seed=seed)
    check_model_destination(output)
    require_extra("torch", "train", "PyTorch")
    embryo = {plane: one.name for one in find_embryos([image_directory]) for plane in one.planes}
    files = find_outline_files(
        list(embryo), image_directory, None if masks is None else Path(masks)
    )
    if not MIN_IMAGES <= len(files) <= MAX_IMAGES:
        raise InputError(
            f"{len(files):,} images in {image_directory} have outlines; training takes "
            f"{MIN_IMAGES} to {MAX_IMAGES:,}. Put LabelMe files beside them, "
            "or give masks with --masks."
        )

    def load_example(image: Path) -> OutlinedImage | InputError | None:
        try:
            photo = read_image(image)
            structures = read_outlines(files[image], image, photo, labels)
        except InputError as error:
            return InputError(f"{image.name}: {error}")
        return build_outlined_image(photo.grey, structures, base) if structures else None

    loaded = dict(zip(files, map_in_threads(load_example, files), strict=True))
    if errors := [f"  {one}" for one in loaded.values() if isinstance(one, InputError)]:
        raise InputError("\n".join([f"{len(errors):,} images cannot be used", *errors]))
    examples = {path: one for path, one in loaded.items() if isinstance(one, OutlinedImage)}
    notes = [
        f"{escape_surrogates(path.name)} was left out: it has no outline, or no embryo was found. "
        "Outline its zona."
        for path in files
        if path not in examples
    ]
    keys = assign_image_groups(
        {path: embryo[path] for path in examples}, image_directory, group, notes
    )
    groups = np.unique(keys, return_inverse=True)[1]
    if len(set(keys)) < 2:
        raise InputError("The outlines must be of two or more groups, so that one can be tested.")
    for note in notes:
        announce(note)

    ((_, test_indices),) = GroupHoldout(TEST_SHARE, seed).split(None, None, groups)
    is_test = np.isin(np.arange(len(groups)), test_indices)
    test = [one for one, is_held_out in zip(examples.values(), is_test, strict=True) if is_held_out]
    scenes = [
        one.scene
        for one, is_held_out in zip(examples.values(), is_test, strict=True)
        if not is_held_out
    ]
    from ivfkit.imaging.training.fine_tuning import fine_tuned

    shipped = read_shipped_segmenter_file()
    weights = fine_tuned(
        select_prefix(NETWORK_PREFIX, shipped.arrays),
        scenes,
        steps=steps,
        seed=seed,
        progress=lambda done: progress("Training", done, steps),
    )
    name = f"segmenter-{compute_weights_digest(weights)}"
    card = replace(
        shipped.card,
        description=f"The embryo network {base.name}, fine-tuned on one lab's outlines.",
        parameters={"name": name, "steps": steps},
        data_hash=hashlib.sha256(
            b"".join(s.image.tobytes() + s.allowed.tobytes() for s in scenes)
        ).hexdigest(),
        counts={"images": len(scenes), "images_held_out": len(test)},
        seed=seed,
    )
    model = replace(shipped, card=card, arrays=add_prefix(NETWORK_PREFIX, weights))
    before, after = (
        [compute_overlaps(one, n) for one in test] for n in (base, load_segmenter(model))
    )
    results = tuple(compare_overlaps(before, after, groups[is_test]))
    held_out = {one.structure: asdict(one) for one in results}
    write_model(replace(model, card=replace(card, held_out=held_out)), output)
    cautions = tuple(iter_overlap_cautions(results))
    return SegmenterReport(output, name, len(scenes), len(test), results, cautions, tuple(notes))

"""`ivfkit federate`."""

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import polars as pl

from ivfkit.domain.columns import STANDARD
from ivfkit.domain.errors import InputError
from ivfkit.domain.extras import require_extra
from ivfkit.domain.options import AnyPath, MessageCallback, Names, ignore_progress, normalize_names
from ivfkit.evidence.meta.synthesis import synthesise
from ivfkit.federation import results
from ivfkit.federation.journal import JournalSummary, read_journal
from ivfkit.federation.protocol import Handshake, NodeGroup, NodeTask, RunConfig
from ivfkit.federation.tasks import live_birth_node, validation
from ivfkit.federation.tasks.live_birth_training import SOURCE, train_live_birth
from ivfkit.io.model_file import check_model_destination, read_model, write_model
from ivfkit.io.tables.options import TableOptions
from ivfkit.io.tables.reader import ColumnMap, TableSource, open_table
from ivfkit.prognosis.dataset import CycleDataset, CycleTableOptions, read_cycles
from ivfkit.prognosis.live_birth import model as live_birth
from ivfkit.prognosis.serialization import SHIPPED_MODELS, load_prognosis_model
from ivfkit.prognosis.training import LIVE_BIRTH_TASK, save_and_summarise

if TYPE_CHECKING:
    from ivfkit.federation.credentials import PublicCredential

type _Credentials = list[PublicCredential]  # evaluated lazily, so `help()` needs no import

JOBS = (live_birth_node.JOB, "grader", validation.JOB)


def federate_init(folder: AnyPath, address: str) -> _Credentials:
    """Create a coordinator's keys in `folder`, and return its invitation to HOST:PORT `address`."""
    _require_flower()
    from ivfkit.federation.credentials import create_coordinator

    return [create_coordinator(Path(folder), address)]


def federate_enrol(folder: AnyPath, invitation: AnyPath, name: str) -> _Credentials:
    """Create a clinic's keys in `folder`, and return the trusted invitation and the request."""
    _require_flower()
    from ivfkit.federation.credentials import enrol_clinic

    return enrol_clinic(Path(folder), Path(invitation), name)


def federate_admit(folder: AnyPath, *requests: AnyPath) -> _Credentials:
    """Admit the clinics of `requests` to the coordinator in `folder`, and return their keys."""
    _require_flower()
    from ivfkit.federation.credentials import admit_clinic

    return [admit_clinic(Path(folder), Path(request)) for request in requests]


def federate_sent(journal: AnyPath) -> JournalSummary:
    """Return the messages in `journal`, or in the latest journal if it is a clinic's directory."""
    return read_journal(Path(journal))


def federate_counsel(
    folder: AnyPath,
    *,
    output: AnyPath,
    listen: str | None = None,
    wait: float = 3600,
    patience: float = 600,
    grace: float = 300,
    announce: MessageCallback = ignore_progress,
) -> results.FederatedCounsel:
    """Train the live-birth model with the admitted clinics, save it, and return the report.

    `wait`, `patience` and `grace` are the timeouts in seconds for connecting, replying and
    reconnecting. `listen` is the HOST:PORT to bind, if not the invitation's. `announce` is called
    with a line for each round and dropout.
    """
    check_model_destination(output)
    config = RunConfig(Path(folder), listen, wait, patience, grace, announce)
    expected = live_birth_node.create_cycle_handshake(live_birth_node.JOB)
    result, participants = _run_job(config, expected, train_live_birth)
    null_columns = dict.fromkeys(("row", "patient", "excluded"), pl.lit(None))
    notes = result.describe_dropouts(participants.dropped_out)
    data = CycleDataset(result.marginals.with_columns(**null_columns), SOURCE, {}, notes)
    fit = save_and_summarise(
        LIVE_BIRTH_TASK, result.model, data, result.held_out, output=output, seed=0, remarks=notes
    )
    return results.FederatedCounsel(**vars(participants), fit=fit)


def federate_grader(
    folder: AnyPath,
    *,
    output: AnyPath,
    listen: str | None = None,
    wait: float = 3600,
    patience: float = 600,
    grace: float = 300,
    announce: MessageCallback = ignore_progress,
) -> results.FederatedGrader:
    """Train a grader's head as `federate_counsel` trains, save it, and return its test results."""
    from ivfkit.federation.tasks.grader_node import create_grader_handshake
    from ivfkit.federation.tasks.grader_training import train_head
    from ivfkit.imaging.network import read_shipped_segmenter_file

    check_model_destination(output)
    config = RunConfig(Path(folder), listen, wait, patience, grace, announce)
    segmenter = read_shipped_segmenter_file()
    expected = create_grader_handshake(segmenter)
    fit, participants = _run_job(config, expected, lambda nodes: train_head(nodes, segmenter))
    write_model(fit.model, Path(output))
    return results.FederatedGrader(
        **vars(participants), model=Path(output), held_out=fit.held_out, evaluation=fit.evaluation
    )


def federate_validate(
    folder: AnyPath,
    *,
    model: AnyPath | None = None,
    part: str = live_birth.BEFORE_TREATMENT,
    listen: str | None = None,
    wait: float = 3600,
    patience: float = 600,
    grace: float = 300,
    announce: MessageCallback = ignore_progress,
) -> results.FederatedValidation:
    """Return the meta-analysis of each clinic's validation of `model` (default: shipped)."""
    config = RunConfig(Path(folder), listen, wait, patience, grace, announce)
    if part not in (parts := load_prognosis_model(model, live_birth.TASK)[1]):
        raise InputError(f"The model has no part {part}. Choose from {', '.join(parts)}.")
    file = read_model(Path(model or SHIPPED_MODELS[live_birth.TASK]), live_birth.TASK)
    expected = live_birth_node.create_cycle_handshake(validation.JOB)
    job = partial(validation.validate_at_nodes, model=file, part=part)
    (studies, too_small), participants = _run_job(config, expected, job)
    pooled = synthesise(studies)
    predictions = {key: (m.bayesian or m.pooled).prediction for key, m in pooled.measures.items()}
    return results.FederatedValidation(
        clinics=tuple(study.name for study in studies),
        left_out={**participants.left_out, **too_small},
        dropped_out={},
        part=part,
        auc=pooled.c_statistic,
        oe=pooled.oe,
        auc_in_new_clinic=predictions["c_statistic"],
        oe_in_new_clinic=predictions["oe"],
        studies=tuple(studies),
        pooled=pooled,
    )


def federate_join(
    folder: AnyPath,
    job: str,
    table: TableSource,
    *,
    images: AnyPath | None = None,
    target: Names = None,
    group: str | None = None,
    levels: Sequence[str] | None = None,
    best: str | None = None,
    outcome: str | None = None,
    transferred: str | None = None,
    patient: str | None = None,
    ignore: Names = None,
    sheet: str | int | None = None,
    columns: ColumnMap | None = None,
    skip_bad_rows: bool = False,
    wait: float = 3600,
    announce: MessageCallback = ignore_progress,
) -> results.NodeRun:
    """Serve `table` to one run of `job`, and return the path of the journal with any notes.

    For `counsel` and `validate` the table and options are those of `train_counsel`, and `ignore`
    names inputs to exclude. For `grader` they are those of `train_grader`.
    """
    _require_flower()
    from ivfkit.federation.credentials import read_node_key
    from ivfkit.federation.node import run_node

    if job not in JOBS:
        raise InputError(f"There is no job {job}. Choose from {', '.join(JOBS)}.")
    if job == "grader" and images is None:
        raise InputError("The job grader needs --images.")
    image_options: dict[str, object] = {"images": images, "target": target, "group": group}
    image_options |= {"levels": levels, "best": best}
    cycle_options = {"outcome": outcome, "transferred": transferred, "ignore": ignore}
    for name, value in (cycle_options if job == "grader" else image_options).items():
        if value:
            raise InputError(f"--{name} is not an option of the job {job}.")
    read_node_key(Path(folder))
    table_options = TableOptions(sheet=sheet, columns=columns, skip_bad_rows=skip_bad_rows)
    options = CycleTableOptions(outcome, transferred, patient, table_options)
    if images is None:
        task, notes = _create_cycle_task(job, table, options, normalize_names(ignore))
    else:
        scale = {"targets": normalize_names(target), "levels": levels, "best": best}
        task, notes = _create_grader_task(table, Path(images), options, group, **scale)
    for note in (*notes, "Connecting to the coordinator."):
        announce(note)
    return results.NodeRun(job, run_node(Path(folder), task, wait), tuple(notes))


def _create_cycle_task(
    job: str, table: TableSource, options: CycleTableOptions, ignore: Sequence[str]
) -> tuple[NodeTask, list[str]]:
    if unknown := set(ignore) - set(live_birth_node.OPTIONAL_INPUTS):
        choices = ", ".join(live_birth_node.OPTIONAL_INPUTS)
        raise InputError(f"--ignore takes {choices}; not {', '.join(sorted(unknown))}.")
    is_training = job == live_birth_node.JOB
    data = read_cycles([table], live_birth.TASK, options, require_embryo_count=is_training)
    rows = data.cycles.with_columns(pl.lit(None, data.cycles.schema[n]).alias(n) for n in {*ignore})
    notes = [*data.notes, *(f"Rows left out, {k}: {n:,}." for k, n in data.exclusions.items())]
    if not is_training:
        return validation.ValidationTask(rows), notes
    task = live_birth_node.LiveBirthTask(rows)
    notes += [f"Too few cycles to hide a patient in {n}, so it gets none." for n in task.withheld]
    return task, notes


def _create_grader_task(
    source: TableSource, images: Path, options: CycleTableOptions, group: str | None, **scale: Any
) -> tuple[NodeTask, list[str]]:
    from ivfkit.federation.tasks.grader_node import GraderTask
    from ivfkit.grading.models.custom import load_examiner
    from ivfkit.grading.training.dataset import load_grading_samples
    from ivfkit.grading.training.label_reader import IMAGE, read_labels
    from ivfkit.imaging.network import read_shipped_segmenter_file

    table = open_table(
        source, sheet=options.table.sheet, columns=options.table.columns, expect=[IMAGE]
    )
    patient, skip = options.patient, options.table.skip_bad_rows
    labels = read_labels(table, images, group=patient or group, skip_bad_rows=skip, **scale)
    by_batch = group and not patient and table.header(group) != table.find(STANDARD["patient"])
    segmenter = read_shipped_segmenter_file()
    samples = load_grading_samples(labels.rows, load_examiner(segmenter), ignore_progress)
    task = GraderTask(samples, labels.scales, segmenter, by_patient=not by_batch)
    unused = [f"Row {x.rows[0].row} ({x.name}) is not learnt from. {x.reason}" for x in task.unused]
    return task, [*labels.notes, *unused]


def _run_job[Result](
    config: RunConfig, expected: Handshake, job: Callable[[NodeGroup], Result]
) -> tuple[Result, results.RunParticipants]:
    _require_flower()
    from ivfkit.federation.coordinator import run_coordinator

    return run_coordinator(config, expected, job)


def _require_flower() -> None:
    require_extra("flwr", "federated", "Flower")

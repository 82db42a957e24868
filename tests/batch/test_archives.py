import os
import shutil
import signal
import subprocess
import time
from concurrent.futures import BrokenExecutor, ThreadPoolExecutor
from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

import cv2
import numpy as np
import polars as pl
import pytest
from filelock import FileLock
from polars.testing import assert_frame_equal

import ivfkit
from ivfkit.batch import discovery, executors, result_store, temporary_database
from ivfkit.batch.runner import run_job
from ivfkit.batch.tasks import GradingJob
from ivfkit.domain.embryo import Stage
from ivfkit.grading.report import build_grades_frame
from ivfkit.io.image_discovery import find_embryos
from ivfkit.io.model_file import SHIPPED_MODEL_DIRECTORY, read_model, write_model
from ivfkit.model_selection.parallel import run_in_processes
from ivfkit.synthetic.embryos.parameters import EmbryoParameters
from ivfkit.synthetic.embryos.rendering import render_embryo
from ivfkit.synthetic.recordings.development import sample_development
from ivfkit.synthetic.recordings.rendering import render_recording, save_frames
from ivfkit.timelapse.report.tables import build_annotation_frame

STILL_COUNT = 96
LOOPBACK = ("--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0")


@pytest.fixture(scope="module")
def stills(tmp_path_factory):
    root, rng = tmp_path_factory.mktemp("stills"), np.random.default_rng(0)
    plan = EmbryoParameters(stage=Stage.BLASTOCYST, zona=0.1, cells=14, wall=0.1)
    image = render_embryo(plan, rng, size=200, radius=70, well=False).image
    for index in range(STILL_COUNT):
        (directory := root / f"P{index // 8}").mkdir(exist_ok=True)
        cv2.imwrite(directory / f"E{index % 8}.png", np.roll(image, divmod(index, 13), (0, 1)))
    return root


@pytest.fixture(scope="module")
def local_rows(stills, tmp_path_factory):
    output = tmp_path_factory.mktemp("local") / "grades.parquet"
    ivfkit.grade_archive(stills, output=output)
    return read_rows(output)


@pytest.fixture
def small_archive(stills, tmp_path):
    return shutil.copytree(stills / "P0", tmp_path / "few")


@pytest.fixture(scope="module")
def recordings(tmp_path_factory):
    root = tmp_path_factory.mktemp("recordings")
    for index in (1, 2):
        life = sample_development(np.random.default_rng(index), None)
        save_frames(
            render_recording(life, np.arange(18, 42, 2), index, size=200),
            root / "slide" / f"E{index}",
        )
    return root


@dataclass
class Cluster:
    options: dict
    scheduler: subprocess.Popen
    workers: list


@pytest.fixture(scope="module")
def cluster(start_python, find_free_port, tmp_path_factory):
    """Return a scheduler and two workers, as separate processes that use TLS on loopback."""
    tls, address = tmp_path_factory.mktemp("tls"), f"127.0.0.1:{(port := find_free_port())}"
    request = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=a -keyout key.pem -out cert.pem"
    subprocess.run(request.split(), cwd=tls, check=True, capture_output=True)
    shutil.copy(tls / "cert.pem", tls / "ca.pem")
    keys = ("--tls-ca-file", tls / "ca.pem", "--tls-cert", tls / "cert.pem")
    common = (*keys, "--tls-key", tls / "key.pem", "--protocol", "tls", *LOOPBACK)
    silenced = {"stderr": subprocess.DEVNULL}
    scheduler = start_python("-m", "dask", "scheduler", "--port", port, *common, **silenced)

    def start_worker():
        worker_options = ("--nthreads", 1, "--no-nanny", "--local-directory", tls)
        return start_python(
            "-m", "dask", "worker", f"tls://{address}", *worker_options, *common, **silenced
        )

    options = {"cluster": f"tls://{address}", "tls": tls}
    return Cluster(options, scheduler, [start_worker(), start_worker()])


def read_rows(output):
    return pl.read_parquet(output).sort("patient", "embryo")


def test_an_archives_rows_are_those_of_grade(stills, local_rows):
    expected = build_grades_frame(ivfkit.grade(stills / "P3"))
    assert_frame_equal(
        local_rows.filter(patient="P3")[expected.columns], expected, check_dtypes=False
    )
    assert local_rows.height == STILL_COUNT
    assert set(local_rows["provider"]) == {"CPUExecutionProvider"}


def test_a_cluster_gives_the_local_rows_for_recordings(recordings, cluster, tmp_path):
    clock = {"interval": 120, "start": 18}
    ivfkit.annotate_archive(recordings, output=tmp_path / "a.parquet", **clock, **cluster.options)
    expected = build_annotation_frame(ivfkit.annotate(recordings, **clock))
    assert expected["t2"].count() == 2
    assert_frame_equal(
        read_rows(tmp_path / "a.parquet")[expected.columns], expected, check_dtypes=False
    )


def test_killing_the_client_and_resuming_loses_and_repeats_nothing(
    stills, local_rows, cluster, start_python, tmp_path
):
    output, (address, tls) = tmp_path / "grades.parquet", cluster.options.values()
    script = (
        "import os, sys, ivfkit, ivfkit.batch.runner as r; r.SAVE_INTERVAL_SECONDS = 0; "
        "_, images, output, cluster, tls = sys.argv; ivfkit.grade_archive(images, output=output, "
        "cluster=cluster, tls=tls, progress=lambda done, _: done and os.kill(os.getpid(), 9))"
    )
    assert start_python("-c", script, stills, output, address, tls).wait(300) == -signal.SIGKILL
    saved = pl.read_parquet(tmp_path / "grades.parquet.parts" / "*.parquet").height
    assert 0 < saved < STILL_COUNT
    resumed = ivfkit.grade_archive(stills, output=output, **cluster.options)
    assert (resumed.unchanged, resumed.done) == (saved, STILL_COUNT - saved)
    assert_frame_equal(read_rows(output), local_rows)
    assert [path.name for path in tmp_path.iterdir()] == ["grades.parquet"]


def test_killing_a_worker_loses_and_repeats_nothing(stills, local_rows, cluster, tmp_path):
    worker = cluster.workers[0]

    def kill_after_first_row(done_count, total):
        if done_count:
            worker.kill()

    output = tmp_path / "grades.parquet"
    ivfkit.grade_archive(stills, output=output, progress=kill_after_first_row, **cluster.options)
    assert worker.wait(60) == -signal.SIGKILL
    assert_frame_equal(read_rows(output), local_rows)


def test_losing_the_scheduler_keeps_the_rows_so_far_and_says_to_resume(
    stills, local_rows, cluster, tmp_path, monkeypatch
):
    """This kills the scheduler, so it must be the last test that uses `cluster`."""
    monkeypatch.setattr(executors, "CONNECT_TIMEOUT_SECONDS", 10)
    output = tmp_path / "grades.parquet"

    def kill_after_first_row(done_count, total):
        if done_count:
            cluster.scheduler.kill()

    with pytest.raises(ivfkit.InputError, match="Run again to resume"):
        ivfkit.grade_archive(
            stills, output=output, progress=kill_after_first_row, **cluster.options
        )
    assert 0 < pl.read_parquet(tmp_path / "grades.parquet.parts" / "*.parquet").height < STILL_COUNT


def test_a_second_run_redoes_only_what_changed(small_archive, cli, tmp_path):
    def run_again(*options):
        actual = cli("grade", small_archive, "-o", tmp_path / "g.parquet", "--json", *options).json
        return actual["done"], actual["unchanged"], actual["rows"]

    assert run_again() == (8, 0, 8)
    assert run_again() == (0, 8, 8)
    shutil.copy(small_archive / "E1.png", small_archive / "E9.png")
    cv2.imwrite(small_archive / "E2.png", np.full((200, 200), 120, np.uint8))
    assert run_again() == (2, 7, 9)
    assert read_rows(tmp_path / "g.parquet").filter(embryo="E2")["status"].item() != "graded"
    (small_archive / "E3.png").unlink()
    assert run_again() == (0, 8, 8)

    model, shipped = (
        tmp_path / "own.ivfkit",
        read_model(SHIPPED_MODEL_DIRECTORY / "segmenter.ivfkit", "segmentation"),
    )
    write_model(shipped, model)
    assert run_again("--model", model) == (8, 0, 8)
    assert run_again("--model", model.rename(tmp_path / "moved.ivfkit")) == (0, 8, 8)
    write_model(replace(shipped, card=replace(shipped.card, seed=99)), model)
    assert run_again("--model", model) == (8, 0, 8)


def test_a_moved_input_has_one_row_and_one_that_comes_back_is_not_done_again(
    small_archive, tmp_path
):
    def run_again(*directories):
        result = ivfkit.grade_archive(directories, output=tmp_path / "g.parquet")
        assert all(Path(image).exists() for image in read_rows(result.output)["image"])
        return result.done, result.rows, result.gone

    (other := tmp_path / "other").mkdir()
    (small_archive / "E0.png").rename(other / "E0.png")
    assert run_again(small_archive) == (7, 7, 0)
    assert run_again(other) == (1, 8, 0)
    (small_archive / "E1.png").rename(small_archive / "E9.png")
    assert run_again(small_archive) == (1, 8, 1)
    assert read_rows(tmp_path / "g.gone.parquet")["embryo"].to_list() == ["E1"]
    assert run_again(other.rename(tmp_path / "moved")) == (1, 8, 2)
    (small_archive / "E9.png").rename(small_archive / "E1.png")
    assert run_again(small_archive) == (0, 8, 2)
    assert run_again(small_archive) == (0, 8, 2)


def test_an_image_that_gains_a_focal_plane_stays_one_embryo(small_archive, tmp_path):
    (small_archive / "E1.png").rename(small_archive / "E1_F0.png")
    ivfkit.grade_archive(small_archive, output=tmp_path / "g.parquet")
    shutil.copy(small_archive / "E1_F0.png", small_archive / "E1_F15.png")
    result = ivfkit.grade_archive(small_archive, output=tmp_path / "g.parquet")
    assert read_rows(result.output)["embryo"].to_list() == [f"E{n}" for n in range(8)]


@pytest.mark.parametrize("nth", range(3))
def test_a_kill_at_any_step_of_a_merge_loses_and_repeats_nothing(tmp_path, monkeypatch, nth):
    def run_with_keys(keys):
        with result_store.open_result_store(tmp_path / "a.parquet", "grade") as results:
            for key in keys:
                results.mark_seen(key)
                if not results.is_finished(key, 0):
                    results.add_row(
                        {"item_key": key, "input_stamp": 0, "fault": None, "image": "a"}
                    )
            results.mark_gone("image", lambda _: True)
            results.merge_parts()

    def interrupt_at_nth_call(step):
        def call_or_interrupt(path, *others, **options):
            if path.suffix in (".draft", ".parquet") and next(steps) == nth:
                raise KeyboardInterrupt
            return step(path, *others, **options)

        return call_or_interrupt

    run_with_keys([1, 2, 3])
    run_with_keys([2, 3])
    steps = iter(range(9))
    with monkeypatch.context() as patch:
        patch.setattr(Path, "replace", interrupt_at_nth_call(Path.replace))
        patch.setattr(Path, "unlink", interrupt_at_nth_call(Path.unlink))
        with pytest.raises(KeyboardInterrupt):
            run_with_keys([1, 3, 4])
    run_with_keys([1, 3, 4])
    actual = {f.name: sorted(pl.read_parquet(f)["item_key"]) for f in tmp_path.iterdir()}
    assert actual == {"a.parquet": [1, 3, 4], "a.gone.parquet": [2]}


def test_a_changed_frame_redoes_only_its_recording(recordings, cli, tmp_path):
    copied = shutil.copytree(recordings, tmp_path / "own")
    command = ("annotate", copied, "-o", tmp_path / "a.parquet", "--interval", 120, "--start", 18)
    assert cli(*command, "--json").json["done"] == 2
    os.utime(next((copied / "slide" / "E2").iterdir()), (time.time() + 9,) * 2)
    assert cli(*command, "--json").json["done"] == 1


def test_unreadable_item_is_listed_and_retried(small_archive, cli, tmp_path):
    (small_archive / "torn.jpg").write_bytes(b"not a picture")
    first = cli("grade", small_archive, "-o", tmp_path / "g.parquet")
    assert (first.status, "torn" in first.err) == (1, True)
    assert read_rows(tmp_path / "g.parquet")["fault"].count() == 1
    second = cli("grade", small_archive, "-o", tmp_path / "g.parquet", "--json").json
    assert (second["done"], second["failed"], second["rows"]) == (1, 1, 9)


def test_a_broken_link_and_a_latin_1_name_each_get_a_row(small_archive, tmp_path):
    (small_archive / "gone.png").symlink_to(tmp_path / "nowhere.png")
    shutil.copy(small_archive / "E1.png", small_archive / os.fsdecode(b"M\xfcller.png"))
    result = ivfkit.grade_archive(small_archive, output=tmp_path / "g.parquet")
    assert (result.rows, result.failed, "gone" in result.faults[0]) == (10, 1, True)


@pytest.mark.parametrize("command", [("grade",), ("annotate", "--interval", 15, "--start", 1)])
def test_broken_directory_links_are_listed(cli, tmp_path, command):
    (root := tmp_path / "archive").mkdir()
    (root / "unmounted").symlink_to(tmp_path / "share" / "2019")
    (root / "circle").symlink_to(root / "circle")
    result = cli(*command, root, "-o", tmp_path / "a.parquet")
    assert (result.status, "unmounted" in result.err, "circle" in result.err) == (1, True, True)
    assert pl.read_parquet(tmp_path / "a.parquet")["fault"].count() == 2
    (tmp_path / "share" / "2019").mkdir(parents=True)
    assert cli(*command, root, "-o", tmp_path / "a.parquet", "--json").json["gone"] == 0
    assert pl.read_parquet(tmp_path / "a.parquet")["embryo"].to_list() == ["circle"]


def test_the_last_row_of_each_item_survives_across_parts_groups_and_runs(tmp_path, monkeypatch):
    for name, size in (("PART_ROWS", 7), ("_ROW_GROUP_SIZE", 5), ("_MAX_BUFFERED_ROWS", 3)):
        monkeypatch.setattr(result_store, name, size)
    rng, expected = np.random.default_rng(0), {}
    for run_index in range(4):
        with result_store.open_result_store(tmp_path / "a.parquet", "grade") as results:
            assert all(results.is_finished(key, stamp) for key, stamp in expected.items())
            for stamp, key in enumerate(rng.integers(-20, 20, 30).tolist(), 100 * run_index):
                late = {"late": 0.5 if stamp > 120 else None}
                results.add_row({"item_key": key, "input_stamp": stamp, "fault": None} | late)
                expected[key] = stamp
            results.save_part() if run_index == 1 else results.merge_parts()
    actual = pl.read_parquet(tmp_path / "a.parquet")
    assert sorted(actual["item_key", "input_stamp"].rows()) == sorted(expected.items())
    assert actual["late"].count() == sum(stamp > 120 for stamp in expected.values())


def test_an_image_and_focal_planes_of_the_same_name_each_keep_their_row(small_archive, tmp_path):
    for name in ("F0/E1.png", "F15/E1.png", "E1/F0.png", "E1/F15.png"):
        (small_archive / name).parent.mkdir(exist_ok=True)
        shutil.copy(small_archive / "E1.png", small_archive / name)
    result = ivfkit.grade_archive(small_archive, output=tmp_path / "g.parquet")
    assert result.rows == len(find_embryos([small_archive])) == 10


def test_bad_model_stops_the_run_without_fault_rows(small_archive, cli, tmp_path):
    result = cli(
        "grade", small_archive, "-o", tmp_path / "g.parquet", "--model", small_archive / "E1.png"
    )
    assert (result.status, "not an ivfkit model" in result.err) == (2, True)
    assert not list(tmp_path.glob("g.parquet*"))


def test_an_item_that_raises_or_kills_its_process_fails_alone(small_archive, tmp_path):
    class FailingJob(GradingJob):
        def compute_rows(self, items):
            if "E5" in (names := [item.name for item in items]):
                os._exit(1)
            if "E2" in names:
                raise MemoryError
            return super().compute_rows(items)

    job, executor = FailingJob(False, None, None), executors.open_local_executor()
    run_job(job, [small_archive], tmp_path / "g.parquet", executor)
    actual = read_rows(tmp_path / "g.parquet")
    assert actual.height == 8
    assert actual.filter(pl.col("fault").is_not_null())["embryo"].to_list() == ["E2", "E5"]


def test_parts_left_by_a_run_killed_after_merging_add_no_rows(small_archive, tmp_path):
    output = ivfkit.grade_archive(small_archive, output=tmp_path / "g.parquet").output
    (tmp_path / "g.parquet.parts").mkdir()
    shutil.copy(output, tmp_path / "g.parquet.parts" / "000000.parquet")
    run_again = ivfkit.grade_archive(small_archive, output=output)
    assert (run_again.done, run_again.rows) == (0, 8)


def test_another_file_or_a_running_job_is_never_overwritten(small_archive, cli, tmp_path):
    pl.DataFrame({"mine": [1]}).write_parquet(tmp_path / "mine.parquet")
    assert "would be lost" in cli("grade", small_archive, "-o", tmp_path / "mine.parquet").err
    assert pl.read_parquet(tmp_path / "mine.parquet").columns == ["mine"]
    with FileLock(tmp_path / "busy.parquet.parts" / "lock"):
        assert "Another run" in cli("grade", small_archive, "-o", tmp_path / "busy.parquet").err


@pytest.mark.parametrize(
    ("address", "cause"),
    [
        ("tcp://scheduler.invalid:8786", "needs TLS"),
        ("192.0.2.1:8786", "needs TLS"),
        ("tcp://127.0.0.1.invalid:8786", "needs TLS"),
        ("tls://127.0.0.1:8786", "given together"),
        ("ws://127.0.0.1:8786", "not an address"),
        ("scheduler", "not an address"),
    ],
)
def test_an_address_off_this_computer_needs_tls(address, cause):
    with pytest.raises(ivfkit.InputError, match=cause):
        executors.check_address(address, None)
    executors.check_address("[::1]:8786", None)


def test_options_that_would_be_ignored_are_refused(small_archive, cli, tmp_path):
    assert "--gpu needs -o" in cli("grade", small_archive, "--gpu").err
    both = cli("grade", small_archive, "-o", tmp_path / "g.parquet", "--overlays", tmp_path / "o")
    assert "--overlays cannot be used" in both.err


def test_a_gpu_that_is_absent_is_refused(small_archive, cli, tmp_path):
    from ivfkit.imaging.inference import GPU, onnxruntime

    if GPU in onnxruntime.get_available_providers():
        pytest.skip("this computer has CUDA")
    result = cli("grade", small_archive, "-o", tmp_path / "g.parquet", "--gpu")
    assert (result.status, "onnxruntime-gpu" in result.err) == (2, True)
    assert not list(tmp_path.glob("g.parquet*"))


@pytest.mark.parametrize("starts", [True, False])
def test_mock_gpu_is_requested_and_recorded_unless_it_fails_to_start(
    small_archive, local_rows, tmp_path, monkeypatch, starts
):
    from ivfkit.grading.models import shipped
    from ivfkit.imaging import inference

    requested = []

    class Session(inference.onnxruntime.InferenceSession):
        """Where CUDA does not start, ONNX Runtime falls back to the CPU with only a warning."""

        def __init__(self, graph, options, providers, **more):
            requested.extend(providers)
            super().__init__(graph, options, providers=[inference.CPU], **more)

        def get_providers(self):
            return [inference.GPU] * starts + [inference.CPU]

    monkeypatch.setattr(inference.onnxruntime, "InferenceSession", Session)
    monkeypatch.setattr(inference.onnxruntime, "get_available_providers", lambda: [inference.GPU])
    uncached = cache(shipped._load_shipped_grader.__wrapped__)
    monkeypatch.setattr(shipped, "_load_shipped_grader", uncached)
    output = tmp_path / "g.parquet"
    with ThreadPoolExecutor(1) as pool:
        executor = nullcontext(executors.TaskExecutor(pool.submit, lambda: 1, BrokenExecutor))
        monkeypatch.setattr(executors, "open_local_executor", lambda: executor)
        with nullcontext() if starts else pytest.raises(ivfkit.InputError, match="not be started"):
            ivfkit.grade_archive(small_archive, output=output, gpu=True)
    assert set(requested) == {"CUDAExecutionProvider"}
    assert output.exists() == starts
    if starts:
        assert set(read_rows(output)["provider"]) == {"CUDAExecutionProvider"}
        assert read_rows(output)["status"].equals(local_rows.filter(patient="P0")["status"])
        assert ivfkit.grade_archive(small_archive, output=output).unchanged == 8


def test_a_linked_patient_is_found_once(small_archive, tmp_path):
    (root := tmp_path / "archive").mkdir()
    for name, target in (("P1", small_archive), ("P2", small_archive), ("loop", root)):
        (root / name).symlink_to(target)
    (small_archive / "latest.png").symlink_to(small_archive / "E1.png")
    actual = [(embryo.folder.name, embryo.name) for embryo in discovery.iterate_stills([root])]
    assert actual == [("P1", f"E{n}") for n in range(8)]


@pytest.mark.parametrize("in_memory", [2, 1000])
def test_lazy_discovery_matches_find_embryos(tmp_path, monkeypatch, in_memory):
    monkeypatch.setattr(temporary_database, "MAX_IN_MEMORY_PAIRS", in_memory)
    monkeypatch.setattr(discovery, "_CHUNK_SIZE", 2)
    names = [f"a/F{depth}/E{n}.jpg" for depth in (-15, 0, 15) for n in (1, 2)]
    names += [f"b/{n}_{depth}_good.jpg" for depth in (-15, 0, 15) for n in (7, 1234)]
    names += [f"c/{depth}/E1.jpg" for depth in (-15, 0)] + ["d/1/E1.jpg", "d/2/E1.jpg"]
    names += ["e/E1.jpg", "e/E1.png", "e/E1.overlay.png", "e/notes.txt", "e/.hidden/E1.jpg"]
    for name in names:
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    actual = list(discovery.iterate_stills(discovery.resolve_roots([tmp_path, tmp_path / "b"])))
    assert len(actual) == 9
    assert set(actual) == set(find_embryos([tmp_path]))


def test_training_in_processes_works_after_an_archive(small_archive, tmp_path):
    ivfkit.grade_archive(small_archive, output=tmp_path / "g.parquet")
    assert run_in_processes([int, str], is_large=True) == [0, ""]

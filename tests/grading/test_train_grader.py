"""Training and using a grader, on synthetic embryos whose true grade is their plan."""

import json
import os
import subprocess
import sys
from dataclasses import replace
from functools import cache

import cv2
import numpy as np
import polars as pl
import pytest

import ivfkit
from ivfkit.domain.embryo import Stage
from ivfkit.grading.models.custom import load_custom_grader
from ivfkit.grading.quality_checks import QualityIssue
from ivfkit.io.images import read_image
from ivfkit.io.model_file import read_model, write_model
from ivfkit.synthetic.embryos.parameters import EmbryoParameters
from ivfkit.synthetic.embryos.rendering import render_embryo

# Each kind's plan, its word and Kromp's codes for it.
KINDS = (
    (
        EmbryoParameters(stage=Stage.BLASTOCYST, zona=0.06, cells=19, wall=0.1, icm=0.38),
        "Good",
        "3;0;0",
    ),
    (
        EmbryoParameters(stage=Stage.BLASTOCYST, zona=0.13, cells=9, wall=0.13, icm=0.22),
        "fair",
        "2;1;1",
    ),
    (
        EmbryoParameters(stage=Stage.BLASTOCYST, zona=0.22, cells=6, wall=0.24, lopsided=0.5),
        "poor",
        "1;3;3",
    ),
)
SMALL_SEARCH = {"method": "ann-ga", "population": 20, "generations": 3}


def draw_image(kind, seed):
    """One microscope's view: the renderer's own optics vary more than a few images can teach."""
    rng = np.random.default_rng([kind, seed])
    turn = cv2.getRotationMatrix2D((130, 130), rng.uniform(0, 360), rng.uniform(0.92, 1.05))
    image = cv2.warpAffine(render_kind(kind), turn, (260, 260), borderMode=cv2.BORDER_REFLECT)
    return cv2.convertScaleAbs(image * rng.uniform(0.8, 1.1) + rng.normal(0, 1.5, image.shape))


@cache
def render_kind(kind):
    return render_embryo(
        KINDS[kind][0], np.random.default_rng(1), size=260, radius=92, well=False
    ).image


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    """A stand-in for Kromp's download: 12 patients with one embryo of each kind."""
    directory = tmp_path_factory.mktemp("lab")
    (directory / "Images").mkdir()
    (directory / "new").mkdir()
    own_rows, silver, gold = ["image,grade,patient"], [], []
    for patient in range(1, 13):
        for kind, (_, word, codes) in enumerate(KINDS):
            name = f"{patient:04}_{kind + 1:02}.png"
            cv2.imwrite(directory / "Images" / name, draw_image(kind, patient))
            own_rows.append(f"{name},{word},{patient}")
            tested = patient > 10 or (patient, kind) == (10, 2)
            (gold if tested else silver).append(f"{name};{codes}")
    for kind in range(3):
        cv2.imwrite(directory / "new" / f"new{kind}.png", draw_image(kind, 99))
    (directory / "own.csv").write_text("\n".join(own_rows))
    (directory / "silver.csv").write_text(
        "\n".join(["Image;EXP_silver;ICM_silver;TE_silver", *silver])
    )
    rows = (f"{row.replace(';3;3', ';ND;ND')};" for row in gold)
    (directory / "gold.csv").write_text(
        "\n".join(["\ufeffImage;EXP_gold;ICM_gold;TE_gold;", *rows])
    )
    return directory


@pytest.fixture(scope="module")
def trained(lab):
    model = lab / "own.ivfkit"
    return ivfkit.train_grader(
        lab / "own.csv", images=lab / "Images", output=model, examples=True, **SMALL_SEARCH
    )


@pytest.fixture(scope="module")
def backbone(lab):
    import torch
    from safetensors.torch import save_file

    from ivfkit.imaging.training.architecture import SegmenterNet

    torch.manual_seed(0)
    save_file(SegmenterNet().state_dict(), lab / "model.safetensors")
    return lab


def test_new_embryos_get_the_labs_own_labels(cli, lab, trained):
    results = cli("grade", lab / "new", "--model", trained.model, "--json").json
    assert [one["grade"] for one in results] == ["good", "fair", "poor"]
    assert all(sum(one["probabilities"].values()) == pytest.approx(1) for one in results)
    positions = [one["scale"]["position"]["estimate"] for one in results]
    assert positions == sorted(positions)
    assert results[0]["scale"]["best_first"]


def test_the_genetic_search_is_tested_on_whole_patients_that_it_never_saw(trained):
    held_out = trained.held_out["grade"]
    assert held_out.images == 6
    assert [sum(row) for row in held_out.confusion] == [2, 2, 2]
    assert held_out.accuracy.estimate > 0.8


def test_seed_and_data_decide_the_model_whatever_the_order_of_rows(lab, trained, tmp_path):
    table = pl.read_csv(lab / "own.csv").reverse()
    ivfkit.train_grader(
        table, images=lab / "Images", output=tmp_path / "m", examples=True, **SMALL_SEARCH
    )
    assert (tmp_path / "m").read_bytes() == trained.model.read_bytes()


def test_uninformative_labels_are_reported_and_no_image_is_stored_by_default(lab, tmp_path):
    table = pl.read_csv(lab / "own.csv").with_columns(grade=pl.col("patient") % 2 + 1)
    report = ivfkit.train_grader(
        table, images=lab / "Images", output=tmp_path / "m", **SMALL_SEARCH
    )
    assert "does not beat the commonest class" in report.cautions[0]
    assert "--best" in report.cautions[1]
    model = read_model(tmp_path / "m", "grader")
    assert not model.card.holds_training_data
    assert "0001_01" not in json.dumps(model.card.parameters)
    assert not any("examples" in name for name in model.arrays)


def test_a_tint_and_a_dimmer_lamp_change_no_grade(lab, trained, tmp_path):
    for kind in range(3):
        tinted = draw_image(kind, 99)[..., None] * [0.55, 0.7, 0.9] + [20, 5, 0]
        cv2.imwrite(tmp_path / f"new{kind}.png", tinted.astype(np.uint8))
    plain, tinted = (ivfkit.grade(f, model=trained.model) for f in (lab / "new", tmp_path))
    for a, b in zip(plain, tinted, strict=True):
        assert a.grade == b.grade
        assert a.scale.position.estimate == pytest.approx(b.scale.position.estimate, abs=0.05)
    assert not plain[0].scale.ties_with(plain[2].scale)


def test_empty_wells_early_embryos_and_other_species_get_no_grade(data, trained, tmp_path):
    rng = np.random.default_rng(0)
    cv2.imwrite(tmp_path / "a.png", render_embryo(None, rng, size=260).image)
    early = render_embryo(
        EmbryoParameters(stage=Stage.CLEAVAGE, cells=4), rng, size=260, radius=92, well=False
    )
    cv2.imwrite(tmp_path / "b.png", early.image)
    cattle_image = data / "blastocysts" / "bovine" / "blq1.jpg"
    results = ivfkit.grade([tmp_path, cattle_image], model=trained.model)
    assert [one.status for one in results] == ["no_embryo", "not_blastocyst", "poor_image"]
    assert "unlike" in results[2].reason
    assert not any(one.grade or one.probabilities for one in results)


def test_names_that_are_not_utf8_reach_the_table_and_the_page(cli, lab, trained, tmp_path):
    for patient in (b"M\xfcller", b"Roe"):
        (folder := tmp_path / "in" / os.fsdecode(patient)).mkdir(parents=True)
        (folder / "e.png").write_bytes((lab / "new" / "new0.png").read_bytes())
    (folder / os.fsdecode(b"\xe9.png")).write_bytes(b"not an image")
    for output in (tmp_path / "grades.csv", tmp_path / "grades.html"):
        run = cli("grade", tmp_path / "in", "--model", trained.model, "-o", output)
        assert run.status == 1
        assert "M\\xfcller" in output.read_text("utf-8")
        assert "\\xe9.png" in run.err


def test_a_gardner_grade_is_never_given_with_an_earlier_stage(lab, tmp_path):
    table = pl.read_csv(lab / "silver.csv", separator=";")
    ivfkit.train_grader(table, images=lab / "Images", output=tmp_path / "m", **SMALL_SEARCH)
    grader = load_custom_grader(tmp_path / "m", explain=False)
    photo = read_image(image := lab / "new" / "new2.png")
    examination = replace(grader.examine_planes([photo]), issue=QualityIssue.MORULA)
    ungraded = replace(ivfkit.grade(image)[0], status=examination.status, stage=Stage.MORULA)
    grader.ensemble.settings = replace(grader.ensemble.settings, waived=(QualityIssue.MORULA,))
    result = grader.assign_grade(ungraded, examination, photo)
    assert (result.status, result.stage, result.expansion) == ("graded", "blastocyst", 2)


def test_contributions_sum_to_the_prediction_and_similar_embryos_share_its_grade(
    cli, lab, trained, tmp_path
):
    page, image = tmp_path / "why.html", lab / "new" / "new0.png"
    run = cli("grade", image, "--model", trained.model, "--explain", "--json", "-o", page)
    explanation = run.json[0]["explanation"]
    (part,) = explanation["parts"]
    effects = sum(one["effect"] for one in part["contributions"])
    assert effects == pytest.approx(part["position"] - part["average"], abs=0.02)
    assert effects < -0.2
    assert explanation["similar"][0]["grade"] == "good"
    assert "<svg" in page.read_text()


def test_grading_and_the_genetic_search_load_no_pytorch(lab, trained):
    code = (
        "import sys, ivfkit; ivfkit.train_grader; ivfkit.grade(sys.argv[1], model=sys.argv[2]); "
        "sys.exit('torch' in sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code, lab / "new", trained.model], check=True)


def test_kromps_layout_gives_a_gardner_model_and_its_test_figures(cli, lab, tmp_path):
    model = tmp_path / "gardner.ivfkit"
    run = cli(
        *("train", "grader", lab / "silver.csv", "--images", lab / "Images", "-o", model),
        *("--test", lab / "gold.csv", "--epochs", 1, "--json"),
        *("--report", tmp_path / "report.html"),
    )
    assert run.status == 0
    assert [s["labels"] for s in run.json["scales"]] == [["4", "3", "2"], ["A", "B"], ["A", "B"]]
    assert run.json["images"] == 27  # patient 10 has an embryo in the test sheet
    assert [one["images"] for one in run.json["test"].values()] == [7, 4, 4]
    assert run.json["test"]["expansion"]["accuracy"]["estimate"] > 0.7
    best, _, early = ivfkit.grade(lab / "new", model=model)
    assert (best.expansion, best.icm, best.te) == (4, "A", "A")
    assert (early.expansion, early.icm) == (2, None)
    assert best.score > early.score + best.score_margin


def test_an_interrupted_run_leaves_the_old_model(lab, trained, backbone, tmp_path):
    def interrupt(stage, done, total):
        if stage == "Training":
            raise KeyboardInterrupt

    (model := tmp_path / "m.ivfkit").write_bytes(old := (lab / "own.ivfkit").read_bytes())
    table = pl.read_csv(lab / "own.csv").head(21)
    with pytest.raises(KeyboardInterrupt):
        ivfkit.train_grader(
            table, images=lab / "Images", output=model, backbone=backbone, progress=interrupt
        )
    assert [(file.name, file.read_bytes()) for file in tmp_path.iterdir()] == [("m.ivfkit", old)]


def test_data_errors_are_reported_before_training(lab, tmp_path):
    for index, source in enumerate(["0001_01", "0001_01", "0001_02"]):
        (tmp_path / f"{index}.png").write_bytes((lab / "Images" / f"{source}.png").read_bytes())
    (tmp_path / "3.png").write_bytes(b"not an image")
    table = {"image": ["0", "1", "2", "3"], "grade": ["A", "B", "B", "A"]}
    call = {"images": tmp_path, "output": tmp_path / "m"}
    with pytest.raises(ivfkit.InputError, match=r"3\.png.*unreadable"):
        ivfkit.train_grader(table, **call)
    notes = []
    with pytest.raises(ivfkit.InputError, match="2 usable images"):
        ivfkit.train_grader(table, **call, skip_bad_rows=True, announce=notes.append)
    assert any("0.png" in note and "different labels" in note for note in notes)


def test_the_model_never_replaces_the_labels(cli, lab):
    run = cli("train", "grader", lab / "own.csv", "--images", lab / "Images", "-o", lab / "own.csv")
    assert run.status == 2
    assert (lab / "own.csv").read_text().startswith("image,")


def replace_parameters(**changes):
    return lambda m: replace(m, card=replace(m.card, parameters=m.card.parameters | changes))


def replace_array(name, values):
    return lambda m: replace(m, arrays={**m.arrays, name: np.array(values)})


OVERSIZED_DESIGN = {"neurons": [10**9], "learning_rate": 1, "transfer": "tanh", "optimiser": "adam"}


@pytest.mark.parametrize(
    "corrupt",
    [
        replace_array("network/conv1.weight", np.zeros((64, 1, 700, 7), np.float16)),
        replace_array("network/ranges", [[0.0, 1.0]]),
        lambda m: replace(m, card=replace(m.card, preprocessing={"version": 99, "portrait": 1})),
        replace_array("network/maps.bias", [np.inf] * 40),
        replace_parameters(name=None),
        lambda m: replace(m, arrays={}),
        replace_parameters(designs=[OVERSIZED_DESIGN | {"weight_decay": 0}] * 2),
        replace_parameters(scales=[]),
        replace_parameters(method="deep"),
        replace_array("grade/cuts", [1.0, -1.0]),
        replace_array("grade/weights", [np.nan]),
    ],
)
def test_a_malformed_model_is_refused_by_name(cli, lab, trained, tmp_path, corrupt):
    write_model(corrupt(read_model(trained.model, "grader")), tmp_path / "odd.ivfkit")
    run = cli("grade", lab / "new", "--model", tmp_path / "odd.ivfkit")
    assert run.status == 2
    assert "odd.ivfkit is a damaged grader model" in run.err

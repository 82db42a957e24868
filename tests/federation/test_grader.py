import json

import cv2
import numpy as np
import pytest

import ivfkit
from ivfkit.domain.embryo import Stage
from ivfkit.io.model_file import read_model
from ivfkit.synthetic.embryos.parameters import EmbryoParameters
from ivfkit.synthetic.embryos.rendering import render_embryo

PLANS = {
    "good": EmbryoParameters(stage=Stage.BLASTOCYST, zona=0.05, cells=18, wall=0.07),
    "poor": EmbryoParameters(stage=Stage.BLASTOCYST, zona=0.22, cells=6, wall=0.24, lopsided=0.5),
}


@pytest.fixture(scope="module")
def labs(tmp_path_factory):
    """Return a directory with two labs' synthetic images, and two unseen ones."""
    root, rng = tmp_path_factory.mktemp("labs"), np.random.default_rng(0)
    rendered = {
        grade: render_embryo(plan, np.random.default_rng(1), size=260, radius=92, well=False).image
        for grade, plan in PLANS.items()
    }
    for lab, size in (("north", 60), ("south", 54), ("new", 2)):
        (root / lab).mkdir()
        rows = ["image,grade,patient"]
        for index in range(size):
            grade, name = list(PLANS)[index % 2], f"SECRET{index}.png"
            rotation = cv2.getRotationMatrix2D(
                (130, 130), rng.uniform(0, 360), rng.uniform(0.92, 1.05)
            )
            image = cv2.warpAffine(
                rendered[grade], rotation, (260, 260), borderMode=cv2.BORDER_REFLECT
            )
            cv2.imwrite(
                root / lab / name, cv2.convertScaleAbs(image + rng.normal(0, 1.5, (260, 260)))
            )
            rows.append(f"{name},{grade},SECRET{index // 2}")
        (root / f"{lab}.csv").write_text("\n".join(rows))
    return root


def test_two_labs_train_a_head_that_grade_uses_and_send_no_image(
    labs, create_federation, cli, tmp_path
):
    federation, model = create_federation("north", "south"), tmp_path / "head.ivfkit"
    futures = [
        federation.start_node(n, "grader", labs / f"{n}.csv", images=labs / n)
        for n in ("north", "south")
    ]
    run = cli("federate", "grader", federation.hub, "-o", model, "--wait", 300, "--json").json

    assert run["held_out"]["grade"]["accuracy"]["estimate"] > 0.9
    assert [r.grade for r in ivfkit.grade(labs / "new", model=model)] == ["good", "poor"]
    assert ivfkit.grade(labs / "new" / "SECRET0.png", model=model, explain=True)[0].explanation
    file = read_model(model, "grader")
    assert not file.card.holds_training_data
    assert not [name for name in file.arrays if name.startswith("examples")]

    shapes = []
    for text in (item.result(60).journal.read_text() for item in futures):
        assert "SECRET" not in text
        lines = [json.loads(line) for line in text.splitlines()]
        readable = [x["sent"]["ivfkit"]["body"] for x in lines if "ivfkit" in x["sent"]]
        assert sum(map(len, readable)) < 600
        sums = [x["before_masking"] for x in lines if x["before_masking"]]
        shapes.append([np.shape(values) for item in sums for values in item.values()])
    assert shapes[0] == shapes[1], "a message must not grow with the number of images"


def test_dropout_leaves_an_evaluated_fallback_head(
    labs, create_federation, inject_disconnect, tmp_path
):
    tables = {"north": "north", "south": "south", "killed": "south"}
    federation, model = create_federation(*tables), tmp_path / "head.ivfkit"
    inject_disconnect("killed", "test")
    for name, lab in tables.items():
        federation.start_node(name, "grader", labs / f"{lab}.csv", images=labs / lab)
    run = ivfkit.federate_grader(federation.hub, output=model, **federation.timeouts)

    assert list(run.dropped_out) == ["killed"]
    assert run.held_out["grade"].images == pytest.approx((60 + 54) / 5, abs=2)
    assert run.held_out["grade"].accuracy.estimate > 0.8
    graded = ivfkit.grade(labs / "new", model=model, explain=True)
    assert [(r.grade, bool(r.explanation)) for r in graded] == [("good", True), ("poor", True)]
    sent = [m.step for m in ivfkit.federate_sent(tmp_path / "north").messages if m.masked]
    assert sent == ["first look", "test", "test"]


def test_a_lab_with_too_few_images_sends_nothing(labs, create_federation, tmp_path):
    future = create_federation("new").start_node(
        "new", "grader", labs / "new.csv", images=labs / "new"
    )
    with pytest.raises(ivfkit.InputError, match="too few to hide a patient"):
        future.result(60)
    assert not (tmp_path / "new" / "sent").exists()

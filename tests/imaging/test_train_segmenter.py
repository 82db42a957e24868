import json

import cv2
import numpy as np
import pytest

import ivfkit
from ivfkit.domain.embryo import Region, Stage
from ivfkit.imaging.training.outline_reader import (
    find_outline_files,
    parse_structure_names,
    read_outlines,
)
from ivfkit.imaging.training.results import compare_overlaps, iter_overlap_cautions
from ivfkit.io.images import Photograph, read_image
from ivfkit.synthetic.embryos.parameters import EmbryoParameters
from ivfkit.synthetic.embryos.rendering import render_embryo

BLANK = Photograph(np.zeros((100, 100), np.uint8), 1.0)


def test_masks_give_a_segmenter_that_grade_uses(cli, tmp_path):
    (masks := tmp_path / "masks").mkdir()
    plan = EmbryoParameters(stage=Stage.BLASTOCYST, zona=0.12, cells=14)
    for index in range(5):
        drawn = render_embryo(plan, np.random.default_rng(index), size=260, radius=92, well=False)
        cv2.imwrite(tmp_path / f"e{index}.png", drawn.image)
        cv2.imwrite(masks / f"e{index}_mask.png", drawn.regions.astype(np.uint8))
    model = tmp_path / "m.ivfkit"
    report = cli(
        "train", "segmenter", tmp_path, "--masks", masks, "--steps", 4, "-o", model, "--json"
    )
    assert (report.json["trained_on"], report.json["tested_on"]) == (4, 1)
    overlaps = {one["structure"]: one for one in report.json["held_out"]}
    assert {"zona", "te", "cavity", "icm"} <= overlaps.keys()
    assert overlaps["cavity"]["iou"]["estimate"] > 0.7
    assert overlaps["cavity"]["gain"]["estimate"] != 0
    (result,) = ivfkit.grade(tmp_path / "e0.png", model=model)
    assert (result.status, result.model) == ("graded", report.json["name"])


def test_a_network_that_got_worse_is_reported_as_such():
    def said(**after):
        return list(
            iter_overlap_cautions(
                list(compare_overlaps([{"te": 0.7, "icm": 0.7}], [after], np.zeros(1)))
            )
        )

    assert said(te=0.8, icm=0.7) == []
    assert said(te=0.8, icm=0.65) == ["For icm it does worse than the shipped network."]
    assert "no better than the shipped network" in said(te=0.72, icm=0.6)[0]


def test_published_labelme_files_are_read(data):
    folder = data / "timelapse" / "cleavage"
    files = find_outline_files(sorted(folder.glob("*.JPG")), folder, None)
    image = next(iter(files))
    masks = read_outlines(files[image], image, read_image(image), parse_structure_names(None))
    assert len(files) == 6
    assert list(masks) == ["cells", "fragment"]
    assert masks["fragment"][280, 545]  # within the file's first polygon


def test_a_zona_polygon_outlines_the_embryo_and_unknown_labels_are_refused(tmp_path):
    shapes = [
        {"label": "ZP", "shape_type": "circle", "points": [[50, 50], [90, 50]]},
        {"label": "Knoten", "points": [[40, 40], [60, 40], [60, 60], [40, 60]]},
    ]
    (file := tmp_path / "e.json").write_text(json.dumps({"shapes": shapes}))
    with pytest.raises(ivfkit.InputError, match="Knoten=icm"):
        read_outlines([file], tmp_path / "e.png", BLANK, parse_structure_names(None))
    masks = read_outlines([file], tmp_path / "e.png", BLANK, parse_structure_names("knoten=ICM"))
    areas = {name: mask.sum() for name, mask in masks.items()}
    assert areas == pytest.approx({"embryo": np.pi * 40**2, "icm": 400}, rel=0.11)


def test_a_mask_is_named_by_its_folder_and_must_fit_its_image(tmp_path):
    (file := tmp_path / "GT_ICM" / "e.png").parent.mkdir()
    cv2.imwrite(file, np.pad(np.full((20, 20), 255, np.uint8), 40))
    assert read_outlines([file], file, BLANK, parse_structure_names(None))["icm"].sum() == 400
    cv2.imwrite(file, np.full((50, 50), Region.ICM, np.uint8))
    with pytest.raises(ivfkit.InputError, match="50×50"):
        read_outlines([file], file, BLANK, parse_structure_names(None))

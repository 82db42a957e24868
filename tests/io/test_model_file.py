import io
import json
import zipfile

import numpy as np
import pytest

from ivfkit import InputError
from ivfkit.io.model_file import ModelCard, ModelFile, ModelInput, read_model, write_model

CARD = ModelCard(
    task="example", description="Two numbers.", inputs=(ModelInput(name="age", low=18),)
)


def replace_member(path, name, content):
    with zipfile.ZipFile(path) as archive:
        members = {n: archive.read(n) for n in archive.namelist()} | {name: content}
    with zipfile.ZipFile(path, "w") as archive:
        for member in members.items():
            archive.writestr(*member)
    return path


@pytest.fixture
def saved(tmp_path):
    weights = np.asfortranarray(np.arange(6.0).reshape(2, 3))
    write_model(ModelFile(CARD, {"weights": weights}), tmp_path / "m.ivfkit")
    return tmp_path / "m.ivfkit"


def test_a_model_opens_as_it_was_saved(saved):
    model = read_model(saved, "example")
    assert model.card == CARD
    assert model.arrays["weights"].tolist() == [[0, 1, 2], [3, 4, 5]]


def test_a_model_for_another_task_is_refused(saved):
    with pytest.raises(InputError, match="a model for example; this needs grading"):
        read_model(saved, "grading")


def test_a_newer_format_asks_for_an_upgrade(saved):
    with pytest.raises(InputError, match="Upgrade"):
        read_model(replace_member(saved, "card.json", json.dumps({"format_version": 2})), "example")


def test_a_pickled_array_is_not_loaded(saved):
    np.save(buffer := io.BytesIO(), np.array([{}], dtype=object), allow_pickle=True)
    with pytest.raises(InputError, match="damaged"):
        read_model(replace_member(saved, "weights.npy", buffer.getvalue()), "example")


def test_an_array_that_claims_terabytes_is_refused(saved):
    header = {"descr": "<f8", "fortran_order": False, "shape": (10**12,)}
    np.lib.format.write_array_header_1_0(buffer := io.BytesIO(), header)
    with pytest.raises(InputError, match="damaged"):
        read_model(replace_member(saved, "weights.npy", buffer.getvalue()), "example")

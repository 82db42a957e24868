"""Model files that release 0.1.0 trained give the answers that it gave."""

import pytest

FAMILIES = (
    *("logistic", "naive-bayes", "tree", "genetic-tree", "rimarc", "knn"),
    *("adaboost", "boosting", "forest", "svm", "mlp"),
)
TABLE_MODELS = {
    **{f"outcome-{name}": f"predict outcome-{name}.ivfkit patients.csv" for name in FAMILIES},
    "embryo-outcome-rank": "rank embryos.csv pgt.csv --model embryo-outcome.ivfkit",
    "embryo-outcome-predict": "predict embryo-outcome.ivfkit embryos.csv",
    "embryo-outcome-transfer": "transfer embryos.csv --model embryo-outcome.ivfkit",
    "embryo-outcome-boosting": "rank embryos.csv --model embryo-outcome-boosting.ivfkit",
    "counsel": "counsel patients.csv --model counsel.ivfkit",
    "recalibrated": "counsel patients.csv --model recalibrated.ivfkit",
    "scorecard": "scorecard patients.csv --model scorecard.ivfkit",
    "transfer": "transfer --age 36 --stage blastocyst --grade 4BA --second-grade 4BB "
    "--model transfer.ivfkit",
    "recalibrated-transfer": "transfer --age 36 --stage blastocyst "
    "--model recalibrated-transfer.ivfkit",
}
# Eight-bit inference rounds differently from one processor to another.
NETWORK_TOLERANCE = 0.05


@pytest.mark.parametrize("name", TABLE_MODELS)
@pytest.mark.usefixtures("stored_files")
def test_table_model_keeps_its_answers(name, cli, snapshot):
    result = cli(*TABLE_MODELS[name].split(), "--json")
    assert result.status == 0, result.err
    assert snapshot.compare(result.json) == []


@pytest.mark.parametrize(
    "stored_grader", ["grader-deep", "grader-ann-ga", "grader-ann-ga-gardner"], indirect=True
)
def test_grader_keeps_its_answers(stored_grader, cli, snapshot):
    result = cli("grade", "images", "--model", stored_grader, "--json")
    assert result.status == 0, result.err
    assert snapshot.compare(result.json, tolerance=NETWORK_TOLERANCE) == []


@pytest.mark.usefixtures("stored_files")
def test_segmenter_keeps_its_measurements(cli, snapshot):
    result = cli("grade", "images", "--model", "segmenter.ivfkit", "--json")
    assert result.status == 0, result.err
    measurements = {embryo["embryo"]: embryo["measurements"] for embryo in result.json}
    assert snapshot.compare(measurements, tolerance=NETWORK_TOLERANCE) == []


@pytest.mark.parametrize(
    "options", [(), ("--segmenter", "segmenter.ivfkit")], ids=["stager", "stager-with-segmenter"]
)
@pytest.mark.usefixtures("stored_files")
def test_stager_keeps_its_events(options, cli, snapshot):
    clock = ("--interval", 60, "--start", 1)
    result = cli("annotate", "recording", *clock, "--model", "stager.ivfkit", *options, "--json")
    assert result.status == 0, result.err
    assert snapshot.compare(result.json[0]["events"], tolerance=NETWORK_TOLERANCE / 2) == []

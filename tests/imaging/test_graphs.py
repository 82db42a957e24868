import numpy as np
import pytest
import torch

from ivfkit import InputError
from ivfkit.domain.embryo import Stage
from ivfkit.grading.models.scorers import TUNED_PX, TunedNetwork
from ivfkit.grading.training.encoder import EncoderRegressor, fine_tune_encoder, unfold_batch_norm
from ivfkit.imaging.inference import OnnxSession
from ivfkit.imaging.network import Segmenter, get_shipped_segmenter, read_shipped_segmenter_file
from ivfkit.imaging.onnx_graph import (
    RANGES,
    build_graph,
    calibrate_activation_ranges,
    remove_activation_ranges,
)
from ivfkit.imaging.segmentation import find_embryos_in_image, segment_augmented_crops, segment_crop
from ivfkit.imaging.segmenter_graph import (
    CLASS_COUNTS,
    MAP_CHANNELS,
    add_feature_stages,
    add_segmenter_layers,
)
from ivfkit.imaging.serialization import load_encoder, load_segmenter
from ivfkit.imaging.training import backbone
from ivfkit.imaging.training.architecture import SegmenterNet
from ivfkit.imaging.training.export import fold_batch_norm
from ivfkit.imaging.training.fine_tuning import load_folded_weights
from ivfkit.imaging.weights import NETWORK_PREFIX, select_prefix
from ivfkit.synthetic.embryos.parameters import sample_embryo_parameters
from ivfkit.synthetic.embryos.rendering import render_embryo

VIEWS = np.random.default_rng(0).normal(size=(4, TUNED_PX, TUNED_PX)).astype(np.float32)
WEIGHTS = select_prefix(NETWORK_PREFIX, read_shipped_segmenter_file().arrays)
FLOAT_GRAPH = build_graph(add_segmenter_layers, remove_activation_ranges(WEIGHTS))
IN_FLOATS = Segmenter(OnnxSession(FLOAT_GRAPH))


@pytest.fixture(params=Stage)
def view(request):
    rng = np.random.default_rng(0)
    return find_embryos_in_image(
        render_embryo(sample_embryo_parameters(rng, request.param), rng).image,
        get_shipped_segmenter(),
    )[0].view


def test_a_tuned_network_is_reproducible_and_answers_the_same_without_pytorch():
    start, networks = SegmenterNet().state_dict(), []
    for _ in range(2):
        networks.append(EncoderRegressor(start, 1))
        targets = np.array([[1], [0.5], [np.nan], [1]])
        list(fine_tune_encoder(networks[-1], VIEWS, targets, size=32, steps=6, seed=1))
    first, second = map(fold_batch_norm, networks)
    assert all(np.array_equal(first[name], second[name]) for name in first)
    mirrored_pair = torch.tensor(np.stack([VIEWS[0], VIEWS[0, ::-1]]))[:, None]
    expected = networks[0](mirrored_pair).mean().item()
    assert expected > 0.05
    for weights in (first, calibrate_activation_ranges(add_feature_stages, first, VIEWS)):
        assert TunedNetwork(weights, 1)(VIEWS[0]) == pytest.approx([expected], rel=0.02)


def test_the_onnx_graph_matches_pytorch(view):
    with torch.no_grad():
        maps, classes = load_folded_weights(SegmenterNet(), WEIGHTS)(torch.tensor(view[None, None]))
    regions, *others = maps[0].split([MAP_CHANNELS[0], 1, 1, 1, 1])
    probabilities = [head.softmax(dim=0) for head in classes[0].split(CLASS_COUNTS)]
    expected_outputs = [regions.softmax(dim=0), *(m[0].exp() for m in others), *probabilities]
    for actual, expected in zip(
        OnnxSession(FLOAT_GRAPH)(view[None]), expected_outputs, strict=True
    ):
        np.testing.assert_allclose(actual[0], expected, atol=1e-3, rtol=1e-3)


def test_quantization_changes_outlines_and_counts_little(view):
    actual, exact = get_shipped_segmenter().predict(view), IN_FLOATS.predict(view)
    assert 0 < (actual.regions.argmax(axis=0) != exact.regions.argmax(axis=0)).mean() < 0.015
    assert actual.te_density.sum() == pytest.approx(exact.te_density.sum(), abs=0.5)
    assert actual.stage == pytest.approx(exact.stage, abs=0.05)


def test_the_shipped_graph_is_the_shipped_model():
    actual, rebuilt = get_shipped_segmenter(), load_segmenter(read_shipped_segmenter_file())
    assert actual.name == rebuilt.name == read_shipped_segmenter_file().card.parameters["name"]
    assert np.array_equal(actual.predict(VIEWS[0]).regions, rebuilt.predict(VIEWS[0]).regions)


@pytest.mark.parametrize("ends", [(0, 0), (-9e7, 9e7), (1e-30, 1e-20)])
def test_any_ranges_give_a_graph_that_runs(ends):
    weights = WEIGHTS | {RANGES: np.full_like(WEIGHTS[RANGES], ends)}
    assert Segmenter(OnnxSession(build_graph(add_segmenter_layers, weights))).predict(
        VIEWS[0]
    ).regions.shape[1:] == (48, 48)


def test_unfolding_the_encoder_changes_nothing_that_it_computes():
    refolded = fold_batch_norm(EncoderRegressor(unfold_batch_norm(WEIGHTS, VIEWS), 1))
    before, after = (
        load_encoder(remove_activation_ranges(w))(VIEWS[:1])[-1] for w in (WEIGHTS, refolded)
    )
    assert np.abs(after - before).max() < 0.01 * before.max()


def test_a_download_is_announced_first_and_its_failure_names_the_alternatives(monkeypatch):
    events = []

    def download(name, file, token):
        events.append((token, backbone.huggingface_hub.constants.HF_HUB_DISABLE_TELEMETRY))
        raise OSError

    monkeypatch.setattr(backbone.huggingface_hub, "try_to_load_from_cache", lambda *_: None)
    monkeypatch.setattr(backbone.huggingface_hub, "hf_hub_download", download)
    with pytest.raises(InputError, match="--backbone"):
        backbone.load_pretrained_weights("imagenet", events.append)
    assert events[0].startswith("Downloading")
    assert events[1] == (False, True)


def test_each_augmented_view_matches_its_frame():
    rng = np.random.default_rng(0)
    grey = render_embryo(sample_embryo_parameters(rng, Stage.BLASTOCYST), rng).image
    others = list(
        segment_augmented_crops(
            grey, find_embryos_in_image(grey, get_shipped_segmenter())[0], get_shipped_segmenter()
        )
    )
    assert len({other.frame for other in others}) == 5
    for other in others:
        assert (
            np.abs(
                other.view - segment_crop(grey, other.frame, get_shipped_segmenter()).view
            ).mean()
            < 0.01
        )

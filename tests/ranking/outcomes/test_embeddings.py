"""Embeddings of synthetic stills and recordings."""

from itertools import chain

import numpy as np
import polars as pl
import pytest

import ivfkit
from ivfkit.ranking.inputs.sources import AnalysisOptions, analyze_media
from ivfkit.ranking.outcomes.embedding_columns import add_embedding_columns
from ivfkit.ranking.outcomes.embeddings import compute_temporal_coefficients
from ivfkit.synthetic.recordings.development import sample_development
from ivfkit.synthetic.recordings.rendering import render_recording, save_frames


def test_temporal_coefficients_separate_constant_linear_and_quadratic():
    hours = np.linspace(20, 44, 12)
    series = np.column_stack(
        [np.full(12, 3.0), 32 - hours, (hours - 32) ** 2 - ((hours - 32) ** 2).mean()]
    )
    coefficients = compute_temporal_coefficients(hours, series, hours)
    assert coefficients[0, 0] == pytest.approx(3)
    np.testing.assert_array_equal(np.abs(coefficients) > 1e-9, np.eye(3, dtype=bool))


def test_recording_features_ignore_frames_after_cutoff(tmp_path):
    lives = [sample_development(np.random.default_rng(seed)) for seed in (1, 2)]
    early = list(render_recording(lives[0], np.arange(20, 45, 4), 1, size=256))
    for well, life in enumerate(lives, 1):
        later = render_recording(life, np.arange(48, 70, 4) + 50 * (well - 1), well, size=256)
        save_frames(chain(early, later), tmp_path / f"WELL{well}", well)
    media = analyze_media(
        [tmp_path], (), AnalysisOptions(clock={"interval": 240, "start": 20, "until": 44})
    )
    frame, names, _ = add_embedding_columns(pl.DataFrame({"media_index": [0, 1]}), media, 44)
    assert len(names) > 100
    np.testing.assert_array_equal(*frame[names].to_numpy())
    assert media[0].recording.events == media[1].recording.events


def test_unmatched_images_raise_input_error(tmp_path):
    images = ivfkit.demo(tmp_path).images
    with pytest.raises(ivfkit.InputError, match="No image or recording matches"):
        ivfkit.train_outcome({"embryo": ["a", "b"], "sacs": [0, 1]}, "sacs", images=images)

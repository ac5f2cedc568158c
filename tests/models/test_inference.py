import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import venule
from venule.arrays import compute_dice
from venule.evaluation.datasets import load_examples
from venule.models.inference import run_inference


@given(st.integers(1, 150), st.integers(1, 150), st.sampled_from([16, 48, 64]), st.sampled_from([None, 96]))
def test_tiled_inference_reassembles_the_image_exactly(rows, columns, tile, crop_size):
    image = np.random.default_rng(0).random((rows, columns, 2), np.float32)
    assert np.allclose(
        run_inference(lambda tiles: tiles[:, 1:], image, tile, crop_size=crop_size)[0], image[..., 1], atol=1e-6
    )


@pytest.mark.parametrize(("model", "min_dice"), [("line-detector", 0.70), ("matched-filter", 0.62)])
def test_a_filter_models_threshold_is_optimal_on_the_drive_training_split(public_data, model, min_dice):
    scores = []
    for example in load_examples(public_data / "DRIVE", "train"):
        result = venule.segment(example.path, model)
        truth = example.load_image().get_label("vessels")
        scores.append(
            [compute_dice(result.probability >= result.threshold + shift, truth) for shift in (0, -0.02, 0.02)]
        )
    assert np.mean(scores, axis=0).argmax() == 0
    assert np.mean(scores, axis=0)[0] > min_dice

import os
import subprocess
import sys
from pathlib import Path

import jax
import numpy as np
import pytest

from avsal_jax.errors import UserError
from avsal_jax.inputs import Example
from avsal_jax.models.base import BATCH_AXIS, build_model
from avsal_jax.sphere.grid import Grid
from avsal_jax.training import losses
from avsal_jax.training.optimizer import Recipe, fresh_moments, update
from avsal_jax.training.step import gradients
from tests.models.test_models import random_inputs, random_variables

UNET = {
    "name": "unet",
    "height": 8,
    "window": 3,
    "channels": (4, 6),
    "audio_width": 2,
    "prior": True,
}
VIVIT = {
    "name": "vivit",
    "height": 8,
    "window": 2,
    "patch": 4,
    "features": 8,
    "heads": 2,
    "layers": 1,
}


def batch_of(model):
    """Four different windows, of which one has no gaze."""
    rng, one = np.random.default_rng(0), random_inputs(model.needs)
    inputs = jax.tree.map(
        lambda x: np.concatenate([rng.permuted(x, axis=-1) for _ in range(4)]), one
    )
    gaze = rng.random((4, model.window, 30, 2), np.float32)
    gaze[2] = np.nan
    return Example(inputs._replace(moments=np.repeat(one.moments, 4, axis=0)), gaze)


def run(model, devices=1, parts=1, loss="bce"):
    batch = jax.tree.map(lambda x: x.reshape(devices, parts, -1, *x.shape[1:]), batch_of(model))
    mapped = jax.pmap(
        lambda v, b: gradients(model, loss, v, b), BATCH_AXIS, in_axes=(None, 0), out_axes=None
    )
    return jax.device_get(mapped(random_variables(model), batch))


def check_same(first, second, tolerance=2e-3):
    for part, other in zip(first, second, strict=True):
        a, b = (np.concatenate([[1e-9], *map(np.ravel, jax.tree.leaves(x))]) for x in (part, other))
        assert np.linalg.norm(a - b) < tolerance * np.linalg.norm(a)


def test_gradients_and_statistics_on_four_devices_equal_those_on_one():
    program = "from tests.training.test_step import *; m = build_model(UNET);"
    program += "check_same(run(m), run(m, devices=4))"
    four = os.environ | {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": "4"}
    subprocess.run(
        [sys.executable, "-c", program], env=four, check=True, cwd=Path(__file__).parents[2]
    )


@pytest.mark.parametrize("loss", ["mse", "kl_cc"])
def test_accumulation_and_remat_change_no_gradient(loss):
    check_same(
        run(build_model(VIVIT), loss=loss), run(build_model(VIVIT, remat=True), parts=2, loss=loss)
    )


def test_the_unet_in_bfloat16_with_remat_follows_float32():
    small = UNET | {"channels": (4,), "spectrogram": False}
    check_same(
        run(build_model(small, "float32")), run(build_model(small, "bfloat16", remat=True)), 0.1
    )


def test_a_windows_target_is_the_mean_of_its_frames_with_gaze_each_with_peak_one():
    grid = Grid(32, 64)
    gaze = np.full((1, 3, 2, 2), np.nan, np.float32)
    gaze[0, 0], gaze[0, 1, 0] = grid.points[10, 5], grid.points[20, 40]
    target = losses.targets(Example(None, gaze), grid, map_per_frame=False)[0, 0]
    assert (target[10, 5], target[20, 40]) == pytest.approx((0.5, 0.5))


def test_losses_have_their_closed_forms():
    model, logits = (
        build_model(VIVIT | {"activation": "softmax"}),
        np.zeros((1, 1, 8, 16), np.float32),
    )
    north = logits + (np.arange(8) < 4)[:, None]

    def loss(name, logits, covered=np.full((1, 1, 8, 16), True)):  # noqa: B008
        return losses.map_losses(name, model, logits, north, covered).item()

    assert loss("bce", logits) == pytest.approx(np.log(2), rel=1e-5)
    assert loss("mse", logits) == pytest.approx(0.25)
    assert loss("kl_cc", logits) == pytest.approx(np.log(2) + 1, rel=1e-5)
    assert loss("kl_cc", 30 * north) == pytest.approx(0, abs=1e-5)
    # What is not covered counts for nothing, however wrong it is.
    left = np.broadcast_to(np.arange(16) < 8, north.shape)
    wrong_on_the_right = np.where(left, 2 * north, 9 - 18 * north).astype(np.float32)
    for name in ("bce", "mse", "kl_cc"):
        assert loss(name, wrong_on_the_right, left) == pytest.approx(
            loss(name, 2 * north), rel=1e-4
        )


PARAMS = {
    "a": {"kernel": np.full((2, 2), 2, np.float32), "bias": np.ones(2, np.float32)},
    "b": np.ones((1, 1), np.float32),
}


def test_weight_decay_is_decoupled_and_spares_biases_and_frozen_groups():
    recipe = Recipe(learning_rate=0.1, weight_decay=0.5, frozen="b")
    zeros = jax.tree.map(np.zeros_like, PARAMS)
    params, moments = update(recipe, PARAMS, zeros, fresh_moments(PARAMS))
    np.testing.assert_allclose(params["a"]["kernel"], 2 * (1 - 0.1 * 0.5))
    assert (params["a"]["bias"][0], params["b"][0, 0], moments["count"]) == (1, 1, 1)
    with pytest.raises(UserError, match="train.frozen 'c'"):
        update(Recipe(frozen="a,c"), PARAMS, zeros, moments)


@pytest.mark.parametrize(("clip_norm", "scale"), [(0, 1), (100, 1), (1, 19**-0.5)])
def test_clipping_scales_the_whole_gradient_before_adam_sees_it(clip_norm, scale):
    _, moments = update(Recipe(clip_norm=clip_norm), PARAMS, PARAMS, fresh_moments(PARAMS))
    np.testing.assert_allclose(moments["mu"]["a"]["kernel"], 0.1 * 2 * scale, rtol=1e-5)


def test_a_step_takes_its_rate_from_the_stored_count():
    recipe = Recipe(learning_rate=1.0, schedule="cosine", schedule_steps=10**6)
    settled = {"count": np.int32(500_000), "mu": PARAMS, "nu": jax.tree.map(np.square, PARAMS)}
    params, _ = update(recipe, PARAMS, PARAMS, settled)
    assert params["b"][0, 0] == pytest.approx(1 - 0.51, rel=1e-4)


def test_the_schedule_warms_up_decays_and_then_holds():
    recipe = Recipe(learning_rate=1.0, schedule="cosine", schedule_steps=100, warmup_steps=9)
    assert [float(recipe.rate(step)) for step in (0, 50, 100, 500)] == pytest.approx(
        [0.1, 0.51, 0.02, 0.02]
    )


def test_a_frozen_groups_gradient_is_zero_and_its_statistics_stay():
    model = build_model(UNET | {"channels": (4,), "spectrogram": False})
    variables, batch = (
        random_variables(model),
        jax.tree.map(lambda x: x[None, None], batch_of(model)),
    )
    frozen, other = sorted(variables["batch_stats"])[:2]
    mapped = jax.pmap(
        lambda b: gradients(model, "bce", variables, b, [frozen]), BATCH_AXIS, out_axes=None
    )
    _, grads, stats = jax.device_get(mapped(batch))
    assert not any(leaf.any() for leaf in jax.tree.leaves(grads[frozen]))
    np.testing.assert_equal(stats[frozen], variables["batch_stats"][frozen])
    assert (
        jax.tree.leaves(stats[other])[0] != jax.tree.leaves(variables["batch_stats"][other])[0]
    ).all()

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from avsal_jax import sphere
from avsal_jax.config import config_module, load_config
from avsal_jax.datasets.batches import augment
from avsal_jax.errors import UserError
from avsal_jax.inputs import Example, Needs, turn_inputs
from avsal_jax.models import cost
from avsal_jax.models.base import build_model, initial_variables
from avsal_jax.models.layers import planar_conv, planar_pool
from avsal_jax.models.prior import PositionPrior
from avsal_jax.sphere.grid import Grid
from avsal_jax.transformer.attention import attention

RNG = np.random.default_rng(0)


def model_of(name, **overrides):
    return build_model(load_config(name, overrides).model.to_dict(), "float32")


def random_inputs(needs):
    blank, rng = needs.blank(), np.random.default_rng(0)
    roots = rng.normal(size=blank.moments.shape).astype(np.float32)
    return blank._replace(
        frames=rng.integers(256, size=blank.frames.shape, dtype=np.uint8),
        moments=roots @ roots.mT,
        mel=rng.normal(size=blank.mel.shape).astype(np.float32),
    )


def random_variables(model):
    """Also where a fresh model has zeros, and without compiling its initialisers."""
    rng = np.random.default_rng(0)

    def draw(path, leaf):
        values = rng.normal(size=leaf.shape) / np.prod(leaf.shape[:-1]) ** 0.5
        return np.float32(1 + values**2 / 4 if path[-1].key in ("var", "scale") else values)

    return {"batch_stats": {}} | jax.tree.map_with_path(
        draw, jax.eval_shape(model.init, jax.random.key(0), model.needs.blank())
    )


def test_the_thesis_network_has_its_published_size():
    described = cost.describe(model_of("thesis"))
    assert described["parameters"] == pytest.approx(68.5e6, rel=0.005)
    assert described["flops"] == pytest.approx(244e9, rel=0.025)


def test_every_variant_builds_and_differs_as_it_says():
    sizes = {}
    for variant, changes in config_module("thesis").VARIANTS.items():
        model = model_of(f"demo:{variant}")
        if any(key.startswith("model.") for key in changes):
            shapes = jax.eval_shape(model.init, jax.random.key(0), model.needs.blank())
            sizes[variant] = sum(leaf.size for leaf in jax.tree.leaves(shapes["params"]))
    whole = sizes["planar"]
    assert sizes["no_aem"] == whole - 27 * 8
    assert sizes["long"] == whole + 6
    assert sizes["2d"] < whole / 2.8
    assert sizes["no_sound"] < sizes["no_spectrogram"] < whole < sizes["prior"] < sizes["wide"]


@pytest.mark.parametrize(("variant", "turns"), [("", True), ("2d", True), ("planar", False)])
def test_turning_the_input_by_90_degrees_turns_the_output(variant, turns):
    model = model_of(f"demo:{variant}")
    variables, inputs, apply = (
        random_variables(model),
        random_inputs(model.needs),
        jax.jit(model.apply),
    )
    logits = apply(variables, inputs)
    difference = np.abs(
        apply(variables, turn_inputs(inputs, model.needs, 16 / logits.shape[-1]))
        - np.roll(logits, 16, axis=-1)
    ).max()
    assert (difference < 1e-3 * logits.std()) == turns


def test_the_folded_head_is_a_conv_and_then_a_sum_over_frames():
    model = model_of("demo:no_sound", **{"model.height": 4, "model.channels": (3,)})
    variables = random_variables(model)
    logits, kept = model.apply(variables, random_inputs(model.needs), capture_intermediates=True)
    params, (features,) = variables["params"], kept["intermediates"]["decoder0"]["__call__"]
    slices = sphere.conv(features, params["head"])[..., 0]
    expected = np.einsum("t,bthw->bhw", params["head_mix"], slices) + params["head_bias"]
    np.testing.assert_allclose(logits[:, 0], expected, atol=1e-4)


@pytest.mark.parametrize(
    ("frames", "size", "strides"),
    [(6, 7, (1, 2, 2)), (3, 3, (2, 2, 2)), (2, 3, (2, 2, 2)), (1, 3, (1, 1, 1))],
)
def test_planar_layers_equal_xlas_own(frames, size, strides):
    x, kernel = (
        jnp.asarray(RNG.normal(size=(2, frames, 8, 8, 2))),
        jnp.asarray(RNG.normal(size=(size,) * 3 + (2, 3))),
    )
    layout = ("NTHWC", "THWIO", "NTHWC")
    expected = jax.lax.conv_general_dilated(
        x, kernel, strides, [(size // 2,) * 2] * 3, dimension_numbers=layout
    )
    np.testing.assert_allclose(planar_conv(x, kernel, strides), expected, atol=1e-3)
    edges = [(0, 0), (1, 1), (1, 1), (1, 1), (0, 0)]
    np.testing.assert_equal(
        *map(
            np.asarray,
            (
                planar_pool(x),
                jax.lax.reduce_window(
                    x, -np.inf, jax.lax.max, (1, 3, 3, 3, 1), (1, 2, 2, 2, 1), edges
                ),
            ),
        )
    )


@pytest.mark.parametrize("tokens", [8, 600])
def test_attention_equals_jaxs_own(tokens):
    qkv = jnp.asarray(RNG.normal(size=(2, tokens, 3, 2, 8)))
    expected = jax.nn.dot_product_attention(*jnp.unstack(qkv, axis=2))
    np.testing.assert_allclose(attention(qkv), expected, atol=1e-4)


@pytest.mark.parametrize(
    ("tokens", "scale", "dtype", "tolerance"),
    [(8, 10, "float32", 1e-4), (900, 1, "float32", 1e-4), (900, 1, "bfloat16", 0.03)],
)
def test_attention_and_its_gradient_equal_jaxs_own(tokens, scale, dtype, tolerance):
    qkv = jnp.asarray(scale * RNG.normal(size=(2, tokens, 3, 3, 8)), dtype)
    d_result = jnp.asarray(RNG.normal(size=(2, tokens, 3, 8)), dtype)

    def both_ways(attend, dtype):
        result, pull_back = jax.vjp(attend, qkv.astype(dtype))
        return np.float32(result), np.float32(*pull_back(d_result.astype(dtype)))

    reference = both_ways(lambda x: jax.nn.dot_product_attention(*jnp.unstack(x, axis=2)), float)
    for ours, expected in zip(both_ways(attention, dtype), reference, strict=True):
        np.testing.assert_allclose(ours, expected, atol=tolerance * np.abs(expected).max())


def test_a_transformer_token_paints_its_own_box():
    model = model_of("vivit_demo", **{"model.layers": 1, "model.blur": 0, "model.patch_frames": 2})
    variables, inputs = random_variables(model), random_inputs(model.needs)
    variables["params"]["layer0"]["attention_out"]["kernel"] *= 0
    frames = inputs.frames.copy()
    frames[0, 3, 9, 22] ^= 128
    changed = model.apply(variables, inputs) != model.apply(
        variables, inputs._replace(frames=frames)
    )
    expected = np.zeros((1, 6, 32, 64), bool)
    expected[0, 2:4, 8:12, 20:24] = True
    np.testing.assert_equal(np.asarray(changed), expected)


def test_the_prior_turns_with_augmentation_and_its_front_can_be_switched_off():
    grid, inputs = Grid(16, 32), model_of("demo", **{"model.height": 16}).needs.blank()
    variables = jax.tree.map(
        lambda x: RNG.normal(size=x.shape), PositionPrior().init(jax.random.key(0), inputs, grid)
    )

    def prior(inputs):
        return np.exp(PositionPrior().apply(variables, inputs, grid))

    turned = augment(Example(inputs, np.zeros((1, 1, 2))), Needs(16, 6), 5 / 32, True).inputs
    turned = turned._replace(front=turned.front[None], mirrored=turned.mirrored[None])
    np.testing.assert_allclose(
        prior(turned), np.roll(prior(inputs)[..., ::-1], 5, axis=-1), rtol=1e-3
    )
    without = prior(inputs._replace(front_prior=np.array([False])))
    np.testing.assert_allclose(
        without, np.broadcast_to(prior(inputs).mean(-1, keepdims=True), without.shape), rtol=1e-4
    )


def test_seeds_decide_the_initial_variables():
    model = model_of("vivit_demo", **{"model.layers": 1})
    first, again, other = (
        initial_variables(model, seed)["params"]["position"] for seed in (0, 0, 1)
    )
    assert (first == again).all()
    assert (first != other).mean() > 0.99


@pytest.mark.parametrize(
    ("name", "overrides", "message"),
    [
        ("thesis", {"model.height": 100}, "multiple of 16. The nearest is 96"),
        ("vivit", {"model.window": 5}, "model.window is 5.*nearest is 4"),
        ("thesis", {"model.name": "unett"}, "Did you mean 'unet'"),
        ("thesis", {"train.step": 5}, "Did you mean 'train.steps'"),
        ("thesis", {"train.steps": "many"}, "train.steps takes a value like"),
        ("thesis", {"train.loss": "bcee"}, "Did you mean 'bce'"),
        ("thesis", {"train.batch_size": 0}, "cannot be 0"),
        ("thesis:no_am", {}, "Did you mean 'no_aem'"),
        ("dem", {}, "Did you mean 'demo'"),
    ],
)
def test_a_mistake_in_a_config_names_the_nearest_valid_choice(name, overrides, message):
    with pytest.raises(UserError, match=message):
        model_of(name, **overrides)

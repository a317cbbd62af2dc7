from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from avsal_jax import sphere
from avsal_jax.sphere import sweep, timeplans
from avsal_jax.sphere.grid import Grid, directions_of
from avsal_jax.sphere.taps import tap_positions
from avsal_jax.sphere.tiling import Tiling
from tests.sphere import reference


def normal(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).normal(size=shape).astype(np.float32)


def error(found, expected):
    return np.abs(np.asarray(found, float) - expected).max() / np.abs(expected).max()


@pytest.mark.parametrize(
    ("row", "expected"),
    [
        (63, [(62.0002, 1.0004), (63.0002, 1.0001), (64.0002, 0.9998)]),
        (32, [(31.0123, 1.4312), (32.0120, 1.3969), (33.0117, 1.3642)]),
        (1, [(0.6176, 45.1179), (1.3027, 23.9654), (2.1925, 15.5089)]),
    ],
)
def test_right_hand_taps_lie_where_the_design_puts_them(row, expected):
    rows, offsets = tap_positions(Grid(128, 256), np.array([row], float))
    np.testing.assert_allclose(np.hstack([rows, offsets])[2::3], expected, atol=1e-4)


def check_conv(shape, outputs):
    x, kernel = normal(*shape), normal(3, 3, 3, shape[-1], outputs)
    dy = normal(*shape[:-1], outputs, seed=1)

    @jax.jit
    def both_ways(x, kernel, dy):  # Traced anew, since some tests change the size of a block.
        y, pull_back = jax.vjp(sphere.conv.__wrapped__, x, kernel)
        return y, *pull_back(dy)

    y, dx, d_kernel = both_ways(x, kernel, dy)
    assert error(y, reference.conv(x, kernel)) < 2e-5

    # The conv is linear in each argument, so <dx, v> = <dy, conv(v, kernel)> for every v.
    for seed in (2, 3):
        v, w = normal(*x.shape, seed=seed), normal(*kernel.shape, seed=seed)
        for gradient, direction, changed in (
            (dx, v, reference.conv(v, kernel)),
            (d_kernel, w, reference.conv(x, w)),
        ):
            scale = np.linalg.norm(gradient)
            assert abs(np.vdot(gradient, direction) - np.vdot(dy, changed)) < 1e-4 * scale


# Between them these take every path: one frame, two, one and several Toom-Cook tiles, few and many
# channels on either side, a much wider output, a single row, and odd sizes.
@pytest.mark.parametrize(
    ("shape", "outputs"),
    [
        ((2, 1, 8, 16, 3), 5),
        ((1, 6, 8, 16, 6), 7),
        ((1, 3, 4, 8, 33), 1),
        ((2, 4, 4, 8, 2), 35),
        ((1, 2, 4, 8, 32), 40),
        ((2, 3, 4, 8, 9), 70),
        ((1, 2, 2, 4, 32), 330),
        ((1, 13, 5, 9, 3), 3),
        ((1, 2, 1, 2, 2), 2),
    ],
)
def test_conv_and_its_gradients_match_the_reference(shape, outputs):
    check_conv(shape, outputs)


@settings(max_examples=12)
@given(
    st.tuples(*(st.integers(1, most) for most in (4, 8, 13, 12)), st.sampled_from([2, 9, 32])),
    st.sampled_from([1, 14, 33]),
    st.sampled_from([1, 3000, 30_000]),
)
@example((2, 3, 13, 6, 2), 33, 1)  # Blocks overlap, and the gradient is spread over bands.
@example((1, 3, 13, 6, 32), 33, 1)
def test_conv_is_the_same_in_blocks_of_any_size(shape, outputs, values):
    with mock.patch.multiple(sweep, _CPU_BLOCK=values, _ACCELERATOR_BLOCK=values, _FEWEST_PIXELS=1):
        check_conv(shape, outputs)


@pytest.mark.skipif(jax.default_backend() != "cpu", reason="an accelerator's blocks are larger")
def test_conv_needs_no_scratch_memory_that_grows_with_the_picture():
    def scratch_bytes(batch, height):
        x = jax.ShapeDtypeStruct((batch, 6, height, 256, 48), jnp.float32)
        kernel = jax.ShapeDtypeStruct((3, 3, 3, 48, 48), jnp.float32)
        return sphere.conv.lower(x, kernel).compile().memory_analysis().temp_size_in_bytes

    assert scratch_bytes(8, 128) < 1.2 * scratch_bytes(1, 64)


@pytest.mark.parametrize("frames", [6, 10])
def test_conv_in_bfloat16_is_as_close_as_its_precision_allows(frames):
    x, kernel = normal(1, frames, 4, 8, 16), normal(3, 3, 3, 16, 16)
    y = sphere.conv(jnp.asarray(x, jnp.bfloat16), jnp.asarray(kernel, jnp.bfloat16))
    assert y.dtype == jnp.bfloat16
    assert error(y, reference.conv(x, kernel)) < 0.015


@pytest.mark.parametrize(("frames", "outputs"), [(5, 6), (9, 80)])
def test_the_paths_for_accelerators_agree_with_those_for_cpus(monkeypatch, frames, outputs):
    x, kernel = normal(2, frames, 4, 8, 7), normal(3, 3, 3, 7, outputs)

    def results():
        layers = (sphere.max_pool.__wrapped__, sphere.conv.__wrapped__)
        y, pull_back = jax.vjp(
            lambda x, k: layers[0](layers[1](x, k)), jnp.asarray(x), jnp.asarray(kernel)
        )
        return y, *pull_back(y)

    expected = results()
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    for found, wanted in zip(results(), expected, strict=True):
        assert error(found, np.asarray(wanted)) < 1e-4


def test_conv_returns_its_input_for_an_identity_kernel_and_commutes_with_yaw():
    x, identity = normal(1, 6, 8, 16, 6), np.zeros((3, 3, 3, 6, 7), np.float32)
    identity[1, 1, 1] = np.eye(6, 7)
    assert error(sphere.conv(x, identity)[..., :6], x) < 1e-5
    kernel = normal(*identity.shape)
    turned = np.roll(sphere.conv(x, kernel), 5, axis=3)
    assert error(sphere.conv(np.roll(x, 5, axis=3), kernel), turned) < 1e-5


@pytest.mark.parametrize("split", ["batch", "outputs"])
def test_conv_and_its_gradients_run_under_shard_map(split):
    x, kernel = normal(2, 3, 4, 8, 2), normal(3, 3, 3, 2, 4)
    mesh, last = jax.sharding.Mesh(jax.devices()[:1], "d"), jax.P(None, None, None, None, "d")
    *ins, out = (jax.P("d"), jax.P(), jax.P("d")) if split == "batch" else (jax.P(), last, last)
    mapped = jax.shard_map(sphere.conv, mesh=mesh, in_specs=tuple(ins), out_specs=out)
    y, pull_back = jax.vjp(mapped, x, kernel)
    assert error(y, reference.conv(x, kernel)) < 2e-5
    for gradient, argument in zip(pull_back(y), (x, kernel), strict=True):
        assert np.vdot(gradient, argument) == pytest.approx(np.vdot(y, y), rel=1e-4)


def test_2d_conv_is_the_3d_conv_of_one_frame():
    x, kernel = normal(2, 1, 8, 16, 3), normal(3, 3, 3, 3, 5)
    assert error(sphere.conv(x[:, 0], kernel.sum(axis=0)), reference.conv(x, kernel)[:, 0]) < 1e-5


def test_conv_names_the_shapes_that_do_not_fit():
    with pytest.raises((ValueError, TypeError), match=r"4, ?8, ?3"):
        sphere.conv(normal(1, 2, 4, 8, 3), normal(3, 3, 3, 4, 2))


@given(st.integers(2, 20), st.integers(1, timeplans.LONGEST_TILE))
def test_toom_cook_products_add_up_to_the_direct_sum(frames, tile):
    plan = timeplans.products(frames, tile)
    tensor = np.einsum("tp,pk,ps->tks", plan.output, plan.kernel, plan.input)
    np.testing.assert_allclose(tensor, timeplans.band(frames, 3), atol=1e-10)


@pytest.mark.parametrize("shape", [(1, 6, 8, 16, 2), (2, 3, 2, 4, 3)])
def test_max_pool_and_its_gradient_match_the_reference(shape):
    x = normal(*shape)
    y, pull_back = jax.vjp(sphere.max_pool, x)
    assert error(y, reference.max_pool(x)) < 1e-6
    dy, v = normal(*y.shape, seed=1), normal(*shape, seed=2).astype(float)
    slope = (reference.max_pool(x + 1e-7 * v) - reference.max_pool(x - 1e-7 * v)) / 2e-7
    assert np.vdot(pull_back(dy)[0], v) == pytest.approx(np.vdot(dy, slope), abs=1e-3)


@pytest.mark.parametrize("target", [(8, 16), (10, 14)])
def test_enlarging_and_its_gradient_are_bilinear_across_the_seam_and_the_poles(target):
    x = normal(4, 8, 2)
    centres = [
        (np.arange(new) + 0.5) * old / new - 0.5 for old, new in zip((4, 8), target, strict=True)
    ]
    matrix = np.array([[reference.bilinear(4, 8, r, c) for c in centres[1]] for r in centres[0]])
    y, pull_back = jax.vjp(lambda x: sphere.resize(x, Grid(*target)), x)
    assert error(y, np.einsum("hwrs,rsc->hwc", matrix, x)) < 1e-6
    assert error(pull_back(y)[0], np.einsum("hwrs,hwc->rsc", matrix, y)) < 1e-6
    assert error(sphere.resize(x, Grid(*target)), np.asarray(y)) < 1e-6


def test_shrinking_does_not_alias():
    stripes = np.tile(np.float32([1, 0, 0]), (24, 16))
    np.testing.assert_allclose(sphere.resize_maps(stripes, Grid(4, 8)), 1 / 3, atol=1e-6)


def great_circle_degrees(grid, u, v):
    """By the haversine formula."""
    latitude, other = np.radians(grid.elevation)[:, None], np.pi * (0.5 - v)
    across = np.sin(np.pi * (grid.u - u)) ** 2 * np.cos(latitude) * np.cos(other)
    return np.degrees(
        2 * np.arcsin(np.sqrt((np.sin((latitude - other) / 2) ** 2 + across).clip(0, 1)))
    )


@given(st.floats(0, 1), st.floats(0, 1), st.sampled_from([4.0, 15.0]))
def test_gaze_density_is_a_gaussian_of_great_circle_distance(u, v, sigma):
    grid, points = Grid(64, 128), np.array([(u, v), (np.nan, np.nan), (0.001, 0.02)])
    expected = sum(
        np.exp(-0.5 * (great_circle_degrees(grid, *p) / sigma) ** 2) for p in points[::2]
    )
    np.testing.assert_allclose(sphere.gaze_density(points, grid, sigma), expected, atol=2e-4)


def test_gaze_density_has_the_gradient_of_that_gaussian():
    grid, point, weights = Grid(32, 64), np.array([[0.99, 0.2]]), normal(32, 64)
    gradient = jax.grad(lambda p: (sphere.gaze_density(p, grid) * weights).sum())(
        jnp.asarray(point)
    )

    def total(p):
        return (np.exp(-0.5 * (great_circle_degrees(grid, *p[0]) / 4) ** 2) * weights).sum()

    slopes = [(total(point + step) - total(point - step)) / 2e-6 for step in 1e-6 * np.eye(2)]
    np.testing.assert_allclose(gradient[0], slopes, rtol=2e-3)


def test_blur_is_the_area_weighted_sum_over_the_sphere():
    grid, maps = Grid(8, 16), normal(2, 8, 16)
    expected = np.zeros(maps.shape)
    for row, column in np.ndindex(*grid.shape):
        distances = great_circle_degrees(grid, grid.u[column], grid.v[row])
        kernel = np.exp(-0.5 * (distances / 30) ** 2) * grid.weights
        expected[:, row, column] = (maps * kernel).sum(axis=(1, 2)) / kernel.sum()
    assert error(sphere.blur(maps, 30.0), expected) < 1e-5
    assert error(sphere.blur(jnp.asarray(maps), 30.0), expected) < 1e-5


@pytest.mark.parametrize("tiling", [Tiling.views(32), Tiling.strips(96)])
def test_tiles_and_back_restore_a_smooth_picture_everywhere(tiling):
    grid, tokens = Grid(32, 64), np.full((1, tiling.count, 3), np.nan, np.float32)
    for crop in tiling.crops(np.full(grid.shape, True)):
        tokens[0, crop.tokens] = directions_of(crop.points(patch=1))
    assert error(tiling.to_sphere(jnp.asarray(tokens), grid), grid.directions[None]) < 0.02

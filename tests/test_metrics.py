import numpy as np
import pytest
import scipy.stats
from hypothesis import given
from hypothesis import strategies as st

from avsal_jax import metrics
from avsal_jax.sphere.grid import Grid
from tools.tables import TABLES

GRID = Grid(16, 32)
AREAS = np.broadcast_to(GRID.weights, GRID.shape)
NORTH = np.broadcast_to(GRID.elevation[:, None] > 0, GRID.shape).astype(float)
EVERYWHERE = np.ones(GRID.shape)


def random_case(seed):
    rng = np.random.default_rng(seed)
    return rng.random(GRID.shape) ** 3 + 1e-6, rng.random(GRID.shape) ** 3, rng.random((9, 2))


def test_closed_forms_for_a_hemisphere():
    assert metrics.sim(EVERYWHERE, NORTH) == pytest.approx(0.5)
    assert metrics.bc(EVERYWHERE, NORTH) == pytest.approx(0.5**0.5)
    assert metrics.kld(EVERYWHERE, NORTH) == pytest.approx(np.log(2))
    assert metrics.cc(1 - NORTH, NORTH) == pytest.approx(-1)
    assert metrics.nss(NORTH, [(0.3, 0.1)]) == pytest.approx(1)
    assert metrics.auc(NORTH, [(0.3, 0.1)]) == pytest.approx(0.75, abs=1e-3)
    assert metrics.information_gain(NORTH, EVERYWHERE, [(0.3, 0.1)]) == pytest.approx(1)
    shares = np.array([0, 0.25, 0.5, 1])
    np.testing.assert_allclose(metrics.roc(NORTH, [(0.3, 0.1)], shares), [0, 0.5, 1, 1], atol=1e-9)


def test_cc_weighs_by_area():
    # With z = sin(elevation) uniform over the sphere, corr(z, z > 0) = √3 / 2.
    fine = Grid(256, 8).directions[..., 2]
    assert metrics.cc(fine, fine > 0) == pytest.approx(3**0.5 / 2, abs=1e-4)


@given(st.integers(0, 1000))
def test_against_scipy(seed):
    prediction, truth, points = random_case(seed)
    covariance = np.cov(prediction.ravel(), truth.ravel(), aweights=AREAS.ravel(), ddof=0)
    assert metrics.cc(prediction, truth) == pytest.approx(
        covariance[0, 1] / np.prod(np.diag(covariance)) ** 0.5
    )
    p, q = ((m * AREAS).ravel() / (m * AREAS).sum() for m in (truth, prediction))
    assert metrics.kld(prediction, truth) == pytest.approx(scipy.stats.entropy(p, q), rel=1e-4)
    assert metrics.sim(prediction, truth) == pytest.approx(
        1 - scipy.spatial.distance.cityblock(p, q) / 2
    )
    assert metrics.bc(prediction, truth) == pytest.approx(
        1 - scipy.spatial.distance.sqeuclidean(p**0.5, q**0.5) / 2
    )
    z = (prediction - np.average(prediction, weights=AREAS)) / covariance[0, 0] ** 0.5
    assert metrics.nss(prediction, points) == pytest.approx(z[GRID.pixels_at(points)].mean())


@given(st.integers(0, 1000))
def test_auc_is_judds_with_areas(seed):
    prediction, _, points = random_case(seed)
    prediction = prediction.round(1)  # Makes ties.
    at_points = prediction[GRID.pixels_at(points)]
    elsewhere = AREAS.copy()
    elsewhere[GRID.pixels_at(points)] = 0
    levels = np.unique(at_points)[::-1]
    hits = [0, *((at_points >= level).mean() for level in levels), 1]
    misses = [0, *(elsewhere[prediction >= level].sum() / elsewhere.sum() for level in levels), 1]
    assert metrics.auc(prediction, points) == pytest.approx(scipy.integrate.trapezoid(hits, misses))


def test_published_convention_is_planar_on_maps_times_cosine():
    prediction, truth, points = random_case(0)
    truth = truth**8  # Mostly zero in 8 bits, as real maps are.
    p, t = (prediction * AREAS).ravel(), (truth * AREAS).ravel()
    assert metrics.cc(prediction, truth, "published") == pytest.approx(
        scipy.stats.pearsonr(p, t)[0]
    )
    z = scipy.stats.zscore(p).reshape(GRID.shape)
    assert metrics.nss(prediction, points, "published") == pytest.approx(
        z[GRID.pixels_at(points)].mean()
    )
    coarse = ((255 * truth / truth.max()).round() * AREAS).ravel()
    p, coarse = p / p.sum(), coarse / coarse.sum()
    expected = (p * np.log(2.2e-16 + p / (coarse + 2.2e-16))).sum()
    assert metrics.kld(prediction, truth, "published") == pytest.approx(expected, rel=1e-5)
    assert expected > 10


@pytest.mark.parametrize("level", [0, 0.1, 1e-30, 1e30])
def test_constant_maps_and_empty_frames_have_defined_results(level):
    flat, (other, _, points) = np.full(GRID.shape, level, np.float32), random_case(1)
    assert metrics.cc(flat, other) == metrics.cc(other, flat) == metrics.nss(flat, points) == 0
    assert metrics.auc(flat, points) == pytest.approx(0.5)
    assert metrics.sim(flat, EVERYWHERE) == pytest.approx(1)
    assert metrics.kld(flat, EVERYWHERE) == pytest.approx(0, abs=1e-6)
    for nobody in (np.zeros((0, 2)), np.full((3, 2), np.nan), []):
        assert (metrics.nss(other, nobody), metrics.auc(other, nobody)) == (0, 0.5)


def test_leading_axes_are_kept():
    maps, points = np.random.default_rng(0).random((2, 3, *GRID.shape)), random_case(0)[2]
    for metric, other in (
        (metrics.cc, NORTH),
        (metrics.kld, NORTH),
        (metrics.nss, points),
        (metrics.auc, points),
    ):
        assert metric(maps, other).shape == (2, 3)
        assert metric(maps, other)[1, 2] == pytest.approx(metric(maps[1, 2], other))


def test_mistakes_are_named():
    with pytest.raises(ValueError, match="differ in size"):
        metrics.cc(NORTH, NORTH[:4])
    with pytest.raises(ValueError, match="negative"):
        metrics.kld(NORTH - 0.5, NORTH)
    with pytest.raises(ValueError, match=r"\(u, v\) in 0..1"):
        metrics.nss(NORTH, [(120, 45)])


def test_the_symmetric_kld_is_the_mean_of_both_directions_between_8_bit_maps():
    rng, grid = np.random.default_rng(0), Grid(16, 32)
    greys = (255 * rng.random((2, *grid.shape)) ** 6).round()
    greys[:, 0, 0] = 255
    p, q = (masses / masses.sum() + 2.2e-16 for masses in greys * grid.weights)
    expected = ((p * np.log(p / q)).sum() + (q * np.log(q / p)).sum()) / 2
    assert metrics.kld(*greys, "symmetric") == pytest.approx(expected, rel=1e-3)
    assert metrics.cc(*greys, "symmetric") == metrics.cc(*greys, "published")
    assert TABLES["transformer"].convention == "symmetric"

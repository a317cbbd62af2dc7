import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from avsal_jax import sphere
from avsal_jax.sphere.grid import Grid, angles_of, directions_of, points_at, points_toward
from avsal_jax.sphere.sound import intensity, turn_matrix

GRID = Grid(32, 64)
angles = st.tuples(st.floats(-179, 179), st.floats(-89, 89)).map(np.array)


def moments_of(angle):
    front, left, up = directions_of(points_at(angle))
    return np.outer([1, left, up, front], [1, left, up, front])


def test_the_front_is_the_centre_and_the_listeners_left_is_the_pictures_left():
    points = np.array([(0.5, 0.5), (0.25, 0.5), (0.5, 0.0)])
    np.testing.assert_allclose(directions_of(points), np.eye(3), atol=1e-12)
    np.testing.assert_allclose(angles_of(points), [(0, 0), (90, 0), (0, 90)])


def test_weights_are_shares_of_the_spheres_area():
    assert GRID.mean(np.ones(GRID.shape)) == pytest.approx(1)
    # The cap above 45° covers (1 - sin 45°) / 2.
    assert GRID.weights[:8].sum() * GRID.width == pytest.approx((1 - 0.5**0.5) / 2)


@given(angles)
def test_coordinates_round_trip(angle):
    np.testing.assert_allclose(
        angles_of(points_toward(directions_of(points_at(angle)))), angle, atol=1e-9
    )


@given(angles)
def test_one_source_draws_one_plus_cosine(angle):
    cardioid = 1 + GRID.directions @ directions_of(points_at(angle))
    expected = (cardioid - cardioid.min()) / np.ptp(cardioid)
    np.testing.assert_allclose(
        sphere.energy_map(0.01 * moments_of(angle), GRID), expected, atol=1e-3
    )


@pytest.mark.parametrize("energies", [(0, 0, 0, 0), (1, 0, 0, 0), (1, 1 / 3, 1 / 3, 1 / 3)])
def test_silence_mono_and_diffuse_sound_draw_nothing(energies):
    assert sphere.energy_map(np.diag(energies).astype(np.float32), GRID).max() < 1e-5


@given(angles, st.floats(-360, 360), st.booleans())
def test_turning_the_field_moves_the_source(angle, degrees, mirror):
    turn = turn_matrix(degrees, mirror)
    moved = np.array([(-angle[0] if mirror else angle[0]) + degrees, angle[1]])
    found = intensity(turn @ moments_of(angle) @ turn.T)
    np.testing.assert_allclose(found, directions_of(points_at(moved)), atol=1e-9)

import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from avsal_jax import sphere
from avsal_jax.datasets.batches import Augmentation, TrainingWindows, augment, batches
from avsal_jax.datasets.prepare import prepare_dataset
from avsal_jax.datasets.synthetic import scenes
from avsal_jax.inputs import Needs
from avsal_jax.sphere.grid import Grid, angles_of, directions_of, points_toward
from avsal_jax.sphere.sound import intensity

NEEDS, GRID = Needs(16, 6), Grid(16, 32)


@pytest.fixture(scope="module")
def videos(tiny):
    data = {key.removeprefix("data."): value for key, value in tiny.items()}
    return prepare_dataset(data | {"max_videos": 0}, 16).split("train")


@given(st.integers(0, 31), st.booleans())
def test_augmentation_moves_picture_sound_and_gaze_together(videos, columns, mirror):
    example = TrainingWindows(videos, NEEDS, 0, Augmentation()).example(
        1, np.random.default_rng(0), 24, False
    )

    def maps(one):
        energy = sphere.energy_map(one.inputs.moments.sum(axis=1), GRID)
        return np.stack(
            [one.inputs.frames[..., 1] / 255, energy, sphere.gaze_density(one.gaze, GRID)]
        )

    expected = np.roll(maps(example)[..., :: -1 if mirror else 1], columns, axis=-1)
    np.testing.assert_allclose(
        maps(augment(example, NEEDS, columns / 32, mirror)), expected, atol=2e-3
    )


def test_an_epoch_holds_each_window_in_each_quarter_turn_once(videos):
    windows = TrainingWindows(videos, NEEDS, 0, Augmentation("quarters"))
    assert len(windows) == 4 * 4 * 4
    epoch = list(itertools.islice(batches([windows], 8, seed=0), 8))
    seen = {
        (float(f), m.tobytes())
        for b in epoch
        for f, m in zip(b.inputs.front, b.inputs.mel, strict=True)
    }
    assert len(seen) == 64


def test_a_batch_depends_only_on_seed_and_step(videos):
    windows = TrainingWindows(videos, NEEDS, 1, Augmentation("any", mirror=True))
    (whole,) = itertools.islice(batches([windows], 4, seed=3), 30, 31)
    half = next(batches([windows], 4, seed=3, first_step=30, share=slice(2, 4)))
    np.testing.assert_equal(
        (half.inputs.frames, half.gaze), (whole.inputs.frames[2:], whole.gaze[2:])
    )
    assert (next(batches([windows], 4, seed=4, first_step=30)).gaze != whole.gaze).any()


def test_viewers_follow_a_voice_and_ignore_noise(videos):
    for number, video in enumerate(videos):
        heard = intensity(video.read([12])[0].moments.sum(axis=0))
        watched = np.median(directions_of(video.truth.points[12]), axis=0)
        cosine = heard @ watched / np.linalg.norm(heard) / np.linalg.norm(watched)
        assert cosine > 0.99 if number % 2 == 0 else cosine < 0.9


def test_watched_discs_lie_on_the_seam_and_at_high_latitudes():
    drawn = [scenes.Scene.draw(np.random.default_rng(seed), seed % 2 == 0) for seed in range(200)]
    azimuth, elevation = np.abs(
        angles_of(points_toward(np.array([s.paths[0, s.watched] for s in drawn])))
    ).T
    assert (azimuth > 165).mean() > 0.1
    assert (elevation > 55).mean() > 0.1

"""The shipped model, with the real encoder. These download it once, and skip where that fails."""

import os
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image
from tools.shipped.stills import Stills

import avsal_jax
from avsal_jax import checkpoints, metrics, sphere
from avsal_jax.config import load_config
from avsal_jax.datasets.batches import turn_inputs
from avsal_jax.errors import UserError
from avsal_jax.inputs import window_inputs
from avsal_jax.media.frames import read_frames
from avsal_jax.media.source import probe
from avsal_jax.models import cues, dinov2
from avsal_jax.sphere.grid import Grid, directions_of, points_at
from avsal_jax.training.workdir import starting_variables
from tests.media import forms
from tests.media.test_colour import AS_SPHERE
from tests.test_package import STORED


@pytest.fixture(scope="module")
def shipped():
    try:
        return avsal_jax.load()
    except UserError as error:
        if os.environ.get("CI"):
            raise
        pytest.skip(str(error))


def attention_near(saliency, azimuth, elevation=0, radius=12):
    grid = Grid(*saliency.shape[-2:])
    near = grid.directions @ directions_of(
        points_at(np.array([azimuth, elevation], float))
    ) > np.cos(np.radians(radius))
    return saliency[..., near].mean()


def test_the_encoder_gives_the_originals_outputs(shipped):
    y, x, channel = np.mgrid[:56, :84, :3]
    image = 127.5 + 127.5 * np.sin(0.2 * x + 0.003 * y * y * (channel + 1))
    tokens = dinov2.encode(shipped.variables["pretrained"]["encoder"], np.float32(image[None]))[0]
    # transformers 5.27's Dinov2Model on this image: last_hidden_state[0, 1:] as [4, 6, 384].
    original = [
        [[0.2927, 2.9646, 1.4394], [0.6588, 1.5762, -0.1998]],
        [[0.9123, 1.7273, 1.0874], [1.1055, 1.0374, 0.2615]],
    ]
    np.testing.assert_allclose(tokens[::3, ::5, ::128], original, atol=1e-3)


@pytest.mark.parametrize(
    ("name", "expected", "how"),
    [
        ("readout-1", "readout-1", {}),
        ("readout-1", "readout-1-without-front", {"front_prior": False}),
        ("readout-tuned-1", "readout-tuned-1", {}),
    ],
)
def test_stored_checkpoints_of_this_architecture_give_their_maps(shipped, name, expected, how):
    stored = np.load(STORED / "expected-readout-1.npz")
    saliency, times = avsal_jax.load(STORED / name).predict(STORED / "clip-1.mp4", **how)
    np.testing.assert_allclose(times, stored["times"])
    np.testing.assert_allclose(saliency, stored[expected], rtol=0.01)


def test_offline_without_cached_weights_is_a_clear_error(tmp_path):
    Image.fromarray(forms.panorama(0)).save(tmp_path / "still.png")
    command = [
        sys.executable,
        "-c",
        "from avsal_jax.cli import main; main()",
        "predict",
        "still.png",
        "-o",
        "a.npz",
    ]
    offline = os.environ | {"HF_HUB_OFFLINE": "1", "HF_HUB_CACHE": str(tmp_path / "empty")}
    ended = subprocess.run(command, cwd=tmp_path, env=offline, capture_output=True, text=True)
    assert ended.returncode == 1
    assert "--encoder" in ended.stderr
    assert "Traceback" not in ended.stderr


def test_the_shipped_head_is_small_and_can_be_fine_tuned(shipped):
    assert sum(path.stat().st_size for path in checkpoints.SHIPPED.rglob("*")) < 5e6
    config = load_config("readout:finetune")
    assert checkpoints.restore().config["model"] == config.model.to_dict()
    started = starting_variables(shipped.model, 0, config.train.init_from)
    np.testing.assert_equal(started["params"], checkpoints.restore().variables["params"])


def test_a_plain_picture_draws_attention_to_the_horizon_and_none_to_the_poles(shipped, tmp_path):
    Image.new("RGB", (512, 256), "grey").save(tmp_path / "plain.png")
    (saliency,) = shipped.predict(tmp_path / "plain.png", front_prior=False).saliency
    assert saliency[[0, -1]].max() < 0.5 < 2 < saliency[31].mean()
    assert np.abs(np.log(saliency[:, 0] / saliency[:, -1])).max() < 0.1


def test_by_default_some_viewers_favour_the_front(shipped, real_data):
    """On gaze that the model was not fitted to, that beats both a full frontal prior and none."""
    stills = sorted(real_data.glob("vr-maps/oiqa-*.jpg"))[::3]
    scores = {share: [] for share in (None, 0, 1)}
    for path in stills:
        grey = np.asarray(Image.open(path.with_suffix(".png")).convert("F"))
        for share, found in scores.items():
            (saliency,) = shipped.predict(path, front_prior=share, **AS_SPHERE).saliency
            found.append(metrics.cc(saliency, sphere.resize_maps(grey, Grid(64, 128))))
    assert shipped.front_prior == 0.3
    assert np.mean(scores[None]) > max(np.mean(scores[0]), np.mean(scores[1]) + 0.05)


def test_scores_on_real_gaze(shipped, real_data):
    scores = Stills(real_data / "vr-stills").score(
        shipped, shipped.variables["params"]["position_prior"]
    )
    for group, least in (("ocean_and_portoriverside", 0.58), ("ceap", 0.63)):
        assert scores["model"][group] >= max(least, scores["prior_alone"][group])


@pytest.fixture(scope="module")
def meeting(shipped, real_data):
    """Two seconds in which the television, at azimuth 24°, sounds."""
    return list(
        read_frames(
            probe(real_data / "media/meeting-ambix.mp4"), shipped.model.needs.height, 5.3, 7
        )
    )


def mean_map(predictor, frames, **how):
    return np.mean(
        [saliency for _, saliency in predictor.stream(frames, front_prior=False, **how)], axis=0
    )


def test_people_stand_out_and_sound_draws_attention(shipped, meeting):
    def with_sound_turned(inputs):
        return inputs._replace(moments=turn_inputs(inputs, inputs.frames.shape[2] // 4).moments)

    heard, turned = mean_map(shipped, meeting), mean_map(shipped, meeting, edit=with_sound_turned)
    silent = mean_map(
        shipped, meeting, edit=lambda inputs: inputs._replace(moments=0 * inputs.moments)
    )
    for face in ((61, 2), (-34, -1), (-76, 2), (-142, 22)):
        assert attention_near(silent, *face, radius=6) > 2.5
    assert attention_near(heard, 24) > 1.3 * attention_near(silent, 24)
    assert attention_near(turned, 24) < 1.02 * attention_near(silent, 24)
    assert attention_near(turned, -66) > 1.3 * attention_near(silent, -66)


@pytest.mark.parametrize(("degrees", "least"), [(90, 0.995), (180, 0.995), (45, 0.85)])
def test_without_the_front_prior_the_prediction_turns_with_the_video(
    shipped, meeting, degrees, least
):
    columns = meeting[0].picture.shape[1] * degrees // 360
    straight = mean_map(shipped, meeting[:15])
    turned = mean_map(shipped, meeting[:15], edit=lambda inputs: turn_inputs(inputs, columns))
    assert metrics.cc(turned, np.roll(straight, straight.shape[1] * degrees // 360, axis=1)) > least


def test_nothing_carries_over_a_cut(shipped, meeting):
    before = [
        frame._replace(time=frame.time - 2, picture=255 - frame.picture) for frame in meeting[:15]
    ]
    shot = [meeting[0]._replace(cut=True), *meeting[1:15]]
    alone = dict(shipped.stream(shot))
    after_cut = dict(shipped.stream(before + shot))
    np.testing.assert_equal({time: after_cut[time] for time in alone}, alone)


def test_cues_are_zero_without_motion_or_direction_and_tell_two_sources_apart(tmp_path):
    grid = Grid(32, 64)
    frame = next(read_frames(probe(forms.write(tmp_path / "silent.mp4")), 32))
    inputs = window_inputs([frame] * 3)
    assert not np.any(cues.motion_cues(inputs.frames[None], 2, grid))
    moments = inputs.moments[None].copy()
    for band, field in ((1, [1, 1, 0, 0]), (4, [1, -1, 0, 0]), (5, [1, 0, 0, 0])):
        moments[:, :, band] = 0.01 * np.outer(field, field)
    lobes = np.asarray(cues.sound_cues(moments, 2, grid)[0][0, 0])
    assert (
        attention_near(lobes[..., 1], 90, radius=5)
        > 0.9
        < attention_near(lobes[..., 4], -90, radius=5)
    )
    assert not lobes[..., [0, 2, 3, 5]].any()

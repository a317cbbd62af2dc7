"""The shipped model, with the real encoder. These download it once, and skip where that fails."""

import json
import os
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image

import avsal_jax
from avsal_jax import checkpoints, metrics
from avsal_jax.config import load_config
from avsal_jax.errors import UserError
from avsal_jax.features import dinov2
from avsal_jax.inputs import turn_inputs
from avsal_jax.media.frames import read_frames
from avsal_jax.media.source import probe
from avsal_jax.sphere.grid import Grid, directions_of, points_at
from avsal_jax.training.starting import starting_variables
from tests.media import forms
from tests.test_package import STORED
from tools import score_shipped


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
    weights = dinov2.load_weights(dinov2.SMALL)
    positions = dinov2.position_embeddings(weights, 4, 6)[None]
    tokens = dinov2.encode(weights, np.float32(image[None]), positions)[0, :, :, 0]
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
        ("readout-2", "readout-2", {}),
    ],
)
def test_stored_checkpoints_of_this_architecture_give_their_maps(shipped, name, expected, how):
    stored = np.load(STORED / f"expected-readout-{name[-1]}.npz")
    saliency, times = avsal_jax.load(STORED / name).predict(STORED / "clip-1.mp4", **how)
    np.testing.assert_allclose(times, stored["times"])
    assert metrics.cc(saliency, stored[expected]).min() > 0.9995
    assert metrics.kld(saliency, stored[expected]).max() < 1e-3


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
    assert checkpoints.restore().config["model"] == json.loads(json.dumps(config.model.to_dict()))
    started = starting_variables(shipped.model, 0, checkpoints.restore(config.train.init_from))
    np.testing.assert_equal(started["params"], checkpoints.restore().variables["params"])


def test_a_plain_picture_draws_attention_to_the_horizon_and_none_to_the_poles(shipped, tmp_path):
    Image.new("RGB", (512, 256), "grey").save(tmp_path / "plain.png")
    (saliency,) = shipped.predict(tmp_path / "plain.png", front_prior=False).saliency
    assert saliency[[0, -1]].max() < 0.6 < 2 < saliency[31].mean()
    north, south = np.split(saliency.mean(axis=1), 2)
    assert north.argmin() == south[::-1].argmin() == 0
    assert np.abs(np.log(saliency[:, 0] / saliency[:, -1])).max() < 0.1


def test_scores_on_real_gaze_are_no_worse_than_those_of_the_first_model(shipped, real_data):
    scores = score_shipped.still_scores(shipped, real_data)
    first = {"sitzmann": 0.639, "oiqa": 0.661, "ceap": 0.500, "ocean, portoriverside": 0.574}
    assert shipped.front_prior == 0.3
    assert all(scores[group] >= first[group] for group in first), scores


def test_half_of_a_video_gets_that_half_of_its_maps(shipped, real_data, tmp_path):
    whole = real_data / "media/meeting-ambix.mp4"
    frames = list(read_frames(probe(whole), 480, end=2))
    pairs = [np.hstack([frame.picture[:, 240:720]] * 2) for frame in frames]
    half = forms.write(tmp_path / "half.mp4", pairs, times=[f.time for f in frames], crf="18")
    ours = shipped.predict(half, projection="vr180", audio=whole).saliency
    theirs = shipped.predict(whole, end=2).saliency
    assert not ours[..., :32].any()
    assert metrics.cc(ours[..., 32:96], theirs[..., 32:96]).min() > 0.9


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
        return inputs._replace(moments=turn_inputs(inputs, shipped.model.needs, 0.25).moments)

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
    needs = shipped.model.needs
    straight = mean_map(shipped, meeting[:15])
    turned = mean_map(
        shipped, meeting[:15], edit=lambda inputs: turn_inputs(inputs, needs, degrees / 360)
    )
    assert metrics.cc(turned, np.roll(straight, straight.shape[1] * degrees // 360, axis=1)) > least


def test_nothing_carries_over_a_cut(shipped, meeting):
    before = [
        frame._replace(time=frame.time - 2, picture=255 - frame.picture) for frame in meeting[:15]
    ]
    shot = [meeting[0]._replace(cut=True), *meeting[1:15]]
    alone = dict(shipped.stream(shot))
    after_cut = dict(shipped.stream(before + shot))
    np.testing.assert_equal({time: after_cut[time] for time in alone}, alone)

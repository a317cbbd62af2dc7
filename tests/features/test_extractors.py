"""Features turn with their window, and are the same live and from a dataset's cache."""

import json
import shutil
from pathlib import Path

import jax
import numpy as np
import pytest
from PIL import Image

import avsal_jax
from avsal_jax import checkpoints, metrics
from avsal_jax.config import load_config
from avsal_jax.datasets.windows import windows_of
from avsal_jax.errors import UserError
from avsal_jax.evaluation import evaluator
from avsal_jax.features.motion import Motion
from avsal_jax.features.sound import SoundDirection, Spectrum
from avsal_jax.features.tokens import EncoderTokens
from avsal_jax.inputs import Needs, stack_inputs, turn_inputs, turn_maps, window_inputs
from avsal_jax.media.frames import read_frames
from avsal_jax.media.source import probe
from avsal_jax.sphere.coverage import Coverage
from avsal_jax.sphere.tiling import Tiling
from avsal_jax.training.loop import _Run, train_and_evaluate
from tests.media import forms
from tests.models.test_shipped import attention_near

NEEDS = Needs(32, window=2, context=2)


@pytest.fixture(scope="module")
def window(raw_scenes):
    return window_inputs(
        list(read_frames(probe(raw_scenes / "videos/test-000.mp4"), 32))[8:12], NEEDS
    )


def batched(feature):
    return {name: array[None] for name, array in feature.items()}


@pytest.mark.parametrize("extractor", [Motion(), SoundDirection(), Spectrum()])
@pytest.mark.parametrize(("share", "mirror"), [(5 / 64, False), (0.75, True)])
def test_turning_a_feature_is_the_same_as_turning_its_window(window, extractor, share, mirror):
    expected = extractor(turn_inputs(window, NEEDS, share, mirror), NEEDS)
    for name, array in extractor.turned(extractor(window, NEEDS), share, mirror).items():
        assert array.any()
        np.testing.assert_allclose(
            array, expected[name], atol=1e-4 if array.dtype.kind == "f" else 1
        )


@pytest.mark.parametrize("tiling", [Tiling.views(3), Tiling.strips(12)])
def test_tokens_turn_and_mirror_on_the_sphere(window, encoder_with, tiling):
    extractor = EncoderTokens(tiling, layers=(1, 2), source=str(encoder_with(0)))

    def on_sphere(feature):
        return np.asarray(extractor.on_sphere(batched(feature), lambda x: x[..., :1], NEEDS.grid))[
            0, ..., 0
        ]

    feature = extractor(window, NEEDS)
    twice = extractor.turned(extractor.turned(feature, 0.25, True), 5 / 64, True)
    np.testing.assert_equal(
        on_sphere(twice), turn_maps(turn_maps(on_sphere(feature), 0.25, True), 5 / 64, True)
    )
    if len(tiling.tiles) == 6:  # A quarter turn swaps the four views around the horizon.
        turned = on_sphere(extractor(turn_inputs(window, NEEDS, 0.25), NEEDS))
        np.testing.assert_allclose(
            turned[12:20], on_sphere(extractor.turned(feature, 0.25, False))[12:20], atol=0.15
        )


def test_the_encoder_skips_what_is_not_covered(window, encoder_with):
    extractor = EncoderTokens(Tiling.strips(48), layers=(1,), source=str(encoder_with(0)))
    screen = Coverage.centred("flat", 90, None, 4 / 3).mask(NEEDS.grid)
    feature = extractor(window._replace(coverage=screen), NEEDS)
    assert (feature["scales"] > 0).sum() == 12 * 10
    ones = extractor.on_sphere(batched(feature), lambda x: x[..., :1] * 0 + 1, NEEDS.grid)
    np.testing.assert_allclose(ones[0, screen], 1, rtol=1e-5)


def test_cues_are_zero_without_motion_or_direction_and_tell_two_sources_apart():
    still = NEEDS.blank_window()
    still = still._replace(frames=still.frames + forms.panorama(0, 32, 64))
    assert not np.any(Motion.cues(batched(Motion()(still, NEEDS)), still.coverage[None]))
    for band, field in ((1, [1, 1, 0, 0]), (4, [1, -1, 0, 0]), (5, [1, 0, 0, 0])):
        still.moments[:, band] = 0.01 * np.outer(field, field)
    lobes = np.asarray(SoundDirection.lobes(batched(SoundDirection()(still, NEEDS)), NEEDS.grid))[
        0, 0
    ]
    assert attention_near(lobes[1], 90, radius=5) > 0.9
    assert attention_near(lobes[4], -90, radius=5) > 0.9
    assert not lobes[[0, 2, 3, 5]].any()


@pytest.fixture(scope="module")
def settings(raw_scenes, encoder_with, tmp_path_factory):
    """Of a small readout, on the synthetic scenes mixed with flat pictures."""
    folder = tmp_path_factory.mktemp("mixed")
    shutil.copytree(raw_scenes, folder / "scenes")
    for name in ("images", "gaze"):
        (folder / "flat" / name).mkdir(parents=True)
    (folder / "flat/dataset.toml").write_text(
        "[media]\nprojection = 'flat'\n[splits]\ntrain = [0, 1]"
    )
    for number in range(2):  # Their viewers look at the top of the screen, whatever it shows.
        Image.new("L", (64, 48), 100 + number).save(folder / f"flat/images/{number}.png")
        (folder / f"flat/gaze/{number}.csv").write_text("u,v\n0.3,0.1\n0.5,0.1\n0.7,0.1")
    return {
        "model.encoder": str(encoder_with(0)),
        "model.token_layers": "1,2",
        "model.hidden": 8,
        "data.mix": "folder=scenes*3, folder=flat",
        "data.manual_dir": str(folder),
        "data.data_dir": str(folder / "data"),
        "train.steps": 120,
        "train.learning_rate": 0.03,
        # Random tokens are noise, which a head would learn by heart from four scenes.
        "train.weight_decay": 1.0,
    }


@pytest.fixture(scope="module")
def run(settings, tmp_path_factory):
    """Its work folder, and the pictures that the encoder saw while it trained and was scored."""
    workdir, encoded = tmp_path_factory.mktemp("readout"), []
    with pytest.MonkeyPatch.context() as patch:
        encode = EncoderTokens.__call__

        def noted(extractor, window, needs):
            encoded.append(window.frames[-1].tobytes())
            return encode(extractor, window, needs)

        patch.setattr(EncoderTokens, "__call__", noted)
        train_and_evaluate(
            load_config("readout_demo", settings | {"evaluation.yaw_shifts": True}), workdir
        )
    return workdir, encoded


def test_a_readout_learns_and_each_picture_is_encoded_once(run):
    workdir, encoded = run
    scores = json.loads((workdir / "metrics.json").read_text())["test"]
    assert len(encoded) == len(set(encoded)) == 9 * 4 + 2
    assert scores["model"]["cc"] > scores["baselines"]["equator_prior"]["cc"] + 0.25
    assert (
        scores["model"]["cc"]
        > max(scores["without"][sense]["cc"] for sense in ("aem", "motion")) + 0.05
    )


def test_cached_and_live_features_give_the_same_maps(run, settings):
    model = avsal_jax.load(run[0])
    dataset = evaluator.evaluation_dataset(load_config("readout_demo", settings), model.model.needs)
    (windows,) = windows_of(dataset.split("test")[:1], model.model.needs)
    times, cached = zip(*model.stream_windows(windows), strict=True)
    np.testing.assert_equal(tuple(model.predict(windows.video.source)), (np.stack(cached), times))


def test_a_screens_centre_bias_is_learned_and_not_exported(run, settings, tmp_path):
    model = avsal_jax.load(run[0])
    screen = Coverage.centred("flat", 90, None, 4 / 3).mask(model.model.needs.grid)
    blank = jax.tree.map(lambda x: x[0], model.model.needs.blank())._replace(coverage=screen)
    logits = model.model.apply(model.variables, stack_inputs([blank.on_screen(1)]))[0, 0]
    assert logits[11, 32] > logits[20, 32] + 1

    checkpoints.export(run[0], tmp_path / "exported")
    assert "screen_bias" not in checkpoints.restore(tmp_path / "exported").variables["params"]
    exported = avsal_jax.load(tmp_path / "exported", encoder=settings["model.encoder"])
    picture = Path(settings["data.manual_dir"], "flat/images/0.png")
    maps = (one.predict(picture, projection="flat").saliency for one in (model, exported))
    assert metrics.cc(*maps) == pytest.approx(1, abs=1e-5)


def test_other_encoder_weights_are_refused(run, settings, encoder_with, tmp_path):
    other = {"model.encoder": str(encoder_with(1))}
    with pytest.raises(UserError, match="trained on other tokens features"):
        avsal_jax.load(run[0], encoder=encoder_with(1))
    for workdir, changes in ((run[0], other), (tmp_path, other | {"train.init_from": run[0]})):
        with pytest.raises(UserError, match="trained on other tokens features"):
            train_and_evaluate(load_config("readout_demo", settings | changes), workdir)


def test_stages_hand_their_weights_on_and_frozen_groups_stay(settings, tmp_path):
    first = {"model.hidden": 0, "train.steps": 3, "train.frozen": "position_prior"}
    (tmp_path / "first.py").write_text(
        "from avsal_jax.config import load_config\n"
        f"def get_config(): return load_config('readout_demo', {settings | first!r})"
    )
    last = {"train.stages": tmp_path / "first.py", "train.steps": 2, "train.frozen": "appearance"}
    quick = {"train.weight_decay": 0.5, "evaluation.without": False}
    train_and_evaluate(load_config("readout_demo", settings | last | quick), tmp_path / "run")
    before, after = (
        checkpoints.restore(tmp_path / name).variables["params"] for name in ("run/stages/1", "run")
    )
    assert before["appearance"]["Dense_0"]["kernel"].any()
    np.testing.assert_equal(after["appearance"], before["appearance"])
    assert not before["position_prior"]["latitude"].any()
    assert after["position_prior"]["latitude"].any()
    assert after["joint"]["last"]["kernel"].any()


@pytest.mark.parametrize(("frozen", "share"), [("position_prior", 0.4), ("", 1)])
def test_a_prior_that_is_not_fitted_again_keeps_its_front_share(
    run, settings, tmp_path, frozen, share
):
    checkpoints.export(run[0], tmp_path / "start", front_prior=0.4)
    tuning = {"train.init_from": tmp_path / "start", "train.frozen": frozen, "train.steps": 1}
    _Run(load_config("readout_demo", settings | tuning), tmp_path).train()
    assert checkpoints.restore(tmp_path).front_prior == share

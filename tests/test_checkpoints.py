import dataclasses
import json
import shutil

import numpy as np
import pytest

import avsal_jax
from avsal_jax import checkpoints
from avsal_jax.errors import UserError
from avsal_jax.features import dinov2
from tests.test_outputs import CHECKPOINT
from tests.test_package import STORED

CLIP = STORED / "clip-1.mp4"


@pytest.mark.parametrize(
    "damage",
    [
        lambda record: [],
        lambda record: record | {"format_version": "one"},
        lambda record: record | {"checksums": {}},
        lambda record: record | {"progress": None},
        lambda record: record | {"front_prior": 3},
        lambda record: {key: record[key] for key in record.keys() - {"config"}},
        lambda record: record | {"config": {}},
        lambda record: record | {"config": record["config"] | {"train": 5}},
        lambda record: record | {"config": record["config"] | {"model": {"height": 8}}},
        lambda record: record["config"]["model"].update(width="wide") or record,
        lambda record: record["config"]["model"].update(channels=None) or record,
        lambda record: record["config"]["model"].update(channels=[]) or record,
        lambda record: record["config"]["model"].update(name=3) or record,
        lambda record: record["config"]["model"].update(channels=[3, 5]) or record,
    ],
)
def test_a_damaged_record_is_a_clear_error(tmp_path, damage):
    path = shutil.copytree(CHECKPOINT, tmp_path / "copy") / "checkpoint.json"
    path.write_text(json.dumps(damage(json.loads(path.read_text()))))
    with pytest.raises(
        UserError,
        match="is damaged|model.width|model.channels|Unknown model|do not fit its weights",
    ):
        avsal_jax.load(path.parent).predict(CLIP)


def test_an_export_names_no_local_encoder(tmp_path, monkeypatch):
    (tmp_path / "private@home").mkdir()
    (tmp_path / "private@home/model.safetensors").write_bytes(b"weights")
    tuned = checkpoints.restore(STORED / "readout-tuned-1")
    tuned.config["model"]["encoder"] = str(tmp_path / "private@home")
    checkpoints.save(tmp_path / "tuned", tuned)

    checkpoints.export(tmp_path / "tuned", tmp_path / "other")
    assert "private" not in (tmp_path / "other/checkpoint.json").read_text()
    with pytest.raises(UserError, match="--encoder"):
        avsal_jax.load(tmp_path / "other")

    # A copy of the public weights goes by their public name.
    digest = "9a129038d9a00aed0cf6a7ea059ca50a813449061ab87848cf1a13eafdf33b2c"
    monkeypatch.setattr(dinov2, "SMALL_SHA256", digest)
    checkpoints.export(tmp_path / "tuned", tmp_path / "public")
    assert checkpoints.restore(tmp_path / "public").config["model"]["encoder"] == dinov2.SMALL


def test_the_front_prior_is_a_share_with_the_checkpoints_own_default(tmp_path, avsal):
    stored = checkpoints.restore(CHECKPOINT)
    stored.variables["params"]["position_prior"]["azimuth"] = np.full((32, 20), 0.1, np.float32)
    checkpoints.save(tmp_path / "frontal", dataclasses.replace(stored, optimizer=None))
    model = avsal_jax.load(tmp_path / "frontal")
    full, none = (model.predict(CLIP, front_prior=share).saliency for share in (True, False))
    assert np.abs(full - none).max() > 0.5
    np.testing.assert_equal(model.predict(CLIP).saliency, full)

    avsal("export", tmp_path / "frontal", "-o", tmp_path / "partly", "--front-prior", 0.25)
    for number, (flags, share) in enumerate(
        [("", 0.25), ("--front-prior 0.6", 0.6), ("--front-prior True", 1), ("--no-front-prior", 0)]
    ):
        out = tmp_path / f"{number}.npz"
        avsal("predict", CLIP, "-o", out, "--checkpoint", tmp_path / "partly", *flags.split())
        np.testing.assert_allclose(
            np.load(out)["saliency"], share * full + (1 - share) * none, rtol=1e-4
        )
    for wrong in (30, -0.1, np.nan):
        with pytest.raises(UserError, match="share from 0 to 1"):
            model.predict(CLIP, front_prior=wrong)

"""Refits the shipped model from public eye-tracking data, and prints its scores as JSON.

    python -m tools.fit_shipped DATA

docs/model_card.md says what DATA holds and where each part comes from.
"""

import argparse
import json
from pathlib import Path

import jax
import numpy as np

from avsal_jax import checkpoints, config
from avsal_jax.inference.predictor import Predictor, load
from avsal_jax.models import readout
from avsal_jax.models.base import build_model, initial_variables
from tools.shipped import appearance, motion, position, stills

_FRONT_SHARE = 0.3


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("-o", "--output", type=Path, default=checkpoints.SHIPPED)
    flags = parser.parse_args()

    settings = config.load_config("readout")
    model = build_model(settings.model.to_dict(), "float32")
    assert isinstance(model, readout.Model)
    pretrained = jax.device_put(model.pretrained())
    encoder = pretrained["pretrained"]["encoder"]
    variables = jax.tree.map(np.array, initial_variables(model, seed=0))
    params = variables["params"]
    # No gaze with spatial sound is at hand, so sound acts only through `sound_pull`.
    for name in ("sound_kind", "sound_place"):
        params[name]["kernel"][:] = 0

    readout_weights, on_photographs = appearance.fit(flags.data / "osie", encoder)
    params["appearance"]["Dense_0"]["kernel"][:, 0] = readout_weights
    params["joint"], on_videos = motion.fit(flags.data / "planar-video", encoder, model, params)
    prior = position.fit(flags.data / "vr-eyetracking")

    panoramas = stills.Stills(flags.data / "vr-stills")
    bare = Predictor(model.clone(prior=False, blur=0.0), variables | pretrained)
    (sharpness, latitude, front), left_out = panoramas.choose_scalars(bare, prior, model.blur)
    params["position_prior"] = position.weighted(prior, latitude, front)
    params["appearance"]["Dense_0"]["kernel"] *= sharpness
    params["joint"]["look"]["kernel"] /= sharpness
    params["joint"]["last"]["kernel"] *= sharpness

    fitted = checkpoints.Checkpoint(settings.to_dict(), variables, front_prior=_FRONT_SHARE)
    checkpoints.save(
        checkpoints.target_at(flags.output, flags.output == checkpoints.SHIPPED), fitted
    )
    scores = {
        "osie_held_out": on_photographs,
        "planar_video_held_out": on_videos,
        "scalars": {"sharpness": sharpness, "latitude": latitude, "front": front},
        "vr_stills": panoramas.score(load(flags.output), params["position_prior"]),
        "vr_stills_leave_one_scene_out": left_out,
    }
    print(json.dumps(scores, indent=1))


if __name__ == "__main__":
    main()

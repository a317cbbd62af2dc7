"""The thesis' main run: the 3D spherical U-Net on ASOD60K, 12 epochs with four yaw shifts.

    python -m avsal_jax.main --config=thesis --workdir=runs/thesis --config.data.manual_dir=RAW

That is 96,000 steps and wants a GPU. No score has been measured, for want of the dataset;
docs/papers.md lists the published ones. Variants combine: `thesis:no_shifts,no_aem`.
"""

from ml_collections import ConfigDict

from avsal_jax import config

VARIANTS = {
    "features256": {"model.width": 0.5},
    "wide": {"model.width": 2.0},
    "long": {"model.window": 12},
    "no_aem": {"model.aem": False},
    "no_spectrogram": {"model.spectrogram": False},
    "no_sound": {"model.aem": False, "model.spectrogram": False},
    "2d": {"model.window": 1},
    "planar": {"model.spherical": False},
    "shifts": {"data.yaw": "quarters", "data.mirror": False},
    "no_shifts": {"data.yaw": "none", "data.mirror": False},
    "any_yaw": {"data.yaw": "any", "data.mirror": True},
    "prior": {"model.prior": True},
    "mse": {"train.loss": "mse"},
    "kl_cc": {"train.loss": "kl_cc", "model.activation": "softmax"},
}


def get_config(variant: str = "") -> ConfigDict:
    base = config.defaults(
        name="unet",
        channels=(48, 128, 256, 512),
        width=1.0,
        audio_width=64,
        mel_steps=64,
        aem=True,
        spectrogram=True,
        sound_gain=1.0,
        spherical=True,
        momentum=0.9,
        output_bias=-4.5,
    )
    run = {"data.name": "asod60k", "train.epochs": 12, "train.checkpoint_every": 2000}
    return config.changed(base, run, VARIANTS["shifts"], *config.variants(VARIANTS, variant))

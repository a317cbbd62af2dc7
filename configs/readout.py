"""A learned head on frozen features, to train or fine-tune on a dataset of your own.

    python -m avsal_jax.main --config=readout:finetune --workdir=runs/readout \\
        --config.data.name=folder --config.data.manual_dir=RAW

Features are computed once and cached, in about half of the videos' length on 2 CPU cores. A step
then takes 0.06 s. `finetune` starts from the shipped model.
"""

from ml_collections import ConfigDict

from avsal_jax import config

# How the shipped model differs. docs/model_card.md says how these were chosen.
SHIPPED = {
    "model.tiling": "strips",
    "model.token_layers": (5, 8, 12),
    "model.sharpness": 0.8,
    "model.blur": 4.5,
    "model.latitude_power": 0.7,
    "model.front_power": 1.3,
}
VARIANTS = {
    "finetune": SHIPPED | {"train.init_from": "shipped", "train.learning_rate": 1e-3},
    "no_prior": {"model.prior": False},
    "base": {"model.encoder_size": "base"},
}


def get_config(variant: str = "") -> ConfigDict:
    base = config.defaults(
        name="readout",
        height=336,
        window=4,
        prior=True,
        latitude_power=1.0,
        front_power=1.0,
        activation="softmax",
        frame_rate=6.0,
        context=12,
        map_height=64,
        encoder="default",
        encoder_size="small",
        token_layers=(12,),
        tiling="views",
        view_patches=14,
        tokens_around=48,
        look_channels=8,
        hidden=32,
        sharpness=1.0,
        blur=3.0,
    )
    run = {
        "data.name": "folder",
        "train.epochs": 10,
        "train.batch_size": 4,
        "train.loss": "kl_cc",
        "train.learning_rate": 5e-3,
        "train.schedule": "cosine",
        "train.checkpoint_every": 500,
    }
    return config.changed(base, run, *config.variants(VARIANTS, variant))

"""The shipped model's architecture, to train or fine-tune on a dataset of your own.

    python -m avsal_jax.main --config=readout:finetune --workdir=runs/readout \\
        --config.data.name=folder --config.data.manual_dir=RAW

The encoder takes about 0.4 s a window on 2 CPU cores, so a real dataset wants a GPU. The shipped
head itself is fitted by tools/fit_shipped.py; docs/model_card.md has its scores.
"""

from ml_collections import ConfigDict

from avsal_jax import config
from avsal_jax.models import dinov2

VARIANTS = {
    "finetune": {"train.init_from": "shipped", "train.learning_rate": 1e-3},
    "no_prior": {"model.prior": False},
}


def get_config(variant: str = "") -> ConfigDict:
    base = config.defaults(
        name="readout",
        height=336,
        window=4,
        prior=True,
        activation="softmax",
        frame_rate=6.0,
        context=12,
        map_height=64,
        encoder=dinov2.SMALL,
        encoder_features=384,
        encoder_layers=12,
        view_patches=14,
        look_channels=8,
        hidden=32,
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

"""What `tfds build avsal_jax/datasets/headset_viewers` loads."""

from avsal_jax.datasets.builder import SaliencyBuilder
from avsal_jax.datasets.headset_viewers.description import Dataset


class Builder(SaliencyBuilder):
    description = Dataset

"""What `tfds build avsal_jax/datasets/asod60k` loads."""

from avsal_jax.datasets.asod60k.description import Dataset
from avsal_jax.datasets.builder import SaliencyBuilder


class Builder(SaliencyBuilder):
    description = Dataset

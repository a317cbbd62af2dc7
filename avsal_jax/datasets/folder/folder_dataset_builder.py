"""What `tfds build avsal_jax/datasets/folder` loads."""

from avsal_jax.datasets.builder import SaliencyBuilder
from avsal_jax.datasets.folder.description import Dataset


class Builder(SaliencyBuilder):
    description = Dataset

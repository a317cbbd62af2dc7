"""What `tfds build avsal_jax/datasets/av360_hm` loads."""

from avsal_jax.datasets.av360_hm.description import Dataset
from avsal_jax.datasets.builder import SaliencyBuilder


class Builder(SaliencyBuilder):
    description = Dataset

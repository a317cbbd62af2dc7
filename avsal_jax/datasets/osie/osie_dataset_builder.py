"""What `tfds build avsal_jax/datasets/osie` loads."""

from avsal_jax.datasets.builder import SaliencyBuilder
from avsal_jax.datasets.osie.description import Dataset


class Builder(SaliencyBuilder):
    description = Dataset

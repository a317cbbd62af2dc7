"""The thesis' audio branch: a 3D ResNet18 over the frames' log-mel patches."""

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, Float

from avsal_jax.models.layers import batch_norm, kernel_init, planar_conv, planar_pool


class AudioResNet(nn.Module):
    """Log-mel patches to 8 × `width` values. With one frame it is a 2D ResNet18."""

    width: int
    momentum: float

    @nn.compact
    def __call__(self, mel: Float[Array, "B T steps mels"], train: bool) -> Float[Array, "B C"]:
        def conv_norm(
            x: Array, name: str, size: int, channels: int, strides: tuple[int, int, int]
        ) -> Array:
            shape = (size if mel.shape[1] > 1 else 1, size, size, x.shape[-1], channels)
            y = planar_conv(x, self.param(name, kernel_init, shape), strides)
            return batch_norm(train, self.momentum, mel.dtype)(y)

        x = planar_pool(nn.relu(conv_norm(mel[..., None], "stem", 7, self.width, (1, 2, 2))))
        for block in range(8):
            channels = self.width * 2 ** (block // 2)
            step = 1 if channels == x.shape[-1] else 2
            y = nn.relu(conv_norm(x, f"block{block}_first", 3, channels, (step, step, step)))
            y = conv_norm(y, f"block{block}_second", 3, channels, (1, 1, 1))
            # The shortcut has no parameters: it subsamples, and pads the channels with zeros.
            shortcut = x[:, ::step, ::step, ::step]
            x = nn.relu(y + jnp.pad(shortcut, [(0, 0)] * 4 + [(0, channels - x.shape[-1])]))
        return x.mean(axis=(1, 2, 3))

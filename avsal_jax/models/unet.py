"""The thesis' network: a 3D spherical U-Net over RGB and AEM, with an audio branch."""

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.ad_checkpoint import checkpoint_name
from jaxtyping import Array, Float

from avsal_jax import sphere
from avsal_jax.errors import UserError
from avsal_jax.inputs import MEL_STEPS, Inputs, Needs
from avsal_jax.models.audio_resnet import AudioResNet
from avsal_jax.models.base import SaliencyModel
from avsal_jax.models.layers import batch_norm, kernel_init, planar_conv, planar_pool
from avsal_jax.sphere import timeplans
from avsal_jax.sphere.grid import Grid
from avsal_jax.sphere.resampling import interpolation

type Clips = Float[Array, "B T H W C"]


def _conv(x: Clips, kernel: Array, spherical: bool) -> Clips:
    """A kernel with one tap in time stands for a 2D convolution of a single frame."""
    kernel = kernel.astype(x.dtype)
    if not spherical:
        return planar_conv(x, kernel)
    return sphere.conv(x, kernel) if len(kernel) == 3 else sphere.conv(x[:, 0], kernel[0])[:, None]


class Blocks(nn.Module):
    """Conv, batch norm and ReLU, `count` times."""

    channels: int
    count: int
    time_taps: int
    spherical: bool
    momentum: float
    train: bool

    @nn.compact
    def __call__(self, x: Clips) -> Clips:
        for block in range(self.count):
            shape = (self.time_taps, 3, 3, x.shape[-1], self.channels)
            x = _conv(x, self.param(f"kernel{block}", kernel_init, shape), self.spherical)
            x = nn.relu(batch_norm(self.train, self.momentum, x.dtype)(checkpoint_name(x, "mixed")))
        return x


class Model(SaliencyModel):
    """One map for a window. With `window` 1, every convolution is 2D.

    Attributes:
        channels: Of the encoder's levels. The decoder mirrors them.
        width: Multiplies `channels`.
        audio_width: Of the audio ResNet's first stage.
        mel_steps: How many 10 ms steps of each log-mel patch are used, at most 64.
        aem: Whether the audio energy map joins the picture.
        spectrogram: Whether there is an audio branch.
        sound_gain: Multiplies the audio branch's output. The combiner could learn the factor, but
            a short run comes to use the sound sooner if it starts out loud.
        spherical: False swaps in ordinary zero-padded convolutions, pooling and resizing.
        momentum: Of the batch-norm statistics.
        output_bias: The logit at the start. Most of a map is near zero.
    """

    channels: tuple[int, ...] = (48, 128, 256, 512)
    width: float = 1.0
    audio_width: int = 64
    mel_steps: int = 64
    aem: bool = True
    spectrogram: bool = True
    sound_gain: float = 1.0
    spherical: bool = True
    momentum: float = 0.9
    output_bias: float = -4.5

    def __post_init__(self) -> None:
        if self.mel_steps > MEL_STEPS:
            raise UserError(f"model.mel_steps is {self.mel_steps}. The most is {MEL_STEPS}.")
        super().__post_init__()

    @property
    def needs(self) -> Needs:
        sound = ("aem",) * self.aem + ("spectrogram",) * self.spectrogram
        return Needs(self.height, self.window, self.frame_stride, sound=sound)

    @property
    def multiples(self) -> dict[str, int]:
        return {"channels": 1, "audio_width": 1, "mel_steps": 1, "height": 2 ** len(self.channels)}

    def logits(self, inputs: Inputs, train: bool) -> Float[Array, "B 1 H W"]:
        channels = [max(round(count * self.width), 1) for count in self.channels]
        time_taps = 3 if self.window > 1 else 1

        def blocks(name: str, count: int, features: int) -> nn.Module:
            # Norms and ReLUs are cheaper to redo than to store; `remat` redoes the convs too.
            kept = jax.checkpoint_policies.save_only_these_names(*() if self.remat else ["mixed"])
            module = nn.remat(Blocks, policy=kept)
            return module(
                features, count, time_taps, self.spherical, self.momentum, train, name=name
            )

        x, skips = self._picture(inputs), []
        for level, features in enumerate(channels):
            skips.append(blocks(f"encoder{level}", 2, features)(x))
            x = sphere.max_pool(skips[-1]) if self.spherical else planar_pool(skips[-1])
        x = blocks("centre", 1, channels[-1])(x)
        if self.spectrogram:
            x = self._combine(x, inputs, train)
        for level in reversed(range(len(channels))):
            x = jnp.concatenate([self._resize(x, skips[level].shape), skips[level]], axis=-1)
            x = blocks(f"decoder{level}", 3, channels[max(level - 1, 0)])(x)
        return self._head(x, time_taps)

    def _picture(self, inputs: Inputs) -> Clips:
        planes = [jnp.asarray(inputs.frames, jnp.float32) / 127.5 - 1]
        if self.aem:
            grid = Grid(*inputs.frames.shape[2:4])
            planes.append(sphere.energy_map(jnp.sum(inputs.moments, axis=2), grid)[..., None])
        return jnp.concatenate(planes, axis=-1).astype(self.dtype)

    def _combine(self, x: Clips, inputs: Inputs, train: bool) -> Clips:
        mel = jnp.asarray(inputs.mel[:, :, -self.mel_steps :], self.dtype)
        sound = AudioResNet(self.audio_width, self.momentum, name="audio")(mel, train)
        sound *= self.sound_gain
        everywhere = jnp.broadcast_to(sound[:, None, None, None], x.shape[:-1] + sound.shape[-1:])
        combiner = nn.Dense(x.shape[-1], dtype=self.dtype, name="combiner")
        return combiner(jnp.concatenate([x, everywhere], axis=-1))

    def _resize(self, x: Clips, shape: tuple[int, ...]) -> Clips:
        batch, frames, height, width, _ = shape
        x = jnp.einsum("ts,bshwc->bthwc", interpolation(x.shape[1], frames).astype(x.dtype), x)
        if self.spherical:
            return sphere.resize(x, Grid(height, width))
        return jax.image.resize(x, (batch, frames, height, width, x.shape[-1]), "linear")

    def _head(self, x: Clips, time_taps: int) -> Float[Array, "B 1 H W"]:
        """A conv to one channel, then a weighted sum of the frames: linear, so one 2D conv."""
        _, frames, _, _, channels = x.shape
        kernel = self.param("head", kernel_init, (time_taps, 3, 3, channels, 1))
        mix = self.param("head_mix", nn.initializers.constant(1 / frames), (frames,))
        bias = self.param("head_bias", nn.initializers.constant(self.output_bias), ())
        band = timeplans.band(frames, time_taps).astype(kernel.dtype)
        folded = jnp.einsum("t,tks,kyxio->yxsio", mix, band, kernel).reshape(1, 3, 3, -1, 1)
        side_by_side = jnp.moveaxis(x, 1, 3).reshape(len(x), 1, *x.shape[2:4], -1)
        return _conv(side_by_side, folded, self.spherical)[..., 0].astype(jnp.float32) + bias

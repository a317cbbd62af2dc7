"""A small learned head on frozen features: the shipped model.

The encoder sees one frame a window. Motion and sound are measured for every frame, over the
seconds of context before it.
"""

from collections.abc import Callable
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from avsal_jax import sphere
from avsal_jax.errors import UserError, unknown
from avsal_jax.features import dinov2
from avsal_jax.features.motion import Motion
from avsal_jax.features.sound import SoundDirection, Spectrum
from avsal_jax.features.tokens import EncoderTokens
from avsal_jax.inputs import BANDS, Inputs, Needs
from avsal_jax.models.base import SaliencyModel
from avsal_jax.sphere.tiling import STRIP_TOKENS, Tiling

_FLOOR = 1e-3  # of the mean density: what the blur leaves even where nothing is salient


class Appearance(nn.Module):
    """Tokens to a saliency logit, and to a few more channels for the joint layers."""

    channels: int

    @nn.compact
    def __call__(self, tokens: Float[Array, "*batch features"]) -> Float[Array, "*batch channels"]:
        dense = nn.Dense(self.channels, use_bias=False, kernel_init=nn.initializers.zeros)
        # At this scale the weights are of order 1, and suit the same learning rate as the rest.
        return dense(tokens) / tokens.shape[-1] ** 0.5


class _Dense(nn.Module):
    """A dense layer's parameters, for a caller that applies them itself."""

    shape: tuple[int, int]
    use_bias: bool = False
    from_zero: bool = False

    @nn.compact
    def __call__(self) -> tuple[Array, Array]:
        start = nn.initializers.zeros if self.from_zero else nn.initializers.lecun_normal()
        kernel, bias = self.param("kernel", start, self.shape), jnp.zeros(self.shape[1:])
        if self.use_bias:
            bias = self.param("bias", nn.initializers.zeros, self.shape[1:])
        return kernel, bias


class Joint(nn.Module):
    """What motion and sound add to the logit of each place, given how it looks.

    It is zero for a silent still picture, so such a picture is judged by appearance alone.
    """

    hidden: int

    @nn.compact
    def __call__(
        self,
        look: Float[Array, "B H W looks"],
        motion: Float[Array, "B T motions H W"],
        sound_place: tuple[Float[Array, "B T bands H W"], Float[Array, "bands hidden"]],
        sound_kind: Float[Array, "B T hidden"],
    ) -> Float[Array, "B T H W"]:
        first, first_bias = _Dense((look.shape[-1], self.hidden), use_bias=True, name="look")()
        second, second_bias = _Dense((self.hidden, self.hidden), use_bias=True, name="second")()
        last, _ = _Dense((self.hidden, 1), from_zero=True, name="last")()
        moving, _ = _Dense((motion.shape[2], self.hidden), name="motion")()
        lobes, placing = sound_place
        mixing = jnp.concatenate([moving, placing])

        # With the pixels on the last axis, a CPU runs these layers twice as fast.
        def rest(x: Float[Array, "hidden pixels"]) -> Float[Array, " pixels"]:
            return last[:, 0] @ nn.relu(second.T @ nn.relu(x) + second_bias[:, None])

        def of_window(window: tuple[Array, Array, Array]) -> Float[Array, "T pixels"]:
            own_look, cues, kinds = window
            at_rest = first.T @ own_look.T + first_bias[:, None]

            @jax.checkpoint
            def of_frame(frame: tuple[Array, Array]) -> Float[Array, " pixels"]:
                cue, kind = frame
                return rest(at_rest + mixing.T @ cue + kind[:, None])

            return _in_turn(of_frame, (cues, kinds)) - rest(at_rest)[None]

        batch, frames, _, height, width = motion.shape
        cues = jnp.concatenate([motion, lobes], axis=2).reshape(batch, frames, len(mixing), -1)
        looks = look.reshape(batch, height * width, -1)
        return _in_turn(of_window, (looks, cues, sound_kind)).reshape(batch, frames, height, width)


def _in_turn(function: Callable[[Any], Array], arrays: Any) -> Array:
    """Maps over the first axis. A CPU takes one at a time, so that hidden layers stay in cache."""
    if jax.default_backend() == "cpu":
        return jax.lax.map(function, arrays)
    return jax.vmap(function)(arrays)


class Model(SaliencyModel):
    """One map for each frame that it takes.

    Attributes:
        frame_rate: Frames taken, and so maps given, each second.
        context: Earlier frames that motion and sound are measured over.
        map_height: Of the maps.
        encoder_size: DINOv2 "small" or "base".
        encoder: Where its weights are: OWNER/NAME@REVISION on huggingface.co, or a folder with
            model.safetensors. By default, Meta's of that size.
        token_layers: The encoder's layers, from 1 to 12, whose tokens the head reads.
        tiling: "views" (six, with `view_patches` tokens a side) or "strips" (with `tokens_around`
            the horizon). The encoder's cost grows with the square of either number.
        hidden: The width of the layers for motion and sound. 0 leaves both out.
        sharpness: A factor on the appearance's logit.
        blur: The σ in degrees by which the density is blurred. 0 for none.
    """

    frame_rate: float = 6.0
    context: int = 12
    map_height: int = 64
    encoder_size: str = "small"
    encoder: str = "default"
    token_layers: tuple[int, ...] = (12,)
    tiling: str = "views"
    view_patches: int = 14
    tokens_around: int = 48
    look_channels: int = 8
    hidden: int = 32
    sharpness: float = 1.0
    blur: float = 3.0

    @property
    def _tokens(self) -> EncoderTokens:
        if self.encoder_size not in dinov2.SOURCES:
            raise unknown("model.encoder_size", self.encoder_size, dinov2.SOURCES)
        if self.tiling not in ("views", "strips"):
            raise unknown("model.tiling", self.tiling, ("views", "strips"))
        if max(self.token_layers) > dinov2.DEPTH:
            raise UserError(
                f"model.token_layers is {self.token_layers}, but the last is {dinov2.DEPTH}."
            )
        is_views = self.tiling == "views"
        tiling = Tiling.views(self.view_patches) if is_views else Tiling.strips(self.tokens_around)
        source = dinov2.SOURCES[self.encoder_size] if self.encoder == "default" else self.encoder
        return EncoderTokens(tiling, self.encoder_size, self.token_layers, source, self.dtype)

    @property
    def needs(self) -> Needs:
        others = (Motion(), SoundDirection(), Spectrum()) if self.hidden else ()
        return Needs(
            self.height,
            self.window,
            self.frame_stride,
            self.frame_rate,
            self.context if self.hidden else 0,
            map_per_frame=True,
            within_shots=True,
            map_height=self.map_height,
            features=(self._tokens, *others),
            raw_inputs=False,
        )

    @property
    def multiples(self) -> dict[str, int]:
        sizes = ("context", "map_height", "token_layers", "view_patches", "look_channels")
        return dict.fromkeys(sizes, 1) | {"tokens_around": STRIP_TOKENS}

    def logits(self, inputs: Inputs, train: bool) -> Float[Array, "B window H W"]:
        grid, features = self.needs.grid, inputs.features
        head = Appearance(self.look_channels, name="appearance")
        look = self._tokens.on_sphere(features[EncoderTokens.name], head, grid)[:, None]
        logits = self.sharpness * look[..., 0]
        if not self.hidden:
            return jnp.repeat(self._blurred(logits, inputs), self.window, axis=1)

        direction = features[SoundDirection.name]
        lobes, shares = SoundDirection.lobes(direction, grid), direction["shares"]
        motion = Motion.cues(features[Motion.name], inputs.coverage)
        # From zero, so that after training on silent video, sound adds no noise.
        kind = jnp.concatenate([features[Spectrum.name]["statistics"] / 16, shares], axis=-1)
        of_kind, _ = _Dense((kind.shape[-1], self.hidden), from_zero=True, name="sound_kind")()
        of_place, _ = _Dense((BANDS, self.hidden), from_zero=True, name="sound_place")()
        place = lobes * jnp.sqrt(shares)[..., None, None], of_place
        joint = Joint(self.hidden, name="joint")(look[:, 0], motion, place, kind @ of_kind)
        logits = self._blurred(logits + joint, inputs)
        # At the start, and as shipped, a lone source doubles the attention in its direction.
        pull = self.param("sound_pull", nn.initializers.constant(np.log(2)), ())
        return logits + pull * jnp.einsum("btfhw,btf->bthw", lobes, shares)

    def _blurred(self, logits: Float[Array, "B T H W"], inputs: Inputs) -> Float[Array, "B T H W"]:
        """Blurs the density within the covered part of the sphere."""
        if not self.blur:
            return logits
        grid, covered = self.needs.grid, jnp.asarray(inputs.coverage, jnp.float32)[:, None]
        logits = jnp.where(covered > 0, logits, -jnp.inf)
        density = jnp.exp(logits - jax.lax.stop_gradient(logits.max(axis=(2, 3), keepdims=True)))
        floor = _FLOOR * (grid.mean(density) / grid.mean(covered))[..., None, None]
        blurred = sphere.blur(density, self.blur) / jnp.maximum(
            sphere.blur(covered, self.blur), 0.01
        )
        return jnp.log(jnp.maximum(blurred, 0) + floor)

"""A small learned head on a frozen image encoder, with motion and sound: the shipped model.

The encoder sees one frame a window, through six views. Motion and sound are measured for every
frame, over the seconds of context before it.
"""

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from avsal_jax import sphere
from avsal_jax.inputs import MEL_FLOOR, Inputs, Needs
from avsal_jax.models import cues, dinov2
from avsal_jax.models.base import SaliencyModel, Variables
from avsal_jax.sphere.grid import Grid
from avsal_jax.sphere.views import from_views, to_views

_FLOOR = 1e-3  # of the mean density: what the blur leaves even where nothing is salient


class Appearance(nn.Module):
    """Tokens to a saliency logit, and to a few more channels for the joint layers."""

    channels: int

    @nn.compact
    def __call__(self, tokens: Float[Array, "*batch features"]) -> Float[Array, "*batch channels"]:
        # At this scale the weights are of order 1, and suit the same learning rate as the rest.
        scaled = tokens / tokens.shape[-1] ** 0.5
        return nn.Dense(self.channels, use_bias=False, kernel_init=nn.initializers.zeros)(scaled)


class Joint(nn.Module):
    """What motion and sound add to the logit of each place, given how it looks.

    It is zero for a silent still picture, so such a picture is judged by appearance alone.
    """

    hidden: int

    @nn.compact
    def __call__(self, look: Array, motion: Array, sound: Array | None = None) -> Array:
        second = nn.Dense(self.hidden, name="second")
        last = nn.Dense(1, use_bias=False, kernel_init=nn.initializers.zeros, name="last")

        def rest(x: Array) -> Array:
            return last(nn.relu(second(nn.relu(x))))[..., 0]

        at_rest = nn.Dense(self.hidden, name="look")(look)
        active = at_rest + nn.Dense(self.hidden, use_bias=False, name="motion")(motion)
        return rest(active if sound is None else active + sound) - rest(at_rest)


class Model(SaliencyModel):
    """One map for each frame that it takes.

    Attributes:
        frame_rate: Frames taken, and so maps given, each second.
        context: Earlier frames that motion and sound are measured over.
        map_height: Of the maps.
        encoder: OWNER/NAME@REVISION on huggingface.co, or a folder with model.safetensors.
        view_patches: Tokens along a view's side. The encoder's cost grows with its square.
        blur: The σ in degrees by which the density is blurred. 0 for none.
    """

    frame_rate: float = 6.0
    context: int = 12
    map_height: int = 64
    encoder: str = dinov2.SMALL
    encoder_features: int = 384
    encoder_layers: int = 12
    view_patches: int = 14
    look_channels: int = 8
    hidden: int = 32
    blur: float = 3.0

    @property
    def needs(self) -> Needs:
        return Needs(
            self.height,
            self.window,
            self.frame_stride,
            self.frame_rate,
            self.context,
            map_per_frame=True,
            within_shots=True,
            sound=("aem", "spectrogram"),
        )

    @property
    def multiples(self) -> dict[str, int]:
        return dict.fromkeys(
            ("context", "map_height", "view_patches", "look_channels", "hidden"), 1
        )

    @property
    def grid(self) -> Grid:
        return Grid(self.map_height, 2 * self.map_height)

    @nn.nowrap
    def pretrained(self) -> Variables:
        return {"pretrained": {"encoder": dinov2.load_weights(self.encoder, self.encoder_features)}}

    def logits(self, inputs: Inputs, train: bool) -> Float[Array, "B window H W"]:
        look = from_views(
            Appearance(self.look_channels, name="appearance")(self._tokens(inputs)), self.grid
        )
        motion = cues.motion_cues(inputs.frames, self.context, self.grid)
        lobes, shares = cues.sound_cues(inputs.moments, self.context, self.grid)
        joint = Joint(self.hidden, name="joint")(
            look[:, None], motion, self._sound(inputs, lobes, shares)
        )
        logits = look[:, None, ..., 0] + joint
        if self.blur:
            density = jnp.exp(
                logits - jax.lax.stop_gradient(logits.max(axis=(2, 3), keepdims=True))
            )
            floor = _FLOOR * self.grid.mean(density)[..., None, None]
            logits = jnp.log(jnp.maximum(sphere.blur(density, self.blur), 0) + floor)
        # At the start, and as shipped, a lone source doubles the attention in its direction.
        pull = self.param("sound_pull", nn.initializers.constant(np.log(2)), ())
        return logits + pull * jnp.einsum("bthwf,btf->bthw", lobes, shares)

    def _tokens(self, inputs: Inputs) -> Float[Array, "B 6 n n features"]:
        shape = (self.encoder_features, self.encoder_layers)
        weights = self.variable("pretrained", "encoder", dinov2.blank_weights, *shape).value
        middle = jnp.asarray(inputs.frames[:, self.context + self.window // 2], jnp.float32)
        views = to_views(middle, self.view_patches * dinov2.PATCH)
        tokens = dinov2.encode(weights, views.reshape(-1, *views.shape[2:]), self.dtype)
        return tokens.reshape(-1, 6, *tokens.shape[1:])

    def _sound(
        self, inputs: Inputs, lobes: Array, shares: Array
    ) -> Float[Array, "B window H W hidden"]:
        """Where each band comes from and what the sound is like, as input to the joint layers."""
        above_silence = jnp.asarray(inputs.mel[:, self.context :, -32:]) - np.float32(
            np.log(MEL_FLOOR)
        )
        spectrum = jnp.concatenate([above_silence.mean(axis=2), above_silence.std(axis=2)], axis=-1)
        kind = jnp.concatenate([spectrum / 16, shares], axis=-1)
        what = nn.Dense(self.hidden, use_bias=False, name="sound_kind")(kind)
        where = nn.Dense(self.hidden, use_bias=False, name="sound_place")(
            lobes * jnp.sqrt(shares)[:, :, None, None]
        )
        return where + what[:, :, None, None]

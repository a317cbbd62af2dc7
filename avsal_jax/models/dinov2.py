"""The frozen DINOv2 image encoder: its weights, and its forward pass."""

import contextlib
import hashlib
import re
from pathlib import Path
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import safetensors.numpy
from jaxtyping import Array, Float

from avsal_jax.errors import UserError
from avsal_jax.models.transformer import EncoderLayer, patches

SMALL = "facebook/dinov2-small@ed25f3a31f01632728cabb09d1542f84ab7b0056"
_SMALL_SHA256 = "ae1e99fcefd534ed978cdeb8326f08030c96e28b7a81ffcbc98a857c84d14be1"
PATCH = 14
_HEAD_SIZE = 64
_MEAN, _DEVIATION = np.array([(0.485, 0.456, 0.406), (0.229, 0.224, 0.225)], np.float32)
_FILE = "model.safetensors"

type Weights = dict[str, Any]


def _is_on_hub(source: str) -> bool:
    return bool(re.fullmatch(r"[\w.-]+/[\w.-]+@[\w.-]+", source)) and not Path(source).is_dir()


def portable_name(source: str) -> str:
    """What means the same encoder on another machine. Empty if only a folder here has it."""
    if _is_on_hub(source):
        return source
    with contextlib.suppress(OSError), (Path(source).expanduser() / _FILE).open("rb") as file:
        if hashlib.file_digest(file, "sha256").hexdigest() == _SMALL_SHA256:
            return SMALL
    return ""


def _weights_file(source: str) -> Path:
    """`source` is a folder, or OWNER/NAME@REVISION on huggingface.co."""
    if not source:
        raise UserError(
            "This checkpoint was made with an encoder from a local folder. Pass a folder with the "
            f"same {_FILE} as --encoder (in a config, model.encoder)."
        )
    name, _, revision = source.partition("@")
    if not _is_on_hub(source):
        folder = Path(source).expanduser()
        if not (folder / _FILE).is_file():
            raise UserError(f"{folder} holds no {_FILE}. Name a folder with DINOv2's weights.")
        return folder / _FILE
    import huggingface_hub  # Slow to import, and only this needs it.

    try:
        return Path(huggingface_hub.hf_hub_download(name, _FILE, revision=revision))
    except Exception as error:  # It raises its own, its HTTP library's and the system's errors.
        raise UserError(
            f"The encoder {name} is not in the cache and could not be downloaded from "
            f"huggingface.co ({type(error).__name__}). Connect once, or copy its {_FILE} into a "
            "folder and pass that as --encoder (in a config, model.encoder)."
        ) from None


def _bicubic(source: int, target: int) -> Float[np.ndarray, "target source"]:
    """The original's interpolation: Keys' cubic with a = -0.75, clamped, without anti-aliasing."""
    centres = (np.arange(target) + 0.5) * source / target - 0.5
    taps = np.floor(centres)[:, None] + np.arange(-1, 3)
    x = np.abs(taps - centres[:, None])
    weights = np.where(x <= 1, (1.25 * x - 2.25) * x**2 + 1, -0.75 * (((x - 5) * x + 8) * x - 4))
    return np.einsum("tk,tks->ts", weights, np.eye(source)[taps.clip(0, source - 1).astype(int)])


def _converted(stored: dict[str, np.ndarray]) -> Weights:
    """Hugging Face's names and layout to ours, with the layers stacked."""

    def dense(name: str, scale: Any = 1) -> Weights:
        return {
            "kernel": stored[f"{name}.weight"].T * scale,
            "bias": stored[f"{name}.bias"] * scale,
        }

    def norm(name: str) -> Weights:
        return {"scale": stored[f"{name}.weight"], "bias": stored[f"{name}.bias"]}

    def layer(name: str) -> Weights:
        parts = [dense(f"{name}.attention.attention.{part}") for part in ("query", "key", "value")]
        # Frozen, each residual branch's scale folds into the product before it.
        return {
            "attention_norm": norm(f"{name}.norm1"),
            "qkv": jax.tree.map(lambda *each: np.concatenate(each, axis=-1), *parts),
            "attention_out": dense(
                f"{name}.attention.output.dense", stored[f"{name}.layer_scale1.lambda1"]
            ),
            "mlp_norm": norm(f"{name}.norm2"),
            "mlp_in": dense(f"{name}.mlp.fc1"),
            "mlp_out": dense(f"{name}.mlp.fc2", stored[f"{name}.layer_scale2.lambda1"]),
        }

    depth = sum(name.endswith(".norm1.bias") for name in stored)
    layers = [layer(f"encoder.layer.{number}") for number in range(depth)]
    projection = stored["embeddings.patch_embeddings.projection.weight"]
    positions = stored["embeddings.position_embeddings"][0]
    side = round((len(positions) - 1) ** 0.5)
    return {
        "projection": projection.transpose(2, 3, 1, 0).reshape(-1, len(projection)),
        "positions": positions[1:].reshape(side, side, -1)
        + stored["embeddings.patch_embeddings.projection.bias"],
        "class_token": stored["embeddings.cls_token"][0] + positions[:1],
        "layers": jax.tree.map(lambda *each: np.stack(each), *layers),
        "norm": norm("layernorm"),
    }


def load_weights(source: str, features: int = 384) -> Weights:
    path = _weights_file(source)
    try:
        weights = _converted(safetensors.numpy.load_file(path))
    except (KeyError, safetensors.SafetensorError) as error:
        raise UserError(
            f"{path} does not hold DINOv2's weights ({error}). Download it again."
        ) from None
    if (found := weights["class_token"].shape[-1]) != features:
        raise UserError(
            f"{path} has {found} features, but the model needs {features}. Use DINOv2 of that size."
        )
    return weights


def blank_weights(features: int, depth: int) -> Weights:
    """Zeros in the weights' shapes, for initialising and describing a model without a download."""
    layer = EncoderLayer(features // _HEAD_SIZE, parent=None)
    shapes = jax.eval_shape(layer.init, jax.random.key(0), jnp.zeros((1, 1, features)))["params"]
    return {
        "projection": jnp.zeros((3 * PATCH**2, features)),
        "positions": jnp.zeros((37, 37, features)),
        "class_token": jnp.zeros((1, features)),
        "layers": jax.tree.map(lambda leaf: jnp.zeros((depth, *leaf.shape)), shapes),
        "norm": {"scale": jnp.zeros(features), "bias": jnp.zeros(features)},
    }


def encode(
    weights: Weights, images: Float[Array, "B H W 3"], dtype: Any = jnp.float32
) -> Float[Array, "B rows columns features"]:
    """One token for each 14×14 patch of RGB images in 0..255."""
    normalised = (images / 255 - _MEAN[None, None, None]) / _DEVIATION[None, None, None]
    x = patches(normalised[:, None], 1, PATCH)[:, 0] @ weights["projection"]
    batch, rows, columns, features = x.shape
    down, across = (
        _bicubic(len(weights["positions"]), n).astype(np.float32) for n in (rows, columns)
    )
    x += jnp.einsum("ry,cx,yxf->rcf", down, across, weights["positions"])[None]
    first = jnp.broadcast_to(weights["class_token"], (batch, 1, features))
    x = jnp.concatenate([first, x.reshape(batch, -1, features)], axis=1).astype(dtype)

    layer = EncoderLayer(features // _HEAD_SIZE, parent=None)

    def through_layer(x: Any, params: Weights) -> tuple[Any, None]:
        return layer.apply({"params": params}, x), None

    x, _ = jax.lax.scan(through_layer, x, weights["layers"])
    x = nn.LayerNorm(parent=None).apply({"params": weights["norm"]}, x[:, 1:])
    return jnp.reshape(x, (batch, rows, columns, features))  # type: ignore[arg-type]

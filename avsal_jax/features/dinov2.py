"""The frozen DINOv2 image encoder: its weights, and its forward pass."""

import contextlib
import functools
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
from avsal_jax.transformer.layer import EncoderLayer, patches

SMALL = "facebook/dinov2-small@ed25f3a31f01632728cabb09d1542f84ab7b0056"
SMALL_SHA256 = "ae1e99fcefd534ed978cdeb8326f08030c96e28b7a81ffcbc98a857c84d14be1"
SOURCES = {"small": SMALL, "base": "facebook/dinov2-base@f9e44c814b77203eaa57a6bdbbd535f21ede1415"}
FEATURES = {"small": 384, "base": 768}
DEPTH = 12
PATCH = 14
_HEAD_SIZE = 64
_MEAN, _DEVIATION = np.array([(0.485, 0.456, 0.406), (0.229, 0.224, 0.225)], np.float32)
_FILE = "model.safetensors"

type Weights = dict[str, Any]


def _is_on_hub(source: str) -> bool:
    return bool(re.fullmatch(r"[\w.-]+/[\w.-]+@[\w.-]+", source)) and not Path(source).is_dir()


def portable_name(source: str) -> str:
    """What means the same encoder on another machine. Empty if only a folder here has it."""
    if source == "default" or _is_on_hub(source):
        return source
    with contextlib.suppress(UserError, OSError):
        if digest_of(source) == SMALL_SHA256:
            return SMALL
    return ""


@functools.cache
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


@functools.cache
def digest_of(source: str) -> str:
    with _weights_file(source).open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _bicubic(source: int, target: int) -> Float[np.ndarray, "target source"]:
    """The original's interpolation: Keys' cubic with a = -0.75, clamped, without anti-aliasing."""
    centres = (np.arange(target) + 0.5) * source / target - 0.5
    taps = np.floor(centres)[:, None] + np.arange(-1, 3)
    x = np.abs(taps - centres[:, None])
    weights = np.where(x <= 1, (1.25 * x - 2.25) * x**2 + 1, -0.75 * (((x - 5) * x + 8) * x - 4))
    return np.einsum("tk,tks->ts", weights, np.eye(source)[taps.clip(0, source - 1).astype(int)])


def _converted(stored: dict[str, np.ndarray], depth: int) -> Weights:
    """Hugging Face's names and layout to ours, with the first `depth` layers stacked."""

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


@functools.lru_cache(maxsize=2)
def load_weights(source: str, size: str = "small", depth: int = DEPTH) -> Weights:
    """On the device, with only the first `depth` layers."""
    path, features = _weights_file(source), FEATURES[size]
    try:
        weights = _converted(safetensors.numpy.load_file(path), depth)
    except (KeyError, safetensors.SafetensorError) as error:
        raise UserError(
            f"{path} does not hold DINOv2's weights ({error}). Download it again."
        ) from None
    if (found := weights["class_token"].shape[-1]) != features:
        raise UserError(
            f"{path} has {found} features, but the model needs {features}. Use DINOv2 of that size."
        )
    return jax.device_put(weights)


def position_embeddings(
    weights: Weights, rows: int, columns: int
) -> Float[np.ndarray, "rows columns C"]:
    table = np.asarray(weights["positions"])
    down, across = (_bicubic(len(table), count).astype(np.float32) for count in (rows, columns))
    return np.einsum("ry,cx,yxf->rcf", down, across, table, optimize=True)


def encode(
    weights: Weights,
    images: Float[Array, "B H W 3"],
    positions: Float[Array | np.ndarray, "#B rows columns C"],
    layers: tuple[int, ...] = (DEPTH,),
    dtype: Any = jnp.float32,
) -> Float[Array, "B rows columns layers C"]:
    """For each 14×14 patch of RGB images in 0..255, its normed token after each of `layers`."""
    normalised = (images / 255 - _MEAN[None, None, None]) / _DEVIATION[None, None, None]
    x = patches(normalised[:, None], 1, PATCH)[:, 0] @ weights["projection"] + positions
    batch, rows, columns, features = x.shape
    first = jnp.broadcast_to(weights["class_token"], (batch, 1, features))
    x = jnp.concatenate([first, x.reshape(batch, -1, features)], axis=1).astype(dtype)

    layer = EncoderLayer(features // _HEAD_SIZE, parent=None)

    def through_layer(x: Any, params: Weights) -> tuple[Any, Any]:
        x = layer.apply({"params": params}, x)
        return x, x

    _, outputs = jax.lax.scan(through_layer, x, weights["layers"])
    chosen = jnp.stack([outputs[number - 1, :, 1:] for number in layers], axis=2)
    normed = nn.LayerNorm(parent=None).apply({"params": weights["norm"]}, chosen)
    return jnp.reshape(normed, (batch, rows, columns, len(layers), features))  # type: ignore[arg-type]

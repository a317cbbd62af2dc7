"""The yardsticks: the same layers and networks, written for speed in PyTorch.

"baseline" samples nine taps with `grid_sample` and mixes them with `conv3d`; "planar" is an
ordinary `conv3d`. Where memory layout or compilation matters, the fastest choice counts.
"""

import functools
import itertools
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from avsal_jax.sphere.grid import Grid
from avsal_jax.sphere.taps import tap_positions
from tools.benchmarks.shapes import CHANNELS, Layer, fastest

_DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")
_ON_GPU = _DEVICE.type == "cuda"
torch.backends.cudnn.benchmark = True


@functools.cache
def _tap_grid(height: int, width: int) -> Tensor:
    """For `grid_sample`: the 3×3 taps of each pixel, laid out as a picture three times the size.

    It clamps at the seam and the poles where ours wraps, which only makes it cheaper.
    """
    rows, offsets = tap_positions(Grid(height, width), np.arange(height))
    columns = (offsets[..., None] + np.arange(width)) % width
    xy = np.stack(
        [(columns + 0.5) / width, np.broadcast_to((rows[..., None] + 0.5) / height, columns.shape)],
        -1,
    )
    laid_out = (
        xy.reshape(3, 3, height, width, 2)
        .transpose(2, 0, 3, 1, 4)
        .reshape(1, 3 * height, 3 * width, 2)
    )
    return torch.tensor(2 * laid_out - 1, dtype=torch.float32, device=_DEVICE)


class Conv(nn.Module):
    def __init__(self, inputs: int, outputs: int, kind: str, height: int) -> None:
        super().__init__()
        self.taps = _tap_grid(height, 2 * height) if kind == "baseline" else None
        steps, padding = ((1, 1, 1), 1) if self.taps is None else ((1, 3, 3), (1, 0, 0))
        self.mix = nn.Conv3d(inputs, outputs, 3, steps, padding, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        if self.taps is None:
            return self.mix(x)
        batch, channels, frames, height, width = x.shape
        # grid_sample spreads its work over the batch axis, so frames go there.
        pictures = x.transpose(1, 2).reshape(batch * frames, channels, height, width)
        grid = self.taps.expand(len(pictures), -1, -1, -1)
        sampled = functional.grid_sample(pictures, grid, padding_mode="border", align_corners=False)
        return self.mix(sampled.unflatten(0, (batch, frames)).transpose(1, 2))


class FlatConv(Conv):
    """The same with frames among the channels, which needs no transposed copies."""

    def forward(self, x: Tensor) -> Tensor:
        if self.taps is None:
            return self.mix(x)
        batch, channels, frames, height, width = x.shape
        pictures = x.reshape(batch * 2, -1, height, width) if channels % 2 == 0 else x.flatten(1, 2)
        grid = self.taps.expand(len(pictures), -1, -1, -1)
        sampled = functional.grid_sample(pictures, grid, padding_mode="border", align_corners=False)
        return self.mix(sampled.view(batch, channels, frames, 3 * height, 3 * width))


def _blocks(conv: type[Conv], kind: str, height: int, *channels: int) -> nn.Sequential:
    parts = (
        (conv(a, b, kind, height), nn.BatchNorm3d(b), nn.ReLU(inplace=True))
        for a, b in itertools.pairwise(channels)
    )
    return nn.Sequential(*itertools.chain(*parts))


class Residual(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.step, self.extra = 1 + (outputs > inputs), outputs - inputs
        self.body = nn.Sequential(
            nn.Conv3d(inputs, outputs, 3, self.step, 1, bias=False),
            nn.BatchNorm3d(outputs),
            nn.ReLU(inplace=True),
            nn.Conv3d(outputs, outputs, 3, 1, 1, bias=False),
            nn.BatchNorm3d(outputs),
        )

    def forward(self, x: Tensor) -> Tensor:
        shortcut = functional.pad(
            x[:, :, :: self.step, :: self.step, :: self.step], (0,) * 7 + (self.extra,)
        )
        return functional.relu(self.body(x) + shortcut)


class UNet(nn.Module):
    """The thesis' network. Both kinds pool and resize in the ordinary, cheaper way."""

    def __init__(self, kind: str, conv: type[Conv]) -> None:
        super().__init__()
        self.encoder, self.decoder = nn.ModuleList(), nn.ModuleList()
        for level, (before, own) in enumerate(itertools.pairwise((4, *CHANNELS))):
            out = CHANNELS[max(level - 1, 0)]
            self.encoder.append(_blocks(conv, kind, 128 >> level, before, own, own))
            self.decoder.insert(0, _blocks(conv, kind, 128 >> level, 2 * own, out, out, out))
        self.centre = _blocks(conv, kind, 8, 512, 512)
        widths = (64, 64, 64, 128, 128, 256, 256, 512, 512)
        self.audio = nn.Sequential(
            nn.Conv3d(1, 64, 7, (1, 2, 2), 3, bias=False),
            nn.BatchNorm3d(64),
            nn.ReLU(inplace=True),
            nn.MaxPool3d(3, 2, 1),
            *itertools.starmap(Residual, itertools.pairwise(widths)),
            nn.AdaptiveAvgPool3d(1),
        )
        self.combiner = nn.Conv3d(1024, 512, 1)
        self.head, self.mix = conv(48, 1, kind, 128), nn.Conv2d(6, 1, 1)

    def forward(self, x: Tensor, mel: Tensor) -> Tensor:
        skips = []
        for level in self.encoder:
            skips.append(level(x))
            x = functional.max_pool3d(
                functional.pad(skips[-1], (0, 0, 0, 0, 0, skips[-1].shape[2] % 2)), 2
            )
        x = self.centre(x)
        x = self.combiner(torch.cat([x, self.audio(mel).expand_as(x)], dim=1))
        for level, skip in zip(self.decoder, reversed(skips), strict=True):
            x = level(
                torch.cat(
                    [functional.interpolate(x, skip.shape[2:], mode="trilinear"), skip], dim=1
                )
            )
        return self.mix(self.head(x)[:, 0])


class Transformer(nn.Module):
    """configs/vivit.py, without the final blur."""

    def __init__(self) -> None:
        super().__init__()
        self.embed, self.paint = nn.Linear(2 * 16 * 16 * 3, 384), nn.Linear(384, 2 * 16 * 16)
        self.position = nn.Parameter(torch.zeros(1024, 384))
        layers = (
            nn.TransformerEncoderLayer(384, 6, 1536, 0.0, "gelu", batch_first=True, norm_first=True)
            for _ in range(6)
        )
        self.layers = nn.Sequential(*layers, nn.LayerNorm(384))

    def forward(self, x: Tensor) -> Tensor:
        boxes = (
            x.view(-1, 8, 2, 8, 16, 16, 48).permute(0, 1, 3, 5, 2, 4, 6).reshape(len(x), 1024, -1)
        )
        painted = self.paint(self.layers(self.embed(boxes) + self.position))
        return (
            painted.view(-1, 8, 8, 16, 2, 16, 16).permute(0, 1, 4, 2, 5, 3, 6).reshape(x.shape[:-1])
        )


def _time(work: Callable[[], object], seconds: float) -> float:
    def finished() -> None:
        work()
        if _ON_GPU:
            torch.cuda.synchronize()

    return fastest(finished, seconds, warm_ups=3 if _ON_GPU else 1)


def _ways(kind: str) -> list[tuple[type[Conv], torch.memory_format]]:
    last = (Conv, torch.channels_last_3d)
    return (
        [(FlatConv, torch.contiguous_format), last] if kind == "baseline" or not _ON_GPU else [last]
    )


@functools.cache
def _conv_times(layer: Layer, kind: str, seconds: float) -> np.ndarray:
    batch, frames, height, inputs, outputs = layer

    def times(conv: type[Conv], layout: torch.memory_format) -> tuple[float, float]:
        module = conv(inputs, outputs, kind, height).to(_DEVICE, memory_format=layout)
        x, dy = (
            torch.randn(batch, c, frames, height, 2 * height, device=_DEVICE).contiguous(
                memory_format=layout
            )
            for c in (inputs, outputs)
        )
        with torch.no_grad():
            forward = _time(lambda: module(x), seconds)
        x.requires_grad_()
        return forward, _time(
            lambda: torch.autograd.grad(module(x), (x, module.mix.weight), dy), seconds
        )

    return np.min([times(*way) for way in _ways(kind)], axis=0)


def convs(layers: list[Layer], kind: str, seconds: float = 0.2) -> dict[str, float]:
    forward, both = np.sum([_conv_times(tuple(layer), kind, seconds) for layer in layers], axis=0)
    return {"forward": forward, "both": both}


def _model_time(model: nn.Module, inputs: list[Tensor], mode: str, precision: str) -> float:
    model.train(mode == "step")
    optimizer = torch.optim.Adam(model.parameters(), 1e-4, fused=True)

    def run(network: Callable[..., Tensor]) -> None:
        with (
            torch.set_grad_enabled(mode == "step"),
            torch.autocast(_DEVICE.type, torch.bfloat16, enabled=precision == "bfloat16"),
        ):
            logits = network(*inputs).float()
        if mode == "step":
            functional.binary_cross_entropy_with_logits(
                logits, torch.full_like(logits, 0.01)
            ).backward()
            optimizer.step()
            optimizer.zero_grad()

    networks = [model, torch.compile(model)] if _ON_GPU else [model]
    return min(_time(functools.partial(run, network), 3) for network in networks)


def network(kind: str, mode: str, batch: int, precision: str) -> dict[str, float]:
    def seconds(conv: type[Conv], layout: torch.memory_format) -> float:
        model = UNet(kind, conv).to(_DEVICE)
        for module in model.modules():
            if isinstance(module, nn.Conv3d):
                module.to(memory_format=layout)
        sizes = ((batch, 4, 6, 128, 256), (batch, 1, 6, 64, 64))
        inputs = [
            torch.randn(size, device=_DEVICE).contiguous(memory_format=layout) for size in sizes
        ]
        return _model_time(model, inputs, mode, precision)

    return {"seconds": min(seconds(*way) for way in _ways(kind))}


def transformer(mode: str, batch: int, precision: str) -> dict[str, float]:
    inputs = [torch.randn(batch, 16, 128, 256, 3, device=_DEVICE)]
    return {"seconds": _model_time(Transformer().to(_DEVICE), inputs, mode, precision)}

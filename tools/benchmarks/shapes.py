"""What both sides of the benchmark run, and how it is timed."""

import random
import resource
import time
from collections.abc import Callable

# (batch, frames, height, input channels, output channels); the width is twice the height.
type Layer = tuple[int, int, int, int, int]

CHANNELS, FRAMES = (48, 128, 256, 512), (6, 3, 2, 1, 1)
THESIS_FLOPS = 244e9


def _thesis_convs() -> list[Layer]:
    layers = []
    for level, (before, own) in enumerate(zip((4, *CHANNELS), CHANNELS, strict=False)):
        out = CHANNELS[max(level - 1, 0)]
        pairs = [(before, own), (own, own), (2 * own, out), (out, out), (out, out)]
        layers += [(1, FRAMES[level], 128 >> level, *pair) for pair in pairs]
    return [*layers, (1, 1, 8, 512, 512), (1, 6, 128, 48, 1)]


THESIS_CONVS = _thesis_convs()
# The ends of each range, and where sampling, which we save, is least of the baseline's time.
CORNER_CONVS: list[Layer] = [
    (1, 1, 16, 3, 3),
    (1, 1, 16, 512, 512),
    (1, 3, 16, 512, 512),
    (8, 16, 16, 32, 32),
    (2, 2, 24, 200, 300),
    (1, 16, 64, 3, 128),
    (2, 1, 64, 3, 512),
    (7, 14, 19, 5, 220),
    (2, 5, 69, 3, 53),
    (5, 2, 62, 10, 226),
    (1, 9, 48, 160, 3),
    (2, 1, 256, 16, 16),
    (1, 2, 512, 3, 8),
]


def drawn_convs(count: int, seed: int) -> list[Layer]:
    """Log-uniform shapes, without those on which the baseline would need minutes on a CPU."""
    rng, layers = random.Random(seed), []
    ranges = ((1, 8), (1, 16), (16, 512), (3, 512), (3, 512))
    while len(layers) < count:
        layer = tuple(round(low * (high / low) ** rng.random()) for low, high in ranges)
        batch, frames, height, inputs, outputs = layer
        pixels = batch * frames * 2 * height**2
        if pixels * max(9 * inputs, outputs, inputs * outputs / 10) < 1e8:
            layers.append(layer)
    return layers


def name_of(layer: Layer) -> str:
    return "B{} T{} H{} {}→{}".format(*layer)


def timed(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def fastest(work: Callable[[], object], seconds: float = 1.0, warm_ups: int = 1) -> float:
    """The shortest of at least two runs, and of as many as fit into `seconds`."""
    for _ in range(warm_ups):
        work()
    times = [timed(work), timed(work)]
    deadline = time.perf_counter() + seconds - sum(times)
    while time.perf_counter() < deadline:
        times.append(timed(work))
    return min(times)


def peak_resident_bytes() -> int:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024

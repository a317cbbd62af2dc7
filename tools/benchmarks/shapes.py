"""What both sides of the benchmark run, and how it is timed."""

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
OTHER_CONVS: list[Layer] = [
    (1, 1, 16, 3, 3),
    (1, 1, 16, 512, 512),
    (1, 3, 16, 512, 512),
    (8, 16, 16, 32, 32),
    (2, 2, 24, 200, 300),
    (8, 4, 48, 16, 24),
    (3, 7, 50, 33, 17),
    (1, 16, 64, 3, 128),
    (1, 9, 48, 160, 3),
    (2, 1, 256, 16, 16),
    (1, 2, 512, 3, 8),
]


def name_of(layer: Layer) -> str:
    return "B{} T{} H{} {}→{}".format(*layer)


def fastest(work: Callable[[], object], seconds: float = 1.0, warm_ups: int = 1) -> float:
    """The shortest of at least two runs, and of as many as fit into `seconds`."""
    for _ in range(warm_ups):
        work()
    times: list[float] = []
    while len(times) < 2 or sum(times) < seconds:
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return min(times)


def peak_resident_bytes() -> int:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024

"""Benchmarks of what surrounds the networks, through the commands and calls that users make."""

import itertools
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import av
import numpy as np
from PIL import Image

from avsal_jax import metrics, outputs
from avsal_jax.datasets.batches import Augmentation, TrainingWindows
from avsal_jax.datasets.prepare import prepare_dataset
from avsal_jax.datasets.store import BuiltDataset
from avsal_jax.inputs import Needs
from avsal_jax.media.writing import Sound, write_video
from avsal_jax.sphere.grid import Grid
from avsal_jax.training import losses
from tools.benchmark import Row
from tools.benchmarks.shapes import fastest

_RATE, _VIEWERS = 30, 20
_RNG = np.random.default_rng(0)
_DECODE = """import av, sys
container = av.open(sys.argv[1])
container.streams.video[0].cctx.thread_type = "AUTO"
for packet in container.demux(): packet.decode()"""


def _texture(height: int) -> np.ndarray:
    """Detail at every scale, as in a photograph, so that it is not cheap to decode."""
    octaves = (
        Image.fromarray(_RNG.integers(256, size=(n, 2 * n, 3), dtype=np.uint8))
        for n in (8, 40, 200, 600)
    )
    return np.mean([octave.resize((2 * height, height)) for octave in octaves], axis=0).astype(
        np.uint8
    )


def _write_clip(path: Path, height: int, seconds: int) -> None:
    texture = _texture(height)
    frames = (
        (n / _RATE, av.VideoFrame.from_ndarray(np.roll(texture, 3 * n, axis=1), format="rgb24"))
        for n in range(seconds * _RATE)
    )
    noise = (
        np.outer([1, 0.6, 0, 0.8], _RNG.normal(0, 0.1, 48_000)).astype(np.float32)
        for _ in range(seconds)
    )
    write_video(path, frames, height, _RATE, Sound(noise, 4, 48_000), quality=22)


def _run(*command: object) -> tuple[float, int]:
    """Wall seconds and peak resident bytes."""
    start = time.perf_counter()
    with subprocess.Popen(list(map(str, command)), stdout=subprocess.DEVNULL) as process:
        _, status, usage = os.wait4(process.pid, 0)
    assert status == 0, command
    return time.perf_counter() - start, usage.ru_maxrss * 1024


def _avsal(*arguments: object) -> tuple[float, int]:
    return _run(Path(sys.executable).with_name("avsal"), *arguments)


def _decoding(folder: Path) -> Iterator[Row]:
    video, seconds = folder / "raw/videos/a.mp4", 20
    _write_clip(video, 1920, seconds)
    rows = itertools.product(range(_VIEWERS), range(seconds * _RATE))
    outputs.write_csv(
        folder / "raw/gaze/a.csv",
        ("viewer", "frame", "u", "v"),
        ((*row, *_RNG.random(2)) for row in rows),
    )
    data = {
        "name": "folder",
        "manual_dir": folder / "raw",
        "data_dir": folder / "data",
        "max_videos": 0,
    }

    def build() -> None:
        shutil.rmtree(folder / "data", ignore_errors=True)
        prepare_dataset(data, 128)

    bare = fastest(lambda: _run(sys.executable, "-c", _DECODE, video), 0, 0)
    features = fastest(
        lambda: _avsal("features", video, "-o", folder / "a.npz", "--overwrite"), 0, 0
    )
    megabits = video.stat().st_size * 8e-6 / seconds
    for work, taken in (
        ("`avsal features`", features),
        ("Building a dataset", fastest(build, 0, 0)),
    ):
        title = f"{work}, {seconds} s of 4K H.264 at {megabits:.0f} Mbit/s"
        yield (
            title,
            f"{taken:.2f} s",
            f"bare decoding {bare:.2f} s",
            f"{taken / bare:.2f}× its time",
        )
    yield (
        "`avsal inspect`, that video",
        f"{fastest(lambda: _avsal('inspect', video)):.2f} s",
        "",
        "",
    )
    yield _pipeline(prepare_dataset(data, 128))


def _pipeline(dataset: BuiltDataset) -> Row:
    import jax

    targets = jax.jit(losses.targets, static_argnums=(1, 2))
    batches = TrainingWindows(
        dataset.split("train"), Needs(128, 6), 1, Augmentation("any", True)
    ).batches(4, 0)

    def take() -> None:
        for batch in itertools.islice(batches, 100):
            targets(batch.gaze, Grid(128, 256), False).block_until_ready()

    return (
        f"Input pipeline with augmentation and targets, {_VIEWERS} viewers",
        f"{400 / fastest(take):.0f} windows/s",
        "",
        "",
    )


def _scoring() -> Row:
    maps, points = _RNG.random((2, 500, 128, 256), np.float32), _RNG.random((_VIEWERS, 2))

    def score() -> None:
        for prediction, truth in zip(*maps, strict=True):
            for metric in (metrics.cc, metrics.sim, metrics.bc, metrics.kld):
                metric(prediction, truth)
            metrics.nss(prediction, points)

    return (
        "The thesis' five metrics at 128×256, on plain arrays",
        f"{500 / fastest(score):.0f} maps/s",
        "",
        "",
    )


def _predicting(folder: Path) -> Iterator[Row]:
    def predict(source: str, suffix: str = "npz") -> tuple[float, int]:
        return _avsal(
            "predict",
            folder / source,
            "-o",
            folder / f"out.{suffix}",
            "--overwrite",
            "--projection",
            "equirectangular",
        )

    Image.fromarray(_texture(1920)).save(folder / "still.jpg")
    yield "`avsal --help`", f"{fastest(lambda: _avsal('--help')):.2f} s", "", ""
    yield (
        "`avsal predict` on a 4K still, second run",
        f"{fastest(lambda: predict('still.jpg'), 0):.2f} s",
        "",
        "",
    )
    for seconds in (10, 100):
        _write_clip(folder / f"{seconds}.mp4", 960, seconds)
    (short, small), (long, large) = predict("10.mp4"), predict("100.mp4")
    yield (
        "`avsal predict`, 10 s at 1920×960",
        f"{short:.1f} s, {small / 1e9:.2f} GB",
        "real time",
        f"{10 / short:.2f}× as fast",
    )
    ratios = f"{long / short:.1f}× the time, {large / small:.2f}× the memory"
    yield "`avsal predict`, 100 s", f"{long:.1f} s, {large / 1e9:.2f} GB", "the 10 s", ratios
    overlay, _ = predict("10.mp4", "mp4")
    yield (
        "`avsal predict`, 10 s, to an overlay",
        f"{overlay:.1f} s",
        "real time",
        f"{10 / overlay:.2f}× as fast",
    )


def rows() -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as name:
        yield from _predicting(Path(name))
        yield from _decoding(Path(name))
        yield _scoring()

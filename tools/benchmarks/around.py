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

import numpy as np
from PIL import Image

from avsal_jax import metrics, outputs
from avsal_jax.datasets.batches import Augmentation, TrainingWindows, batches
from avsal_jax.datasets.prepare import prepare_dataset
from avsal_jax.datasets.store import BuiltDataset
from avsal_jax.inputs import Example, Needs
from avsal_jax.sphere.grid import Grid
from avsal_jax.training import losses
from tools.benchmark import Row
from tools.benchmarks import clips
from tools.benchmarks.shapes import fastest, timed

_VIEWERS = 20
_RNG = np.random.default_rng(0)
_DECODE = """import av, sys
container = av.open(sys.argv[1])
container.streams.video[0].cctx.thread_type = "AUTO"
for packet in container.demux(): packet.decode()"""


def _run(*command: object) -> tuple[float, int]:
    """Wall seconds and peak resident bytes."""
    start = time.perf_counter()
    with subprocess.Popen(list(map(str, command)), stdout=subprocess.DEVNULL) as process:
        _, status, usage = os.wait4(process.pid, 0)
    assert status == 0, command
    return time.perf_counter() - start, usage.ru_maxrss * 1024


def _avsal(*arguments: object) -> tuple[float, int]:
    return _run(Path(sys.executable).with_name("avsal"), *arguments)


def _decoding(folder: Path, seconds: int) -> Iterator[Row]:
    """`folder` holds the video as raw/videos/a.mp4."""
    video, rows = folder / "raw/videos/a.mp4", np.ndindex(_VIEWERS, seconds * clips.RATE)
    outputs.write_csv(
        folder / "raw/gaze/a.csv",
        ("viewer", "frame", "u", "v"),
        ((*row, *_RNG.random(2)) for row in rows),
    )

    def build() -> None:
        shutil.rmtree(folder / "data", ignore_errors=True)
        _dataset(folder)

    works = (
        lambda: _run(sys.executable, "-c", _DECODE, video),
        lambda: _avsal("features", video, "-o", folder / "a.npz", "--overwrite"),
        build,
    )
    # In turns, so that a busy spell of the machine does not fall on one of them alone.
    bare, *times = np.min([[timed(work) for work in works] for _ in range(3)], axis=0)
    clip = f"{seconds} s of 4K H.264 at {video.stat().st_size * 8e-6 / seconds:.0f} Mbit/s"
    for work, taken in zip(("`avsal features`", "Building a dataset"), times, strict=True):
        ratio = f"{taken / bare:.2f}× its time"
        yield f"{work}, {clip}", f"{taken:.2f} s", f"bare decoding {bare:.2f} s", ratio
    yield (
        "`avsal inspect`, that video",
        f"{fastest(lambda: _avsal('inspect', video)):.2f} s",
        "",
        "",
    )


def _dataset(folder: Path) -> BuiltDataset:
    places = {"manual_dir": folder / "raw", "data_dir": folder / "data"}
    return prepare_dataset({"name": "folder", "max_videos": 0, **places}, 128)


def _pipeline(dataset: BuiltDataset) -> Row:
    import jax

    targets = jax.jit(losses.targets, static_argnums=(1, 2))
    windows = TrainingWindows(dataset.split("train"), Needs(128, 6), 1, Augmentation("any", True))
    endless = batches([windows], 4, seed=0)

    def take() -> None:
        for batch in itertools.islice(endless, 100):
            targets(Example(None, batch.gaze), Grid(128, 256), False).block_until_ready()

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

    Image.fromarray(clips.texture(1920)).save(folder / "still.jpg")
    yield "`avsal --help`", f"{fastest(lambda: _avsal('--help')):.2f} s", "", ""
    yield (
        "`avsal predict` on a 4K still, second run",
        f"{fastest(lambda: predict('still.jpg'), 0):.2f} s",
        "",
        "",
    )
    for seconds in (10, 100):
        clips.write_clip(folder / f"{seconds}.mp4", 960, seconds)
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


def reading() -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as name:
        camera, download = Path(name, "camera"), Path(name, "download")
        clips.write_clip(camera / "raw/videos/a.mp4", 1920, seconds=20)
        yield from _decoding(camera, seconds=20)
        clips.write_download(download / "raw/videos/a.mp4", 1920, seconds=60, megabits=20)
        yield from _decoding(download, seconds=60)
        yield _pipeline(_dataset(camera))
    yield _scoring()


def predicting() -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as name:
        yield from _predicting(Path(name))

"""Generated scenes with simulated viewers, written as real videos and gaze tables.

Four discs lie on the sphere. One makes a sound, another moves, and two do nothing. If the sound is
a voice, viewers look at its source; if it is noise, they look, more loosely, at the mover. Colour,
size, place and loudness are drawn alike for every role, so only direction, kind of sound and motion
together tell which disc is watched.
"""

import colorsys
import dataclasses
import functools
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import av
import numpy as np
from jaxtyping import Float, Float32, UInt8
from tqdm import tqdm

from avsal_jax import outputs
from avsal_jax.datasets.settings import SPLITS
from avsal_jax.media.writing import Sound, write_video
from avsal_jax.sphere.grid import Grid, directions_of, points_at, points_toward

RATE, FRAMES, SAMPLE_RATE, VIEWERS = 12, 24, 16_000, 24
SOURCE, MOVER = 0, 1
_DISCS = 4
# All in degrees.
_LEAST_SEPARATION, _ORBIT, _SPEED = 60, 16, 48
_SCATTER_WITH_VOICE, _SCATTER_WITH_NOISE = 5, 9
_WANDERERS = 0.1  # the share of viewers who watch a disc of their own choosing


def _unit(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.linalg.norm(vectors, axis=-1, keepdims=True)


def _places(rng: np.random.Generator) -> Float[np.ndarray, "discs 3"]:
    """Separated directions, up to 75° from the equator. One in two scenes has one on the seam."""
    while True:
        angles = rng.uniform([-180, -75], [180, 75], (_DISCS, 2))
        angles[:, 1] *= rng.uniform(0.4, 1, _DISCS) ** 0.5
        if rng.random() < 0.5:
            angles[rng.integers(_DISCS), 0] = 180 + rng.uniform(-6, 6)
        places = directions_of(points_at(angles))
        if np.triu(places @ places.T, 1).max() < np.cos(np.radians(_LEAST_SEPARATION)):
            return places


@dataclasses.dataclass(frozen=True)
class Scene:
    """All that is drawn at random. `paths` holds each disc's direction in each frame."""

    paths: Float[np.ndarray, "frames discs 3"]
    radii: Float[np.ndarray, " discs"]
    colours: Float[np.ndarray, "discs 3"]
    ground: Float[np.ndarray, "4 3"]
    voice: bool

    @classmethod
    def draw(cls, rng: np.random.Generator, voice: bool, frames: int = FRAMES) -> "Scene":
        places = _places(rng)
        # Every disc sits on a small circle around its place, but only the mover travels along it.
        across = _unit(np.cross(places, rng.normal(size=(_DISCS, 3))))
        along, orbit = np.cross(places, across), np.radians(_ORBIT)
        turn = np.zeros((frames, _DISCS, 1))
        turn[:, MOVER, 0] = np.arange(frames) / RATE * np.radians(_SPEED) / np.sin(orbit)
        turn *= rng.choice([-1, 1])
        paths = np.cos(orbit) * places + np.sin(orbit) * (
            np.cos(turn) * across + np.sin(turn) * along
        )
        colours = [colorsys.hsv_to_rgb(*rng.uniform([0, 0.2, 0.85], [1, 0.7, 1])) for _ in places]
        ground = np.vstack([rng.uniform(40, 80, 3), rng.uniform(-14, 14, (3, 3))])
        return cls(paths, rng.uniform(8, 12, _DISCS), 255 * np.array(colours), ground, voice)

    @property
    def watched(self) -> int:
        return SOURCE if self.voice else MOVER

    def pictures(self, grid: Grid) -> Iterator[UInt8[np.ndarray, "H W 3"]]:
        directions = _directions(grid)

        def paint(canvas: np.ndarray, frame: int, disc: int) -> np.ndarray:
            cosines = directions @ self.paths[frame, disc].astype(np.float32)
            near = np.flatnonzero(cosines > np.cos(np.radians(self.radii[disc] + 2)))
            inside = self.radii[disc] - np.degrees(np.arccos(np.minimum(cosines[near], 1)))
            cover = (inside * grid.height / 180 + 0.5).clip(0, 1)[:, None]
            canvas[near] = cover * self.colours[disc] + (1 - cover) * canvas[near]
            return canvas

        still = (self.ground[0] + directions @ self.ground[1:]).astype(np.uint8)
        for disc in set(range(_DISCS)) - {MOVER}:
            paint(still, 0, disc)
        for frame in range(len(self.paths)):
            yield paint(still.copy(), frame, MOVER).reshape(*grid.shape, 3)

    def sound(self, rng: np.random.Generator) -> Float32[np.ndarray, "4 n"]:
        """AmbiX: a sung vowel or a hiss from the source, over faint diffuse noise."""
        time = np.arange(len(self.paths) * SAMPLE_RATE // RATE) / SAMPLE_RATE
        if self.voice:
            pitch = rng.uniform(110, 260) * (1 + 0.06 * np.sin(rng.uniform(8, 25) * time))
            phase = (2 * np.pi * np.cumsum(pitch) / SAMPLE_RATE).astype(np.float32)
            signal = sum(rng.uniform(0.4, 1) / k * np.sin(k * phase) for k in range(1, 12))
        else:
            signal = np.convolve(rng.normal(size=len(time)), [1, rng.uniform(-0.5, 0.9)], "same")
        level = rng.uniform(0.04, 0.15)
        front, left, up = self.paths[0, SOURCE]
        direct = np.outer([1, left, up, front], signal / np.std(signal))
        diffuse = rng.normal(size=direct.shape) * np.array([[1], *[[3**-0.5]] * 3])
        return (level * (direct + 0.05 * diffuse)).astype(np.float32)

    def gaze(self, rng: np.random.Generator) -> Float[np.ndarray, "frames viewers 2"]:
        wanders = rng.random(VIEWERS) < _WANDERERS
        discs = np.where(wanders, rng.integers(_DISCS, size=VIEWERS), self.watched)
        spread = np.radians(_SCATTER_WITH_VOICE if self.voice else _SCATTER_WITH_NOISE)
        scatter = spread * rng.normal(size=(len(self.paths), VIEWERS, 3))
        return points_toward(self.paths[:, discs] + scatter)


@functools.cache
def _directions(grid: Grid) -> Float32[np.ndarray, "pixels 3"]:
    return grid.directions.reshape(-1, 3).astype(np.float32)


def write_scene(
    video: Path, table: Path, scene: Scene, rng: np.random.Generator, height: int = 128
) -> None:
    pictures = scene.pictures(Grid(height, 2 * height))
    timed = (
        (n / RATE, av.VideoFrame.from_ndarray(p, format="rgb24")) for n, p in enumerate(pictures)
    )
    write_video(
        video,
        timed,
        (2 * height, height),
        RATE,
        Sound([(0, scene.sound(rng))], 4, SAMPLE_RATE, "flac"),
    )
    rows = (
        (f"viewer{viewer:02}", frame, f"{u:.4f}", f"{v:.4f}")
        for frame, points in enumerate(scene.gaze(rng))
        for viewer, (u, v) in enumerate(points)
    )
    outputs.write_csv(table, ("viewer", "frame", "u", "v"), rows)


def write_scenes(folder: Path, counts: Mapping[str, int]) -> None:
    """Writes a raw folder for the `folder` builder. Each scene has a seed of its own."""

    def write(split: str, number: int) -> tuple[str, str]:
        name, rng = f"{split}-{number:03}", np.random.default_rng([SPLITS.index(split), number])
        scene = Scene.draw(rng, voice=number % 2 == 0)
        write_scene(folder / "videos" / f"{name}.mp4", folder / "gaze" / f"{name}.csv", scene, rng)
        return name, split

    jobs = [(split, number) for split, count in counts.items() for number in range(count)]
    with ThreadPoolExecutor(2) as pool:
        rows = tqdm(pool.map(lambda job: write(*job), jobs), "Generating", len(jobs), unit="scene")
        outputs.write_csv(folder / "splits.csv", ("video", "split"), rows)

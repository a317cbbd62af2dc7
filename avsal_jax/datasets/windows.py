"""A built video as a model's windows, with its features read from their cache."""

import contextlib
import functools
import itertools
import zipfile
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from tqdm import tqdm

from avsal_jax import hosts, outputs
from avsal_jax.background import ahead
from avsal_jax.datasets.fingerprints import digest
from avsal_jax.datasets.store import Video
from avsal_jax.errors import UserError
from avsal_jax.inputs import Extractor, Feature, Frame, Needs, TimedInputs, window_inputs
from avsal_jax.media.frames import read_frames
from avsal_jax.media.source import probe
from avsal_jax.timeline import cut_windows


@functools.lru_cache(maxsize=256)
def _archive(path: Path) -> zipfile.ZipFile:
    return zipfile.ZipFile(path)


@functools.cache
def _blank(extractor: Extractor, needs: Needs) -> Feature:
    return extractor.blank(needs)


class VideoWindows(Sequence[TimedInputs]):
    """What the predictor would give its model for this video's file.

    Attributes:
        frames: For each window, the numbers of its context's and its own frames.
    """

    def __init__(self, video: Video, needs: Needs, stride: int = 0) -> None:
        self.video, self._needs, self._stride = video, needs, stride or needs.window
        windows = list(cut_windows(video.frame_times(), needs, self._stride))
        self.frames = [np.array([frame.number for frame in one.frames]) for one in windows]
        self._times = [window.times for window in windows]
        self._paths = {extractor: self._path(extractor) for extractor in needs.features}

    def _path(self, extractor: Extractor) -> Path:
        """Its folder stands for the extractor and the windows, and its name for the frames."""
        timing = {key: value for key, value in vars(self._needs).items() if key != "features"}
        key = digest(extractor.fingerprint, timing, self._stride)
        return self.video.cache / f"{extractor.name}-{key}" / f"{self.video.frames_key}.zip"

    def __len__(self) -> int:
        return len(self.frames)

    def __getitem__(self, number: int) -> TimedInputs:  # type: ignore[override]
        times, numbers = self._times[number], self.frames[number].tolist()
        frames = self.video.read(numbers) if self._needs.raw_inputs else []
        inputs = window_inputs(frames, self._needs, self.video.truth.coverage)
        features = {extractor.name: self._read(extractor, number) for extractor in self._paths}
        return times, inputs._replace(features=features)

    def _read(self, extractor: Extractor, number: int) -> Feature:
        path = self._paths[extractor]
        try:
            return {
                name: np.frombuffer(_archive(path).read(f"{number}/{name}"), blank.dtype).reshape(
                    blank.shape
                )
                for name, blank in _blank(extractor, self._needs).items()
            }
        except (zipfile.BadZipFile, KeyError, ValueError) as error:
            raise UserError(
                f"The cached features {path} are damaged ({error}). Delete the file."
            ) from None

    def _source_frames(self) -> Iterator[Frame]:
        video, needs = self.video, self._needs
        if not video.thumbnails:
            return video.frames()
        if not video.source.exists():
            raise UserError(
                f"{video.source} is gone, and the build holds neither its full frames nor these "
                "features. Set --config.data.manual_dir to the raw folder."
            )
        source = probe(video.source, video.options)
        frames = read_frames(source, needs.height, spectrogram="spectrogram" in needs.senses)
        return itertools.islice(frames, len(video.times))

    @property
    def missing(self) -> dict[Extractor, Path]:
        return {extractor: path for extractor, path in self._paths.items() if not path.exists()}

    def extract(self) -> None:
        """Computes and stores the features that the cache lacks, from one reading of the video."""
        if not (missing := self.missing):
            return
        windows = cut_windows(self._source_frames(), self._needs, self._stride)
        raw = ahead((window_inputs(window.frames, self._needs) for window in windows), 2)
        with contextlib.ExitStack() as stack:
            archives = {
                extractor: stack.enter_context(_new_archive(path))
                for extractor, path in missing.items()
            }
            for number, inputs in enumerate(raw):
                for extractor, archive in archives.items():
                    for name, array in extractor(inputs, self._needs).items():
                        archive.writestr(f"{number}/{name}", np.asarray(array).tobytes())


@contextlib.contextmanager
def _new_archive(path: Path) -> Iterator[zipfile.ZipFile]:
    # Another run may be writing the same bytes there.
    with (
        outputs.whole(outputs.Target(path, overwrite=True)) as scratch,
        zipfile.ZipFile(scratch, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive,
    ):
        yield archive


def windows_of(videos: Sequence[Video], needs: Needs, stride: int = 0) -> list[VideoWindows]:
    """Each video's windows, once all their features are in the cache."""
    each = [VideoWindows(video, needs, stride) for video in videos]
    if needs.features:
        is_done = not any(windows.missing for windows in each)
        with tqdm(each, "Features", unit="video", disable=is_done or not hosts.is_first()) as bar:

            def extract(windows: VideoWindows) -> None:
                windows.extract()
                bar.update()

            hosts.shared_map(extract, each)
    return each

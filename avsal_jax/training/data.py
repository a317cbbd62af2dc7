"""The datasets that a run learns from, and what its checkpoints record of them."""

import dataclasses
from collections.abc import Iterator

from ml_collections import ConfigDict

from avsal_jax.checkpoints import Progress, Unlisted, screen_number
from avsal_jax.datasets.batches import Augmentation, TrainingWindows, batches
from avsal_jax.datasets.fingerprints import digest
from avsal_jax.datasets.prepare import parts_of
from avsal_jax.inputs import Example, Needs


def _one_digest(digests: list[str]) -> str:
    return digests[0] if len(digests) == 1 else digest(digests)


class TrainingData:
    """Built datasets with their weights.

    Attributes:
        screens: The identities of those with flat pictures, each of which has a centre bias.
    """

    def __init__(self, data: ConfigDict, needs: Needs) -> None:
        self._data, self._needs, self._parts = data, needs, parts_of(data)
        self.datasets = [part.prepare(data.to_dict(), needs) for part in self._parts]
        self.identity = _one_digest([dataset.identity for dataset in self.datasets])
        self.gaze_digest = _one_digest([dataset.gaze_digest for dataset in self.datasets])
        self.screens = tuple(
            dataset.identity
            for dataset in self.datasets
            if any(video.is_flat for video in dataset.split("train"))
        )

    def load_windows(self) -> int:
        """Caches the features, which can take long. Returns the windows in an epoch."""
        augmentation = Augmentation(self._data.yaw, self._data.mirror)
        self._windows = [
            TrainingWindows(
                dataset.split("train"),
                self._needs,
                self._data.window_stride,
                augmentation,
                screen_number(self.screens, dataset.identity),
            )
            for dataset in self.datasets
        ]
        return sum(map(len, self._windows))

    def batches(self, size: int, seed: int, first_step: int, share: slice) -> Iterator[Example]:
        weights = [part.weight for part in self._parts]
        return batches(self._windows, size, seed, weights, first_step, share)

    def recorded_in(self, progress: Progress) -> Progress:
        """Adds these datasets, and the videos that a run on them sees."""

        def with_split(known: tuple[str, ...], split: str) -> tuple[str, ...]:
            videos = (video for dataset in self.datasets for video in dataset.splits.get(split, ()))
            return tuple(sorted({*known, *(video.content for video in videos if video.content)}))

        identities = {dataset.identity for dataset in self.datasets}
        unlisted = [old for old in progress.unlisted if old.identity not in identities]
        unlisted += [
            Unlisted(dataset.name, dataset.identity, str(dataset.folder))
            for dataset in self.datasets
            if not all(video.content for video in dataset.split("train"))
        ]
        return dataclasses.replace(
            progress,
            dataset=self.identity,
            gaze=self.gaze_digest,
            screens=self.screens,
            trained_on=with_split(progress.trained_on, "train"),
            validated_on=with_split(progress.validated_on, "validation"),
            unlisted=tuple(unlisted),
        )

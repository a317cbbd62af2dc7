"""A model's predictions with one input taken away, or on a video that is turned.

Each changes windows whose features are already computed, so nothing is encoded twice.
"""

import itertools
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from avsal_jax.inputs import Inputs, Needs, TimedInputs, TimedMap, turn_inputs, turn_maps

SENSES = ("aem", "spectrogram", "motion")
_OMNI = np.diag(np.array([1, 0, 0, 0], np.float32))


def without(sense: str, window: Inputs, needs: Needs, donor: Inputs | None = None) -> Inputs:
    """Without direction, with the `donor`'s kind of sound, or with its middle frame frozen."""
    features = window.features | {
        extractor.name: donor.features[extractor.name]
        if donor
        else extractor.without(window.features[extractor.name])
        for extractor in needs.features
        if extractor.sense == sense
    }
    window = window._replace(features=features)
    if donor:
        return window._replace(mel=donor.mel)
    if sense == "aem":
        return window._replace(moments=window.moments * _OMNI)
    middle = window.frames[needs.middle :][:1]
    return window._replace(frames=np.broadcast_to(middle, window.frames.shape))


def windows_without(
    sense: str, windows: Sequence[TimedInputs], donors: Sequence[TimedInputs], needs: Needs
) -> Iterator[TimedInputs]:
    """A video that is its own donor hears itself half of its length later."""
    places = itertools.count(len(donors) // 2 if donors is windows else 0)
    for (times, window), place in zip(windows, places, strict=False):
        donor = donors[place % len(donors)][1] if sense == "spectrogram" else None
        yield times, without(sense, window, needs, donor)


def turned_windows(
    windows: Iterable[TimedInputs], needs: Needs, degrees: int
) -> Iterator[TimedInputs]:
    """Turned to the right. The position prior is not told."""
    return ((times, turn_inputs(window, needs, degrees / 360)) for times, window in windows)


def turned_back(maps: Iterable[TimedMap], degrees: int) -> Iterator[TimedMap]:
    return ((time, turn_maps(saliency, -degrees / 360)) for time, saliency in maps)

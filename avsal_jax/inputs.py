"""What a model sees: frames with their sound."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float32, UInt8

# Edges between the frequency bands of the sound moments, in Hz. The first band starts at 0 and
# the last is open, so the bands sum to the full-band moments.
BAND_EDGES = (250.0, 500.0, 1000.0, 2000.0, 4000.0)
BANDS = len(BAND_EDGES) + 1
MEL_BANDS = 64
MEL_STEPS = 64
MEL_FLOOR = 0.01  # The log-mel is ln(x + MEL_FLOOR).


class Frame(NamedTuple):
    """One video frame and the sound that leads up to it.

    Attributes:
        time: Seconds from the first frame of the video.
        cut: Whether a new shot starts here. False for the first frame.
        picture: Equirectangular RGB.
        moments: For each band, the mean of s sᵀ over the 1/6 s before `time`, where s is the
            AmbiX signal (W, Y, Z, X). Sound without direction fills only the W-W entry.
        mel: The log-mel of W in the 10 ms steps that end at `time`.
    """

    time: float
    cut: bool
    picture: UInt8[np.ndarray, "H W 3"]
    moments: Float32[np.ndarray, "bands 4 4"]
    mel: Float32[np.ndarray, "steps mels"]

"""Finding scene cuts in a stream of pictures."""

import numpy as np
from jaxtyping import UInt8

_SHORTEST_SHOT = 0.5  # seconds; a strobe light is not a series of shots
_NOTICEABLE = 24  # of 255, in some colour channel


class CutDetector:
    """A cut changes much of the picture at once, and far more than the frames before it did."""

    def __init__(self) -> None:
        self._previous: np.ndarray | None = None
        self._usual_change = 0.0
        self._last_cut = -np.inf

    def is_cut(self, time: float, picture: UInt8[np.ndarray, "H W 3"]) -> bool:
        # The middle rows hold most of the sphere and nearly all that is filmed.
        height = len(picture)
        step = max(height // 64, 1)
        band = picture[height // 4 : height - height // 4 : step, ::step].astype(np.int16)
        previous, self._previous = self._previous, band
        if previous is None:
            return False
        moved = np.abs(band - previous) > _NOTICEABLE
        change = float((moved[..., 0] | moved[..., 1] | moved[..., 2]).mean())
        sudden = change > 0.35 + self._usual_change
        self._usual_change += 0.5 * (change - self._usual_change)
        if not sudden or time - self._last_cut < _SHORTEST_SHOT:
            return False
        self._last_cut = time
        return True

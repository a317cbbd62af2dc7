"""Whether an untagged picture is one full panorama, judged from the picture alone.

The thresholds sit between what real panoramas and ordinary photographs measure; docs/media.md
gives the rates.
"""

import enum

import numpy as np
from jaxtyping import Float

type Grey = Float[np.ndarray, "128 256"]


class Look(enum.Enum):
    BLANK = "too plain to judge"
    PANORAMA = "the picture is continuous at the seam or the poles"
    TOP_BOTTOM = "its top and bottom halves match"
    LEFT_RIGHT = "its left and right halves match"
    FISHEYE = "it shows circles on black"
    FLAT = "its left and right edges do not meet"


def _difference(first: np.ndarray, second: np.ndarray) -> float:
    return float(np.abs(first - second).mean())


def _likeness(first: np.ndarray, second: np.ndarray) -> float:
    """Correlation, without what whole rows or columns share: any two skies are alike."""

    def detail(half: np.ndarray) -> np.ndarray:
        # Halving forgives the parallax between two eyes.
        half = half.reshape(len(half) // 2, 2, -1, 2).mean(axis=(1, 3))
        half = half - half.mean(axis=0)
        return half - half.mean(axis=1, keepdims=True)

    a, b = detail(first), detail(second)
    return float((a * b).mean() / (a.std() * b.std() + 1))


def _circles_on_black(grey: Grey) -> bool:
    down, across = np.mgrid[-1:1:128j, -1:1:128j]
    radius = np.tile(np.hypot(down, across), 2)
    return (
        np.percentile(grey[radius > 1.08], 95) < 20
        and np.median(grey[abs(radius - 0.85) < 0.05]) > 40
    )


def judge(grey: Grey, aspect: float, one_eye: bool) -> Look:
    """What a picture looks like.

    Args:
        grey: The picture, 0..255.
        aspect: Its stored width over its height.
        one_eye: Whether the stereo layout is settled already.
    """
    # Black, a fade, or a few words on a plain ground.
    if np.percentile(np.abs(grey - np.median(grey)), 80) < 3:
        return Look.BLANK
    two_to_one = abs(aspect - 2) < 0.05

    seam = _difference(grey[:, 0], grey[:, -1])
    neighbours = max(_difference(grey[:, 0], grey[:, 1]), _difference(grey[:, -1], grey[:, -2]))
    step = (seam + 1) / (neighbours + 1)
    unrelated = seam / (_difference(grey, np.roll(grey, 128, axis=1)) + 1)
    spread = np.abs(grey - grey.mean(axis=1, keepdims=True)).mean(axis=1)
    open_poles = max(spread[0], spread[-1]) > 0.25 * (spread[32:96].mean() + 1)
    torn = (step > 1.8 and unrelated > 0.35) if two_to_one else (step > 1.3 and unrelated > 0.2)
    side_bars = np.ptp(grey[:, [0, 1, -2, -1]]) < 3 and grey[:, 0].mean() < 20

    if _circles_on_black(grey):
        return Look.FISHEYE
    if not one_eye:
        stacked = _likeness(grey[:64], grey[64:])
        beside = _likeness(grey[:, :128], grey[:, 128:])
        # A symmetric room repeats after half a turn too, and a test pattern repeats both ways.
        if stacked > 0.7 and stacked > beside:
            return Look.TOP_BOTTOM if beside < 0.9 else Look.PANORAMA
        if beside > (0.9 if two_to_one and not torn else 0.7) and stacked < 0.9:
            return Look.LEFT_RIGHT
    squarish = aspect < 1.6 and not one_eye
    if (torn and step > 4) or (open_poles and (torn or side_bars or squarish)):
        return Look.FLAT
    return Look.PANORAMA

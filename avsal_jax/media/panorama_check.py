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
    TORN = "its left and right edges plainly do not meet"
    FLAT = "its left and right edges do not meet"
    MISSHAPEN = "its shape is not a whole sphere's"


class Shape(enum.Enum):
    """The less a picture is shaped like a sphere, the more it must look like one."""

    TWO_TO_ONE = enum.auto()
    WIDESCREEN = enum.auto()
    SQUARISH = enum.auto()
    STRIP = enum.auto()


def shape_of(aspect: float, is_one_of_two: bool) -> Shape:
    """From the stored width over the height. Two eyes are often squeezed into the room of one."""
    if abs(aspect - 2) < 0.05:
        return Shape.TWO_TO_ONE
    low, high = (0.85, 4.6) if is_one_of_two else (1.7, 2.3)
    if low < aspect < high:
        return Shape.WIDESCREEN
    return Shape.SQUARISH if 0.95 < aspect < low else Shape.STRIP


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


def _continuity(first: np.ndarray, second: np.ndarray) -> float:
    """How well the lines that cross one column go on in another. Faint lines count too."""
    a, b = (np.tanh((column[2:] - column[:-2]) / 8) for column in (first, second))
    return float((a * b).mean() / (np.sqrt((a * a).mean() * (b * b).mean()) + 0.01))


def _between_bars(lines: np.ndarray) -> bool:
    outermost = lines[[0, 1, -2, -1]]
    return bool(np.ptp(outermost) < 3 and outermost.mean() < 20)


def _seam_and_poles(grey: Grey, shape: Shape) -> Look:
    left, right = grey[:, 0], grey[:, -1]
    seam = _difference(left, right)
    step = (seam + 1) / (max(_difference(left, grey[:, 1]), _difference(right, grey[:, -2])) + 1)
    unrelated = seam / (_difference(grey, np.roll(grey, 128, axis=1)) + 1)
    continuity = _continuity(left, right)
    detail = np.abs(np.diff(grey, axis=1)).mean(axis=1)

    # Black bars meet at the seam of any picture, or close its poles.
    edges_match = unrelated < 0.27 and not _between_bars(grey.T)
    lines_go_on = continuity > 0.45 and step < 4
    poles_close = max(detail[0], detail[-1]) < 0.25 * (detail[32:96].mean() + 0.5)
    poles_close &= not _between_bars(grey)
    match shape:
        case Shape.TWO_TO_ONE:
            is_panorama = edges_match or lines_go_on or (poles_close and step < 1.8)
        case Shape.WIDESCREEN:
            is_panorama = edges_match + lines_go_on + poles_close >= 2
        case Shape.SQUARISH:
            is_panorama = edges_match and poles_close and lines_go_on and step < 1.8
        case Shape.STRIP:
            return Look.MISSHAPEN
    if is_panorama:
        return Look.PANORAMA
    return Look.TORN if step > 4 and unrelated > 0.35 and not lines_go_on else Look.FLAT


def judge(grey: Grey, shape: Shape, one_eye: bool) -> Look:
    """What a picture looks like.

    Args:
        grey: The picture, 0..255.
        shape: As it is stored.
        one_eye: Whether the stereo layout is settled already.
    """
    # Black, a fade, or a few words on a plain ground.
    if np.percentile(np.abs(grey - np.median(grey)), 80) < 3:
        return Look.BLANK
    if _circles_on_black(grey):
        return Look.FISHEYE
    look = _seam_and_poles(grey, shape)
    if not one_eye:
        stacked = _likeness(grey[:64], grey[64:])
        beside = _likeness(grey[:, :128], grey[:, 128:])
        # A symmetric room repeats after half a turn too, and a test pattern repeats both ways.
        if stacked > 0.7 and stacked > beside:
            return Look.TOP_BOTTOM if beside < 0.9 else Look.PANORAMA
        is_room = shape == Shape.TWO_TO_ONE and look == Look.PANORAMA
        if beside > (0.9 if is_room else 0.7) and stacked < 0.9:
            return Look.LEFT_RIGHT
    return look

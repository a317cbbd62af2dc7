"""Slow float64 references, written pixel by pixel from the definitions."""

import functools
import itertools
import math

import numpy as np


def tap_position(height, width, row, column, right, up):
    """Where tap (right, up) of the pixel at a fractional (row, column) lies."""
    azimuth = math.pi - 2 * math.pi * (column + 0.5) / width
    elevation = math.pi / 2 - math.pi * (row + 0.5) / height
    level = np.array([math.cos(azimuth), math.sin(azimuth), 0])
    ahead = math.cos(elevation) * level + [0, 0, math.sin(elevation)]
    rightward = np.array([math.sin(azimuth), -math.cos(azimuth), 0])
    upward = np.cross(rightward, ahead)
    a, b = right * 2 * math.pi / width, up * math.pi / height
    x, y, z = math.cos(b) * (math.cos(a) * ahead + math.sin(a) * rightward) + math.sin(b) * upward
    if math.hypot(x, y) < 1e-12:  # On the pole itself a tap keeps its pixel's azimuth.
        x, y = 1e-20 * level[:2]
    return (
        (0.5 - math.atan2(z, math.hypot(x, y)) / math.pi) * height - 0.5,
        (0.5 - math.atan2(y, x) / (2 * math.pi)) * width - 0.5,
    )


def bilinear(height, width, row, column):
    """The weights [H, W] that read a fractional position."""
    weights = np.zeros((height, width))
    for r in (math.floor(row), math.floor(row) + 1):
        turned = column + (0 if 0 <= r < height else width / 2)
        for c in (math.floor(turned), math.floor(turned) + 1):
            weights[min(max(r, 0), height - 1), c % width] += (1 - abs(row - r)) * (
                1 - abs(turned - c)
            )
    return weights


@functools.cache
def tap_matrices(height, width, step=1):
    """[3, 3, h, w, H, W]: how each tap of each output pixel weighs the input."""
    taps = np.zeros((3, 3, height // step, width // step, height, width))
    for y, x, row, column in itertools.product(*map(range, taps.shape[:4])):
        centre = (step * row + (step - 1) / 2, step * column + (step - 1) / 2)
        taps[y, x, row, column] = bilinear(
            height, width, *tap_position(height, width, *centre, x - 1, 1 - y)
        )
    return taps


def _neighbours_in_time(x):
    frames = np.arange(x.shape[1])
    return np.stack([x[:, np.clip(frames + offset, 0, len(frames) - 1)] for offset in (-1, 0, 1)])


def _samples(x, step=1):
    """[3, 3, 3, B, T, h, w, C]."""
    taps = tap_matrices(*x.shape[2:4], step)
    return np.einsum(
        "yxhwrs,kbtrsc->kyxbthwc", taps, _neighbours_in_time(x.astype(float)), optimize=True
    )


def conv(x, kernel):
    return np.einsum("kyxbthwc,kyxco->bthwo", _samples(x), kernel.astype(float), optimize=True)


def max_pool(x):
    return _samples(x, step=2).max(axis=(0, 1, 2))[:, ::2]

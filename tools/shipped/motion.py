"""The joint layers, fitted to gaze on ordinary videos."""

import functools
import re
from pathlib import Path
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pandas as pd
import scipy.ndimage
import scipy.stats
from PIL import Image
from tqdm import tqdm

from avsal_jax.inputs import cut_windows
from avsal_jax.media import pictures
from avsal_jax.media.cuts import CutDetector
from avsal_jax.models import cues, dinov2, readout
from avsal_jax.sphere.resampling import interpolation
from tools.shipped import planar

# A video stands for this patch of the map's equator, where a token is as large as in a view.
_TOKENS, _CELLS = (9, 16), (26, 46)
_SAME_SCENE = re.compile(r"Vidyo|Basketball|BQ")
_MEETINGS = ("FourPeople", "Johnny", "KristenAndSara")
_FOLDS, _STEPS, _BATCH = 4, 400, 16


class _Picture(NamedTuple):
    time: float
    cut: bool
    image: Image.Image


class _Frames(NamedTuple):
    """`look` is from the window's middle frame, as the model has it; `own_look` from each frame."""

    look: Any
    own_look: Any
    motion: Any
    gaze: Any


def _read(path: Path) -> list[_Picture]:
    detector, frames = CutDetector(), []
    for time, frame in pictures.decode(pictures.find_pictures(path, None)):
        image = frame.to_image()
        frames.append(_Picture(time, detector.is_cut(time, np.asarray(image)), image))
    return frames


def _frames_of(
    path: Path,
    fixations: pd.DataFrame,
    encoder: dinov2.Weights,
    model: readout.Model,
    weights: np.ndarray,
) -> _Frames:
    margins = [(full - own) // 2 for full, own in zip(model.grid.shape, _CELLS, strict=True)]
    crop = np.s_[:, margins[0] : -margins[0], margins[1] : -margins[1]]
    down, across = (
        interpolation(*sizes).astype(np.float32) for sizes in zip(_TOKENS, _CELLS, strict=True)
    )
    parts = []
    for window in cut_windows(_read(path), model.needs):
        # Mirrored copies fill the sphere, so the model's own motion cues apply unchanged.
        small = np.stack(
            [
                f.image.resize((2 * _CELLS[1], 2 * _CELLS[0]), Image.Resampling.BOX)
                for f in window.frames
            ]
        )
        sphere = np.pad(small, [(0, 0), *((2 * m, 2 * m) for m in margins), (0, 0)], "symmetric")
        motion = np.asarray(_motion_cues(sphere[None], model.context, model.grid))[0][crop]
        own = [frame.image for frame in window.frames[model.context :]]
        looks = down @ (planar.tokens_of(encoder, own, *_TOKENS) @ weights) @ across.T
        for number, time in enumerate(window.times):
            end = fixations.start_ms + fixations.duration_ms
            now = fixations[(fixations.start_ms <= 1000 * time) & (end > 1000 * time)]
            if time >= 0.5 and len(now) >= 5:  # Before that, viewers are still leaving the centre.
                gaze = planar.histogram(now[["x", "y"]].to_numpy(), *_CELLS)
                parts.append(_Frames(looks[model.window // 2], looks[number], motion[number], gaze))
    return _Frames(*map(np.stack, zip(*parts, strict=True)))


_motion_cues = jax.jit(cues.motion_cues, static_argnums=(1, 2))


def _logits(model: readout.Model, params: dict[str, Any], frames: _Frames) -> jax.Array:
    look = jnp.pad(frames.look[..., None], [(0, 0)] * 3 + [(0, model.look_channels - 1)])
    joint = readout.Joint(model.hidden).apply({"params": params["joint"]}, look, frames.motion)
    return params["gain"] * (frames.look + joint) + planar.centre_bias(params["centre"], *_CELLS)


def _train(model: readout.Model, joint: dict[str, Any], videos: list[_Frames]) -> dict[str, Any]:
    """Every video weighs the same, whatever its length."""
    params = {"joint": joint, "gain": jnp.ones(()), "centre": jnp.ones(2)}
    state, rng = _optimiser().init(params), np.random.default_rng(0)
    for _ in range(_STEPS):
        chosen = [videos[number] for number in rng.integers(len(videos), size=_BATCH)]
        rows = [
            [field[row] for field in video]
            for video in chosen
            for row in [rng.integers(len(video.gaze))]
        ]
        params, state = _step(
            model, params, state, _Frames(*map(np.stack, zip(*rows, strict=True)))
        )
    return params


def _optimiser() -> optax.GradientTransformation:
    decayed = {"joint": True, "gain": False, "centre": False}
    return optax.adamw(optax.cosine_decay_schedule(1e-2, _STEPS), weight_decay=3.0, mask=decayed)


@functools.partial(jax.jit, static_argnums=0)
def _step(model: readout.Model, params: Any, state: Any, batch: _Frames) -> tuple[Any, Any]:
    gradient = jax.grad(lambda p: -planar.bits_gained(_logits(model, p, batch), batch.gaze).mean())(
        params
    )
    updates, state = _optimiser().update(gradient, state, params)
    return optax.apply_updates(params, updates), state


def _score(model: readout.Model, params: dict[str, Any], video: _Frames) -> tuple[float, float]:
    """Bits a fixation, and CC against the gaze blurred by one cell."""
    logits = _logits(model, params, video)
    maps, truths = (
        scipy.ndimage.gaussian_filter(x, (0, 1, 1)) for x in (np.exp(logits), video.gaze)
    )
    correlations = [
        np.corrcoef(a.ravel(), b.ravel())[0, 1] for a, b in zip(maps, truths, strict=True)
    ]
    return float(planar.bits_gained(logits, video.gaze).mean()), float(np.mean(correlations))


def _scene(video: str) -> str:
    shared = _SAME_SCENE.match(video)
    return "Vidyo" if video in _MEETINGS else shared[0] if shared else video


def fit(
    folder: Path, encoder: dinov2.Weights, model: readout.Model, params: dict[str, Any]
) -> tuple[dict[str, Any], dict[str, Any]]:
    """The joint layers, and their scores on scenes left out, beside fits with less to go on."""
    fixations, weights = (
        pd.read_csv(folder / "fixations.csv"),
        params["appearance"]["Dense_0"]["kernel"][:, 0],
    )
    videos = {
        path.stem: _frames_of(
            path, fixations[fixations.video == path.stem], encoder, model, weights
        )
        for path in tqdm(sorted(folder.glob("videos/*")), "Reading videos")
    }
    scenes = sorted({_scene(name) for name in videos})
    fold_of = {name: scenes.index(_scene(name)) % _FOLDS for name in videos}
    only_last_step = np.arange(next(iter(videos.values())).motion.shape[-1]) % 4 == 0
    variants = {
        "one_frame_a_window": lambda v: v._replace(motion=0 * v.motion),
        "every_frame_alone": lambda v: v._replace(look=v.own_look, motion=0 * v.motion),
        "motion_without_context": lambda v: v._replace(motion=v.motion * only_last_step),
        "motion_and_context": lambda v: v,
    }
    scores = {}
    for variant, edit in variants.items():
        found = {}
        for fold in range(_FOLDS):
            fitted = _train(
                model, params["joint"], [edit(v) for n, v in videos.items() if fold_of[n] != fold]
            )
            found |= {
                n: _score(model, fitted, edit(v)) for n, v in videos.items() if fold_of[n] == fold
            }
        scores[variant] = np.array([found[name] for name in videos])

    report = {}
    for variant, rows in scores.items():
        gains = scores["motion_and_context"] - rows
        figures = {
            "bits_and_cc": rows.mean(axis=0),
            "whole_model_gains": gains.mean(axis=0),
            "standard_errors": scipy.stats.sem(gains),
        }
        report[variant] = {key: values.round(3).tolist() for key, values in figures.items()}
    return jax.tree.map(
        np.array, _train(model, params["joint"], list(videos.values()))["joint"]
    ), report

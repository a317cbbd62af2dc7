"""A trained model, ready to run on streams of frames and on files."""

import functools
import itertools
import logging
import math
import os
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import flax.errors
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Float32

from avsal_jax import checkpoints
from avsal_jax.background import ahead
from avsal_jax.errors import UserError
from avsal_jax.inference import compile_cache
from avsal_jax.inputs import Frame, Inputs, TimedInputs, TimedMap, stack_inputs, window_inputs
from avsal_jax.media.frames import read_frames
from avsal_jax.media.options import ReadOptions
from avsal_jax.media.source import Source, probe
from avsal_jax.models.base import SaliencyModel, Variables, build_model
from avsal_jax.timeline import cut_windows
from avsal_jax.validation import validated

_ACCELERATOR_BATCH = 8
log = logging.getLogger(__name__)


class Prediction(NamedTuple):
    """Maps with an area-weighted mean of 1, and their times in seconds from the first frame."""

    saliency: Float32[np.ndarray, "N H W"]
    times: Float[np.ndarray, " N"]


@functools.partial(jax.jit, static_argnums=0)
def _forward(
    model: SaliencyModel, variables: Variables, inputs: Inputs, front_share: float
) -> Float[Array, "B maps H W"]:
    def maps(front_prior: Any) -> Array:
        logits = model.apply(variables, inputs._replace(front_prior=front_prior))
        return model.density(logits)  # type: ignore[arg-type]

    if not model.prior:
        return maps(inputs.front_prior)
    # Only the prior depends on the mapped argument, so the network runs once for both.
    both = jnp.broadcast_to(jnp.array([[True], [False]]), (2, len(inputs.front_prior)))
    frontal, even = jax.vmap(maps)(both)
    return front_share * frontal + (1 - front_share) * even


class Predictor:
    def __init__(self, model: SaliencyModel, variables: Variables, front_prior: float = 1) -> None:
        """`front_prior` is the default share of viewers who favour the front."""
        self.model, self.variables = model, jax.device_put(variables)
        self.front_prior = front_prior
        self._batch_size = 1 if jax.default_backend() == "cpu" else _ACCELERATOR_BATCH

    def stream(
        self,
        frames: Iterable[Frame],
        stride: int | None = None,
        front_prior: float | None = None,
        edit: Callable[[Inputs], Inputs] = lambda inputs: inputs,
    ) -> Iterator[TimedMap]:
        """Maps in the order of their times, holding only a few windows in memory.

        Args:
            frames: At the height that the model needs.
            stride: Frames from one window's start to the next. By default windows abut.
            front_prior: The share of viewers, 0 to 1, who favour the front. By default the
                checkpoint's own.
            edit: Changes each window before its features are computed.
        """
        if stride is not None and stride < 1:
            raise UserError(f"The stride is {stride}, but must be at least 1 frame.")
        needs = self.model.needs
        windows = cut_windows(frames, needs, stride)
        raw = ahead(((one.times, edit(window_inputs(one.frames, needs))) for one in windows), 2)
        return self.stream_windows(
            ((times, needs.for_model(one)) for times, one in raw), front_prior
        )

    def stream_windows(
        self, windows: Iterable[TimedInputs], front_prior: float | None = None
    ) -> Iterator[TimedMap]:
        """Like `stream`, from windows that already have their features."""
        share = float(self.front_prior if front_prior is None else front_prior)
        if not 0 <= share <= 1:
            raise UserError(f"The front prior is {share}, but must be a share from 0 to 1.")
        latest = -math.inf
        for group in itertools.batched(windows, self._batch_size):
            inputs = [window for _, window in group]
            # One batch shape means one compilation.
            batch = stack_inputs(inputs + inputs[-1:] * (self._batch_size - len(inputs)))
            for (times, _), maps in zip(group, self._maps(batch, share), strict=False):
                for time, saliency in zip(times, maps, strict=False):
                    if time > latest:  # Overlapping windows answer for some frames twice.
                        latest = time
                        yield time, saliency

    def _maps(self, batch: Inputs, front_share: float) -> Float32[np.ndarray, "B maps H W"]:
        try:
            return np.asarray(_forward(self.model, self.variables, batch, front_share))
        except (flax.errors.ScopeParamShapeError, flax.errors.ScopeParamNotFoundError) as error:
            raise UserError(
                f"The checkpoint's settings do not fit its weights ({str(error)[:200]}). "
                "Restore its checkpoint.json."
            ) from None

    def stream_file(
        self, source: Source, start: float = 0.0, end: float | None = None, **how: Any
    ) -> Iterator[TimedMap]:
        if self.model.needs.senses & {"aem", "spectrogram"} and source.sound_note:
            log.warning("%s", source.sound_note)
        needs, end = self.model.needs, math.inf if end is None else end
        frames = read_frames(source, needs.height, start, end, "spectrogram" in needs.senses)
        return self.stream(frames, **how)

    def predict(
        self,
        path: str | os.PathLike,
        *,
        start: float = 0.0,
        end: float | None = None,
        stride: int | None = None,
        front_prior: float | None = None,
        **options: Any,
    ) -> Prediction:
        """Predicts where people look in a video, a folder of frames or a still.

        Args:
            path: The file or folder.
            start: In seconds.
            end: In seconds.
            stride: Frames from one window's start to the next. By default windows abut.
            front_prior: The share of viewers, 0 to 1, who favour the front. By default the
                checkpoint's own.
            **options: `projection`, `stereo`, `audio` and the rest of `media.options.ReadOptions`.

        Raises:
            UserError: If the file cannot be read for certain. The message says what to do.
        """
        source = probe(Path(path), validated(ReadOptions, options))
        timed = self.stream_file(source, start, end, stride=stride, front_prior=front_prior)
        times, maps = zip(*timed, strict=True)
        return Prediction(np.stack(maps), np.array(times))


def predictor_for(
    checkpoint: checkpoints.Checkpoint, encoder: str | os.PathLike | None = None
) -> Predictor:
    settings = dict(checkpoint.config["model"])
    if encoder:
        if "encoder" not in settings:
            raise UserError(
                f"The model {settings['name']} has no pretrained encoder. Leave that out."
            )
        settings["encoder"] = os.fspath(encoder)
    precision = "float32" if checkpoint.config["train"]["precision"] == "float32" else "auto"
    model = build_model(settings, precision, screens=len(checkpoint.progress.screens))
    checkpoint.check_extractors(model.needs)
    return Predictor(model, checkpoint.variables, checkpoint.front_prior)


def load(
    checkpoint: str | os.PathLike | None = None, *, encoder: str | os.PathLike | None = None
) -> Predictor:
    """Restores a model.

    Args:
        checkpoint: A work folder (for its best checkpoint) or one checkpoint's folder. By default,
            the shipped model.
        encoder: A folder with the pretrained encoder's model.safetensors, instead of a download.
    """
    compile_cache.enable()
    return predictor_for(checkpoints.restore(checkpoint), encoder)

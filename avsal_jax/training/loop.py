"""Training from a config: resume or start, step, validate, save, and evaluate at the end."""

import dataclasses
import logging
import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jax
import numpy as np
from ml_collections import ConfigDict

from avsal_jax import checkpoints, hosts
from avsal_jax.checkpoints import Checkpoint, Progress
from avsal_jax.config import flatten, load_config
from avsal_jax.errors import UserError
from avsal_jax.evaluation import evaluator, soundness
from avsal_jax.inference.predictor import Predictor
from avsal_jax.inputs import Example
from avsal_jax.models.base import build_model
from avsal_jax.training import workdir as guard
from avsal_jax.training.data import TrainingData
from avsal_jax.training.monitor import Monitor, stop_requests
from avsal_jax.training.optimizer import Recipe
from avsal_jax.training.starting import starting_variables
from avsal_jax.training.step import State, make_step, precompile, replicated

# What a stage takes from the run that it leads up to.
_INHERITED = ("seed", "data.manual_dir", "data.data_dir", "data.max_videos", "model.encoder")
log = logging.getLogger(__name__)


def _check_batch(train: ConfigDict) -> None:
    parts = jax.device_count() * train.accumulate
    if train.batch_size % parts:
        raise UserError(
            f"train.batch_size is {train.batch_size}, which does not divide over "
            f"{jax.device_count()} devices × train.accumulate {train.accumulate}. "
            f"The nearest that does is {max(round(train.batch_size / parts), 1) * parts}."
        )


class _Run:
    """A run's moving parts, from its start or from its latest checkpoint."""

    def __init__(self, config: ConfigDict, workdir: Path, start: str | Path = "") -> None:
        """`start` is the checkpoint to start from, in place of `train.init_from`."""
        self.config, self.workdir, train = config, workdir, config.train
        _check_batch(train)
        self.model = build_model(config.model.to_dict(), train.precision, train.remat)
        if saved := checkpoints.latest(workdir):
            guard.check_same_run(workdir, saved.config, config)
            saved.check_extractors(self.model.needs)
        self.data = TrainingData(config.data, self.model.needs)
        self.model = self.model.clone(screens=len(self.data.screens))
        if saved:
            guard.check_same_data(workdir, saved.progress, self.data)
            progress, self.state = saved.progress, State(saved.variables, saved.optimizer or {})
            before = None
        else:
            source = start or train.init_from
            before = checkpoints.restore(source) if source else None
            progress = before.progress.inherited() if before else Progress()
            self.state = State.fresh(starting_variables(self.model, config.seed, before))
        frozen = Recipe.of(train, 1).frozen_groups(self.state.variables["params"])
        self.front_prior = saved.front_prior if saved else self._front_prior(before, frozen)
        self.progress = self.data.recorded_in(progress)

    def _front_prior(self, before: Checkpoint | None, frozen: tuple[str, ...]) -> float:
        """A prior that this run fits stands for all its viewers. Any other keeps its share."""
        train = self.config.train
        if train.front_prior is not None:
            return train.front_prior
        videos = (video for dataset in self.data.datasets for video in dataset.split("train"))
        is_fitted = "position_prior" not in frozen and not all(video.is_flat for video in videos)
        return 1.0 if is_fitted or not before else before.front_prior

    def _plan(self) -> None:
        """Finds the run's length, which with epochs depends on the data."""
        train, done, windows = self.config.train, self.progress.step, self.data.load_windows()
        self.steps = train.steps or math.ceil(train.epochs * windows / train.batch_size)
        if done:
            guard.check_not_shorter(self.workdir, done, self.steps)
            hosts.on_first(lambda: checkpoints.tidy(self.workdir, done))
            log.info("Continuing from step %d of %d.", done, self.steps)
        else:
            self.progress = dataclasses.replace(self.progress, schedule_steps=self.steps)

    def _batches(self) -> Iterator[Example]:
        """This process's share, with the leading axes (devices, parts to accumulate, windows)."""
        train, devices = self.config.train, jax.local_device_count()
        size = train.batch_size // jax.process_count()
        windows = size // (devices * train.accumulate)
        share = slice(size * jax.process_index(), size * (jax.process_index() + 1))
        for batch in self.data.batches(
            train.batch_size, self.config.seed, self.progress.step, share
        ):
            yield jax.tree.map(
                lambda x: x.reshape(devices, train.accumulate, windows, *x.shape[1:]), batch
            )

    def _diverged(self, step: int) -> UserError:
        saved = checkpoints.saved_steps(self.workdir)
        kept = f"The checkpoint of step {saved[0]} is intact" if saved else "Nothing was saved"
        return UserError(
            f"The loss is not finite at step {step}. {kept}. Lower train.learning_rate or set "
            "train.clip_norm, in a new --workdir; train.init_from takes the weights along."
        )

    def _validate(self, state: State) -> float | None:
        """The mean CC of the datasets that have a validation split."""
        predictor = Predictor(self.model, state.variables)
        scores = [
            evaluator.validation_cc(
                predictor,
                dataset.split("validation"),
                checkpoints.screen_number(self.data.screens, dataset.identity),
            )
            for dataset in self.data.datasets
            if "validation" in dataset.splits
        ]
        return float(np.mean(scores)) if scores else None

    def _save(self, step: int, validate: bool, monitor: Monitor) -> None:
        state, progress = jax.device_get(self.state), dataclasses.replace(self.progress, step=step)
        if not all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(state)):
            raise self._diverged(step)
        if validate and (score := self._validate(state)) is not None:
            if not math.isfinite(score):
                raise self._diverged(step)
            monitor.validated(step, score)
            if progress.best_score is None or score > progress.best_score:
                progress = dataclasses.replace(progress, best_step=step, best_score=score)
        checkpoint = Checkpoint(
            self.config.to_dict(),
            state.variables,
            progress,
            state.optimizer,
            self.front_prior,
            {extractor.name: extractor.fingerprint for extractor in self.model.needs.features},
        )
        checkpoints.save(checkpoints.step_path(self.workdir, step), checkpoint)
        hosts.on_first(lambda: checkpoints.tidy(self.workdir, step))
        self.progress = progress

    def _read(self, step: int, report: dict[str, Any], monitor: Monitor) -> int:
        """Logs a step's report. Returns the signal that any process has received, or 0."""
        values = jax.device_get(report)
        if not np.isfinite(values["loss"]):
            raise self._diverged(step)
        stop = int(values.pop("stop"))
        monitor.stepped(step, values)
        return stop

    def train(self) -> None:
        self._plan()
        train, done = self.config.train, self.progress.step
        if done == self.steps:
            return
        hosts.on_first(lambda: checkpoints.check_room(self.workdir, self.state))
        take_step = make_step(self.model, Recipe.of(train, self.progress.schedule_steps))
        self.state = replicated(self.state)
        monitor = Monitor(self.workdir / "tensorboard", done, self.steps, train.log_every)
        unread: dict[int, dict[str, Any]] = {}
        with monitor, stop_requests() as requests:
            for step, batch in zip(range(done + 1, self.steps + 1), self._batches(), strict=False):
                request = np.full(jax.local_device_count(), max(requests, default=0), np.int32)
                if step == done + 1:
                    precompile(take_step, self.state, batch, request)
                self.state, unread[step] = take_step(self.state, batch, request)
                due = step % train.checkpoint_every == 0 or step == self.steps
                # Reading each report one step late keeps the device busy.
                ready = list(unread)[: None if due else -1]
                heard = [self._read(late, unread.pop(late), monitor) for late in ready]
                # Several processes must agree on the step. One alone can stop at once.
                stop = max(heard if jax.process_count() > 1 else requests, default=0)
                if due or stop:
                    # A stop does not validate, so the best score is that of an unbroken run.
                    self._save(step, due, monitor)
                if stop:
                    log.info("Stopped and saved at step %d. The same command continues.", step)
                    raise SystemExit(128 + stop)


def _train_stages(config: ConfigDict, workdir: Path) -> str | Path:
    """Trains the configs of `train.stages`, each from the one before. Returns the last's folder."""
    values = dict(flatten(config))
    stages: list[tuple[str, ConfigDict]] = []
    for name in config.train.stages.split():  # A mistake in the last shows before the first runs.
        shared = _INHERITED if stages else (*_INHERITED, "train.init_from")
        known = dict(flatten(load_config(name))).keys() & values.keys()
        stages.append(
            (name, load_config(name, {key: values[key] for key in shared if key in known}))
        )
    start: str | Path = ""
    for number, (name, stage) in enumerate(stages, start=1):
        log.info("Stage %d: %s", number, name)
        folder = workdir / "stages" / str(number)
        folder.mkdir(parents=True, exist_ok=True)
        _Run(stage, folder, start).train()
        start = folder
    return start


def train_and_evaluate(config: ConfigDict, workdir: Path) -> dict[str, Any] | None:
    """Trains, or continues the run in `workdir`. Returns the best checkpoint's evaluation."""
    _check_batch(config.train)
    build_model(config.model.to_dict(), config.train.precision)  # Its mistakes need no folder.
    with guard.locked(workdir):
        start = "" if checkpoints.saved_steps(workdir) else _train_stages(config, workdir)
        run, asked = _Run(config, workdir, start), config.evaluation
        # An evaluation that cannot be had should fail now, and not after hours.
        tested = run.data.datasets[0]
        if asked.dataset or asked.manual_dir:
            tested = evaluator.evaluation_dataset(config, run.model.needs)
        if asked.split in tested.splits and not asked.checkpoint:
            soundness.check_front_prior(config, run.model.prior)
            soundness.check_held_out(run.progress, tested, asked.split)
            soundness.check_unlisted(run.progress, tested, config, is_own_run=False)
        run.train()
        del run
        if asked.split not in ("all", *tested.splits):
            log.warning("The dataset has no %s split, so nothing is scored.", asked.split)
            return None
        return evaluator.evaluate(config, workdir, dataset=tested)

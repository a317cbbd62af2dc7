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
from avsal_jax.datasets.batches import Augmentation, TrainingWindows
from avsal_jax.datasets.prepare import prepare_dataset
from avsal_jax.datasets.store import BuiltDataset
from avsal_jax.errors import UserError
from avsal_jax.evaluation import soundness, splits
from avsal_jax.inference.predictor import Predictor
from avsal_jax.inputs import Example
from avsal_jax.models.base import SaliencyModel, build_model
from avsal_jax.training import workdir as guard
from avsal_jax.training.monitor import Monitor, stop_requests
from avsal_jax.training.step import Recipe, State, make_step, precompile, replicated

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

    def __init__(
        self,
        config: ConfigDict,
        workdir: Path,
        model: SaliencyModel,
        dataset: BuiltDataset,
        saved: Checkpoint | None,
    ) -> None:
        self.config, self.workdir, self.model, self.dataset = config, workdir, model, dataset
        train, data = config.train, config.data
        augmentation = Augmentation(data.yaw, data.mirror)
        self.windows = TrainingWindows(
            dataset.split("train"), model.needs, data.window_stride, augmentation
        )
        self.steps = train.steps or math.ceil(train.epochs * len(self.windows) / train.batch_size)
        if saved:
            guard.check_continues(workdir, saved.progress, dataset, self.steps)
            progress, self.state = saved.progress, State(saved.variables, saved.optimizer or {})
            hosts.on_first(lambda: checkpoints.tidy(workdir, progress.step))
            log.info("Continuing from step %d of %d.", progress.step, self.steps)
        else:
            before = (
                checkpoints.restore(train.init_from).progress if train.init_from else Progress()
            )
            progress = Progress(
                schedule_steps=self.steps,
                trained_on=before.trained_on,
                validated_on=before.validated_on,
                unlisted=before.unlisted,
            )
            self.state = State.fresh(guard.starting_variables(model, config.seed, train.init_from))
        self.progress = guard.with_videos_of(dataset, progress)
        self.pretrained = model.pretrained()

    def _batches(self) -> Iterator[Example]:
        """This process's share, with the leading axes (devices, parts to accumulate, windows)."""
        train, devices = self.config.train, jax.local_device_count()
        size = train.batch_size // jax.process_count()
        share = slice(size * jax.process_index(), size * (jax.process_index() + 1))
        for batch in self.windows.batches(
            train.batch_size, self.config.seed, self.progress.step, share
        ):
            yield jax.tree.map(
                lambda x: x.reshape(devices, train.accumulate, -1, *x.shape[1:]), batch
            )

    def _diverged(self, step: int) -> UserError:
        saved = checkpoints.saved_steps(self.workdir)
        kept = f"The checkpoint of step {saved[0]} is intact" if saved else "Nothing was saved"
        return UserError(
            f"The loss is not finite at step {step}. {kept}. Lower train.learning_rate or set "
            "train.clip_norm, in a new --workdir; train.init_from takes the weights along."
        )

    def _save(self, step: int, validate: bool, monitor: Monitor) -> None:
        state, progress = jax.device_get(self.state), dataclasses.replace(self.progress, step=step)
        if not all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(state)):
            raise self._diverged(step)
        if validate and "validation" in self.dataset.splits:
            predictor = Predictor(self.model, state.variables | self.pretrained)
            score = splits.validation_cc(predictor, self.dataset.split("validation"))
            if not math.isfinite(score):
                raise self._diverged(step)
            monitor.validated(step, score)
            if progress.best_score is None or score > progress.best_score:
                progress = dataclasses.replace(progress, best_step=step, best_score=score)
        checkpoint = Checkpoint(self.config.to_dict(), state.variables, progress, state.optimizer)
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
        train, done = self.config.train, self.progress.step
        if done == self.steps:
            return
        hosts.on_first(lambda: checkpoints.check_room(self.workdir, self.state))
        take_step = make_step(self.model, Recipe.of(train, self.progress.schedule_steps))
        self.state, pretrained = replicated((self.state, self.pretrained))
        monitor = Monitor(self.workdir / "tensorboard", done, self.steps, train.log_every)
        unread: dict[int, dict[str, Any]] = {}
        with monitor, stop_requests() as requests:
            for step, batch in zip(range(done + 1, self.steps + 1), self._batches(), strict=False):
                request = np.full(jax.local_device_count(), max(requests, default=0), np.int32)
                if step == done + 1:
                    precompile(take_step, self.state, pretrained, batch, request)
                self.state, unread[step] = take_step(self.state, pretrained, batch, request)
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


def train_and_evaluate(config: ConfigDict, workdir: Path) -> dict[str, Any] | None:
    """Trains, or continues the run in `workdir`. Returns the best checkpoint's evaluation."""
    _check_batch(config.train)
    model = build_model(config.model.to_dict(), config.train.precision, config.train.remat)
    with guard.locked(workdir):
        if saved := checkpoints.latest(workdir):
            guard.check_same_run(workdir, saved.config, config)
        dataset = prepare_dataset(config.data.to_dict(), model.needs.height)
        # An evaluation that cannot be had should fail now, and not after hours.
        asked = config.evaluation
        is_other = asked.dataset or asked.manual_dir
        tested = splits.evaluation_dataset(config, model.needs.height) if is_other else dataset
        run = _Run(config, workdir, model, dataset, saved)
        del saved
        if asked.split in tested.splits and not asked.checkpoint:
            soundness.check_front_prior(config, model.prior)
            soundness.check_held_out(run.progress, tested, asked.split)
            soundness.check_unlisted(run.progress, tested, config, is_own_run=False)
        run.train()
        del run
        if asked.split not in ("all", *tested.splits):
            log.warning("The dataset has no %s split, so nothing is scored.", asked.split)
            return None
        return splits.evaluate(config, workdir, dataset=tested)

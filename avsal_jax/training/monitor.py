"""What a person sees of a run, and what a person or a scheduler can tell it."""

import contextlib
import logging
import os
import signal
import threading
from collections.abc import Iterator, Mapping
from pathlib import Path

import tensorboardX
from tqdm import tqdm
from tqdm.contrib.logging import logging_redirect_tqdm

from avsal_jax import hosts

log = logging.getLogger(__name__)


class Monitor(contextlib.ExitStack):
    """The progress bar and the TensorBoard log. Only the first process writes them."""

    def __init__(self, folder: Path, done: int, steps: int, log_every: int) -> None:
        super().__init__()
        self._log_every, self._ends, writes = log_every, (done + 1, steps), hosts.is_first()
        board = tensorboardX.SummaryWriter(
            os.fspath(folder), purge_step=done + 1, write_to_disk=writes
        )
        bar = tqdm(
            None, "Training", steps, initial=done, unit="step", disable=not writes, mininterval=1
        )
        self._board, self._bar = self.enter_context(board), self.enter_context(bar)
        self.enter_context(logging_redirect_tqdm([logging.getLogger("avsal_jax")]))

    def stepped(self, step: int, values: Mapping[str, float]) -> None:
        if step % self._log_every == 0 or step in self._ends:
            for name, value in values.items():
                self._board.add_scalar(f"train/{name}", value, step)
        self._bar.set_postfix(loss=f"{values['loss']:.4f}", refresh=False)
        self._bar.update()

    def validated(self, step: int, cc: float) -> None:
        self._board.add_scalar("validation/cc", cc, step)
        self._board.flush()
        log.info("Step %d: validation CC %.3f", step, cc)


@contextlib.contextmanager
def stop_requests() -> Iterator[list[int]]:
    """Notes SIGTERM and Ctrl-C instead of dying of them. A second Ctrl-C is obeyed at once."""
    received: list[int] = []
    if threading.current_thread() is not threading.main_thread():
        yield received
        return

    def note(number: int, _: object) -> None:
        if number == signal.SIGINT and number in received:
            raise KeyboardInterrupt
        received.append(number)

    before = {number: signal.signal(number, note) for number in (signal.SIGTERM, signal.SIGINT)}
    try:
        yield received
    finally:
        for number, handler in before.items():
            signal.signal(number, handler or signal.SIG_DFL)

"""Several processes that run one job through jax.distributed."""

import json
import os
import socket
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
from jax._src import distributed
from jax.experimental import multihost_utils

from avsal_jax import devices
from avsal_jax.errors import UserError, explain

_WAIT_MS = 300_000


def connect(coordinator: str | None, processes: int | None, process: int | None) -> None:
    """Joins the job that the flags describe, or that Slurm started with several tasks."""
    given = [value is not None for value in (coordinator, processes, process)]
    if any(given) and not all(given):
        raise UserError("Give --coordinator, --num_processes and --process_id together.")
    if not coordinator and int(os.environ.get("SLURM_STEP_NUM_TASKS", 1)) == 1:
        return
    # This service would swallow SIGTERM. The training loop saves on it by itself.
    jax.config.update("jax_enable_preemption_service", False)
    if coordinator:
        # A job on one machine should not listen to the network.
        local = coordinator.startswith(("127.", "localhost:"))
        jax.distributed.initialize(
            coordinator,
            processes,
            process,
            cluster_detection_method="deactivate",
            coordinator_bind_address=coordinator if local else None,
        )
    else:
        jax.distributed.initialize()
    if "JAX_LOCAL_DEVICE_IDS" not in os.environ:
        _claim_gpus()


def _claim_gpus() -> None:
    """Shares the GPUs out evenly among the processes that see them, before JAX starts on any.

    Left to itself, JAX takes under Slurm the one GPU with the task's number, and otherwise all.
    """
    # JAX's collectives would start the GPUs, so the lists travel through its coordinator.
    job: Any = distributed.global_state
    own = [f"{socket.gethostname()} {gpu}" for gpu in devices.visible_gpus()]
    job.client.key_value_set(f"avsal/gpus/{job.process_id}", json.dumps(own))
    seen = [
        json.loads(job.client.blocking_key_value_get(f"avsal/gpus/{number}", _WAIT_MS))
        for number in range(job.num_processes)
    ]
    if own:
        shares = devices.shared_out(seen)
        jax.config.update("jax_cuda_visible_devices", ",".join(map(str, shares[job.process_id])))


def is_first() -> bool:
    return jax.process_index() == 0


def _gather(value: Any) -> list[Any]:
    """Every process's value, which must be JSON."""
    data = np.frombuffer(json.dumps(value).encode(), np.uint8)
    longest = multihost_utils.process_allgather(np.array(len(data))).max()
    padded = np.pad(data, (0, longest - len(data)), constant_values=ord(" "))
    return [json.loads(row.tobytes()) for row in multihost_utils.process_allgather(padded)]


def on_each(work: Callable[[], Any]) -> list[Any]:
    """Every process's result. One's mistake is raised on all, so that none waits for ever."""
    if jax.process_count() == 1:
        return [work()]
    try:
        outcome = {"result": work()}
    except (UserError, OSError) as error:
        outcome = {"error": explain(error)}
    outcomes = _gather(outcome)
    for other in outcomes:
        if "error" in other:
            raise UserError(other["error"])
    return [other["result"] for other in outcomes]


def on_first(work: Callable[[], Any]) -> Any:
    """Runs `work` on the first process while the others wait for its result."""
    return on_each(lambda: work() if is_first() else None)[0]


def shared_map[T](work: Callable[[T], Any], items: Sequence[T]) -> list[Any]:
    """`work` on every item exactly once, spread over the processes."""
    count = jax.process_count()
    parts = on_each(lambda: [work(item) for item in items[jax.process_index() :: count]])
    return [parts[number % count][number // count] for number in range(len(items))]

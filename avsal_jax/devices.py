"""What the machine's accelerators can do, and which of them a process takes."""

import collections
import ctypes
import uuid
from collections.abc import Sequence

import jax
import jax.numpy as jnp

from avsal_jax.errors import UserError

_AMPERE = 8.0  # The first compute capability with bfloat16. A T4 has 7.5, a V100 7.0.


def _cuda_capability() -> float | None:
    """None unless the first device is one of NVIDIA's."""
    device = jax.local_devices()[0]
    is_cuda = device.platform == "gpu" and "cuda" in device.client.platform_version.lower()
    return float(device.compute_capability) if is_cuda else None


def precision_for(asked: str) -> str:
    """`auto` is bfloat16 on accelerators that have it, and else float32."""
    capability = _cuda_capability()
    too_old = capability is not None and capability < _AMPERE
    if asked == "auto":
        return "float32" if too_old or jax.default_backend() == "cpu" else "bfloat16"
    if asked == "bfloat16" and too_old:
        raise UserError(
            f"This GPU has compute capability {capability}, and bfloat16 needs {_AMPERE}. "
            "Set train.precision to auto."
        )
    return asked


def has_fused_attention(dtype: jnp.dtype, depth: int) -> bool:
    """Whether cuDNN's attention takes heads of this type and size here."""
    fits = dtype == jnp.bfloat16 and depth <= 128 and depth % 8 == 0
    return fits and (_cuda_capability() or 0) >= _AMPERE


def visible_gpus() -> list[str]:
    """The UUIDs of the GPUs that this process may use, in CUDA's order, without starting them.

    Numbers would not do: where Slurm confines each task to its own GPU, each calls that one 0.
    """
    try:
        driver = ctypes.CDLL("libcuda.so.1")
    except OSError:
        return []
    count = ctypes.c_int()
    if driver.cuInit(0) or driver.cuDeviceGetCount(ctypes.byref(count)):
        return []
    found = []
    for number in range(count.value):
        device, name = ctypes.c_int(), ctypes.create_string_buffer(16)
        driver.cuDeviceGet(ctypes.byref(device), number)
        driver.cuDeviceGetUuid_v2(name, device)
        found.append(str(uuid.UUID(bytes=name.raw)))
    return found


def shared_out(seen: Sequence[Sequence[str]]) -> list[list[int]]:
    """From the GPUs that each process sees, those that it takes, by their place in its own list."""
    rivals = collections.defaultdict(list)
    for process, gpus in enumerate(seen):
        rivals[frozenset(gpus)].append(process)
    shares = []
    for process, gpus in enumerate(seen):
        group = rivals[frozenset(gpus)]
        count, left_over = divmod(len(gpus), len(group))
        if left_over:
            raise UserError(
                f"{len(group)} processes on one machine cannot share its {len(gpus)} GPUs evenly. "
                "Start one process for each machine or each GPU, or set JAX_LOCAL_DEVICE_IDS."
            )
        first = group.index(process) * count
        shares.append(sorted(map(gpus.index, sorted(gpus)[first : first + count])))
    if len(counts := sorted({len(share) for share in shares})) > 1:
        raise UserError(
            f"The processes have {counts[0]} to {counts[-1]} GPUs, but share a batch evenly. "
            "Give each the same number."
        )
    return shares

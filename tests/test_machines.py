"""Machines that the tests do not run on, played by stand-ins for what their drivers report."""

import errno
import fcntl
import os
import signal
import socket
import subprocess
import sys
import types

import jax
import jax.numpy as jnp
import pytest

from avsal_jax import devices, locks
from avsal_jax.errors import UserError
from avsal_jax.models.base import build_model
from avsal_jax.transformer.attention import attention
from tests.test_package import STORED


@pytest.fixture
def gpu(monkeypatch):
    def pretend(capability):
        client = types.SimpleNamespace(platform_version="PJRT C API\ncuda 12090")
        device = types.SimpleNamespace(platform="gpu", client=client, compute_capability=capability)
        monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
        monkeypatch.setattr(jax, "local_devices", lambda: [device])

    return pretend


@pytest.mark.parametrize(
    ("capability", "dtype"),
    [("7.0", "float32"), ("7.5", "float32"), ("8.0", "bfloat16"), ("12.0", "bfloat16")],
)
def test_auto_precision_goes_by_the_compute_capability(gpu, capability, dtype):
    gpu(capability)
    assert build_model({"name": "vivit"}).dtype == dtype
    if dtype == "float32":
        with pytest.raises(UserError, match="bfloat16 needs 8.0"):
            build_model({"name": "vivit"}, "bfloat16")


@pytest.mark.parametrize(
    ("dtype", "depth", "expected"),
    [
        ("bfloat16", 64, "cudnn"),
        ("float32", 64, "xla"),
        ("bfloat16", 12, "xla"),
        ("bfloat16", 192, "xla"),
    ],
)
def test_cudnns_attention_is_used_where_it_applies(gpu, monkeypatch, dtype, depth, expected):
    qkv = jnp.zeros((1, 5, 3, 2, depth), dtype)
    gpu("8.6")
    monkeypatch.setattr(jax.nn, "dot_product_attention", lambda *_, implementation: implementation)
    assert attention(qkv) == expected


@pytest.mark.parametrize(
    ("seen", "taken"),
    [
        (["abcd", "efgh"], [[0, 1, 2, 3]] * 2),
        (["abcd"] * 4, [[0], [1], [2], [3]]),
        (["abcd", "efgh"] * 2, [[0, 1], [0, 1], [2, 3], [2, 3]]),
        (["a", "b", "c"], [[0]] * 3),
        (["ab", "ba"], [[0], [0]]),
    ],
    ids=["a task a node", "a task a GPU", "two tasks a node", "gpus-per-task=1", "another order"],
)
def test_every_gpu_goes_to_exactly_one_process(seen, taken):
    assert devices.shared_out(seen) == taken


@pytest.mark.parametrize("seen", [["abc", "abc"], ["a", "a"], ["ab", "c"]])
def test_gpus_that_cannot_be_shared_evenly(seen):
    with pytest.raises(UserError, match="evenly"):
        devices.shared_out(seen)


JOINING = """
import sys, time, jax
from avsal_jax import devices, errors, hosts
devices.visible_gpus = lambda: list(sys.argv[1])
with errors.command_line():
    hosts.connect(None, None, None)
    print(jax.config.values["jax_cuda_visible_devices"], flush=True)
    time.sleep(60)
"""


@pytest.mark.parametrize(
    ("seen", "taken"), [(["abcd"] * 2, ["0,1", "2,3"]), (["a", "b"], ["0", "0"])]
)
def test_slurm_tasks_share_the_gpus_they_see_and_obey_sigterm(seen, taken):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    job = {
        "SLURM_JOB_ID": "1",
        "SLURM_STEP_NODELIST": "127.0.0.1",
        "SLURM_NTASKS": "2",
        "SLURM_STEP_NUM_TASKS": "2",
        "JAX_COORDINATOR_PORT": str(port),
        "JAX_COORDINATOR_BIND_ADDRESS": f"127.0.0.1:{port}",
    }
    tasks = [
        subprocess.Popen(
            [sys.executable, "-c", JOINING, gpus],
            env=os.environ | job | {"SLURM_PROCID": str(rank), "SLURM_LOCALID": str(rank)},
            stdout=subprocess.PIPE,
            text=True,
        )
        for rank, gpus in enumerate(seen)
    ]
    try:
        assert [task.stdout.readline().strip() for task in tasks] == taken
        for task in tasks:
            task.terminate()
        assert [task.wait(30) for task in tasks] == [128 + signal.SIGTERM] * 2
    finally:
        for task in tasks:
            task.kill()


HOLDING = """
import errno, fcntl, pathlib, socket, sys, time
def no_flock(*_): raise OSError(errno.ENOSYS, "Function not implemented")
fcntl.flock, socket.gethostname = no_flock, lambda: "another-node"
from avsal_jax import locks
locks.LEASE_SECONDS = 1.5
with locks.held(pathlib.Path(sys.argv[1])):
    print(flush=True)
    time.sleep(60)
"""


def test_without_flock_a_live_run_keeps_its_folder_and_a_killed_one_does_not(tmp_path, monkeypatch):
    def no_flock(*_):
        raise OSError(errno.ENOSYS, "Function not implemented")

    monkeypatch.setattr(fcntl, "flock", no_flock)
    monkeypatch.setattr(locks, "LEASE_SECONDS", 1.5)
    path = tmp_path / "run.lock"
    with subprocess.Popen([sys.executable, "-c", HOLDING, path], stdout=subprocess.PIPE) as holder:
        try:
            holder.stdout.readline()
            with pytest.raises(locks.Busy), locks.held(path, wait=False):
                pass
        finally:
            holder.kill()
    with locks.held(path, wait=False):
        assert path.with_suffix(".lease").exists()


def test_librosa_is_imported_only_for_a_spectrogram():
    program = """
import pathlib, sys
from avsal_jax.media.frames import read_frames
from avsal_jax.media.source import probe
for spectrogram in (False, True):
    list(read_frames(probe(pathlib.Path(sys.argv[1])), 8, spectrogram=spectrogram))
    print("librosa" in sys.modules)
"""
    printed = subprocess.check_output(
        [sys.executable, "-c", program, STORED / "clip-1.mp4"], text=True
    )
    assert printed.split() == ["False", "True"]


def test_predicting_needs_nothing_that_windows_lacks(tmp_path):
    program = """
import sys
sys.modules.update(dict.fromkeys(["array_record", "grain", "tensorflow_datasets"]))
from avsal_jax.cli import main
main(["predict", sys.argv[1], "--checkpoint", sys.argv[2], "-o", "a.npz", "-o", "a.mp4"])
main(["inspect", "a.mp4"])
"""
    command = [sys.executable, "-c", program, STORED / "clip-1.mp4", STORED / "checkpoint-1"]
    assert "tagged" in subprocess.check_output(command, cwd=tmp_path, text=True)

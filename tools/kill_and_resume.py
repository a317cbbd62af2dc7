"""Kills a training run at random moments, and checks that it ends where an unbroken run does.

python -m tools.kill_and_resume --kills 20
"""

import argparse
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from avsal_jax import checkpoints

# The demo with every part, small, and saving so often that many kills hit a save.
_STEPS, _EVERY = 300, 3
_SETTINGS = {
    "model.height": 16,
    "model.channels": "4,8",
    "model.audio_width": 2,
    "data.max_videos": 4,
    "train.steps": _STEPS,
    "train.checkpoint_every": _EVERY,
    "evaluation.without": False,
}


def _start(workdir: Path) -> subprocess.Popen:
    flags = [f"--config.{key}={value}" for key, value in _SETTINGS.items()]
    command = [
        sys.executable,
        "-m",
        "avsal_jax.main",
        "--config=demo",
        f"--workdir={workdir}",
        *flags,
    ]
    with workdir.with_suffix(".log").open("a") as log:
        return subprocess.Popen(command, stdout=log, stderr=log)


def _kill_once(workdir: Path, moment: str, rng: random.Random) -> None:
    """`moment` is "starting", "training" or "saving"; within it, the time is random."""
    process, before = _start(workdir), checkpoints.saved_steps(workdir)[:1]
    while (
        moment != "starting"
        and checkpoints.saved_steps(workdir)[:1] == before
        and process.poll() is None
    ):
        time.sleep(0.01)
    while (
        moment == "saving"
        and not list(workdir.glob("checkpoints/.partial-*"))
        and process.poll() is None
    ):
        time.sleep(0.001)
    time.sleep(rng.uniform(0, {"starting": 5, "training": 0.8, "saving": 0.1}[moment]))
    if process.poll() is not None:
        sys.exit(f"The run ended by itself:\n{workdir.with_suffix('.log').read_text()[-2000:]}")
    process.kill()
    process.wait()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=20)
    parser.add_argument("--seed", type=int, default=0)
    flags = parser.parse_args()
    rng = random.Random(flags.seed)
    with tempfile.TemporaryDirectory() as folder:
        unbroken, broken = Path(folder, "unbroken"), Path(folder, "broken")
        for kill in range(1, flags.kills + 1):
            _kill_once(broken, rng.choices(["starting", "training", "saving"], [1, 2, 2])[0], rng)
            torn = (
                ", in the middle of a save" if list(broken.glob("checkpoints/.partial-*")) else ""
            )
            print(f"Kill {kill}: checkpoints {checkpoints.saved_steps(broken)}{torn}", flush=True)
        if _start(broken).wait() or _start(unbroken).wait():
            sys.exit(broken.with_suffix(".log").read_text()[-2000:])
        expected, found = checkpoints.latest(unbroken), checkpoints.latest(broken)
        assert expected and found
        np.testing.assert_equal(vars(found), vars(expected))
        print(f"Bit-identical after {flags.kills} kills: {found.progress}")


if __name__ == "__main__":
    main()

"""Train, evaluate or describe a model: python -m avsal_jax.main --config=NAME --workdir=DIR."""

import argparse
import json
import logging
import sys
from collections.abc import Sequence
from pathlib import Path

from avsal_jax import config as configs
from avsal_jax import errors


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        "python -m avsal_jax.main",
        description=__doc__,
        epilog="--config.KEY=VALUE overrides any key, as in --config.train.steps=100.",
        allow_abbrev=False,
    )
    add = parser.add_argument
    add("--config", help="NAME_OR_FILE[:variant,...]; by default, that of the run in --workdir")
    add("--workdir", type=Path, help="where checkpoints, logs and scores go")
    add("--mode", choices=("train", "evaluate", "describe"), default="train")
    add("--coordinator", metavar="HOST:PORT", help="of process 0, when several run without Slurm")
    add("--num_processes", type=int)
    add("--process_id", type=int)
    return parser


def main(arguments: Sequence[str] | None = None) -> None:
    parser = _parser()
    overrides, others = configs.split_overrides(sys.argv[1:] if arguments is None else arguments)
    flags = parser.parse_args(others)
    if not (flags.workdir or (flags.config and flags.mode == "describe")):
        parser.error("--config is needed" if flags.mode == "describe" else "--workdir is needed")
    with errors.command_line():
        config = flags.config and configs.load_config(flags.config, overrides)
        # Imported late, so that --help and mistakes in a config answer at once.
        from avsal_jax import checkpoints, hosts
        from avsal_jax.inference import compile_cache
        from avsal_jax.models import base, cost

        hosts.connect(flags.coordinator, flags.num_processes, flags.process_id)
        compile_cache.enable()
        if not config:
            stored = checkpoints.newest_config(flags.workdir)
            config = configs.stored_config(
                stored or checkpoints.restore(flags.workdir).config, overrides
            )
        if flags.mode == "describe":
            model = base.build_model(config.model.to_dict())
            print(json.dumps(cost.describe(model) | {"config": config.to_dict()}, indent=1))
            return
        if sys.platform == "win32":
            raise errors.UserError("Datasets need array-record, which Windows lacks. Use WSL.")
        from avsal_jax.evaluation import evaluator, report
        from avsal_jax.training import loop

        if not hosts.is_first():
            logging.getLogger("avsal_jax").setLevel(logging.ERROR)
        if flags.mode == "train":
            summary = loop.train_and_evaluate(config, flags.workdir)
        else:
            chosen = configs.chosen_keys(flags.config, overrides)
            summary = evaluator.evaluate(config, flags.workdir, chosen)
        if summary and hosts.is_first():
            print(report.as_text(summary))


if __name__ == "__main__":
    main()

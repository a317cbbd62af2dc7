"""The `avsal` command: flags in, calls out."""

import argparse
import sys
from collections.abc import Sequence

from avsal_jax import errors
from avsal_jax.cli.flags import parser


def main(arguments: Sequence[str] | None = None) -> None:
    words = list(sys.argv[1:] if arguments is None else arguments)
    with errors.command_line():
        overrides: dict[str, str] = {}
        if words[:1] == ["score"]:
            from avsal_jax import config

            overrides, words = config.split_overrides(words)
        flags = parser().parse_args(words, argparse.Namespace(overrides=overrides))
        flags.run(flags)

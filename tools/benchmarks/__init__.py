"""The parts of tools/benchmark.py."""

import importlib.util
import sys
from unittest import mock

# The models use jaxtyping in annotations alone, so a bare accelerator machine can do without it.
if not importlib.util.find_spec("jaxtyping"):
    sys.modules["jaxtyping"] = mock.MagicMock()

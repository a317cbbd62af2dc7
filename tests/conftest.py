import os
from pathlib import Path

import hypothesis
import pytest

hypothesis.settings.register_profile(
    "quick", max_examples=25, derandomize=True, deadline=None, database=None
)
hypothesis.settings.load_profile("quick")


@pytest.fixture(scope="session")
def real_data():
    """The folder of other people's files, which is never committed."""
    folder = os.environ.get("AVSAL_TEST_DATA")
    if not folder or not Path(folder).is_dir():
        pytest.skip("AVSAL_TEST_DATA names no folder")
    return Path(folder).resolve()

import os
import signal
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")

# A shell's background jobs ignore Ctrl-C, and so would the commands that the tests interrupt.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(scope="session")
def data():
    """The directory of public catalogues and reference results, which is not in the repository."""
    if not os.environ.get("POPSTUDY_DATA"):
        pytest.skip("set POPSTUDY_DATA to the directory of public catalogues")
    return Path(os.environ["POPSTUDY_DATA"])

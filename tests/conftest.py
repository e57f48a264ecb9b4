import os
from pathlib import Path

import pytest
import torch
from hypothesis import settings

os.environ.setdefault("MPLBACKEND", "Agg")
torch.set_num_threads(1)  # The suite runs one worker a core.
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=50, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def data():
    """The folder of real data; a test that asks for it is skipped without one."""
    folder = os.environ.get("KRL_DATA")
    if not folder or not Path(folder).is_dir():
        pytest.skip("KRL_DATA does not name a folder of real data")
    return Path(folder).resolve()

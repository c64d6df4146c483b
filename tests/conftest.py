import os
from pathlib import Path

import pytest
from hypothesis import settings

import parlai_nrq.host

parlai_nrq.host.install()

pytest_plugins = ["nrq_fixtures"]

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=50)
settings.load_profile("seeded")


def pytest_runtest_setup(item):
    if item.get_closest_marker("cuda"):
        import torch

        if not torch.cuda.is_available():
            pytest.skip("needs a CUDA GPU")


@pytest.fixture(scope="session", autouse=True)
def datapath(tmp_path_factory):
    """Keeps the tests, and the commands that they start, out of the user's data folder."""
    folder = tmp_path_factory.mktemp("datapath")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PARLAI_DATAPATH", str(folder))
        yield folder


@pytest.fixture(autouse=True)
def _restore_datapath(datapath, monkeypatch):
    # ParlAI copies a --datapath into the environment, where the next test would find it.
    monkeypatch.setenv("PARLAI_DATAPATH", str(datapath))


@pytest.fixture(scope="session")
def shared_data():
    """The folder of public corpora that NRQ_TEST_DATA names."""
    folder = os.environ.get("NRQ_TEST_DATA")
    if not folder:
        pytest.skip("needs the public corpora: set NRQ_TEST_DATA to their folder")
    return Path(folder)

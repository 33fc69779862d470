import sys
from pathlib import Path

import pytest
from serving_session import SERVING_PYTHONS, open_session


def runtime(python):
    """The tests of one runtime stay with one worker, so that it loads the export once."""
    name = python.parents[1].name
    return pytest.param(python, id=name, marks=[pytest.mark.serving, pytest.mark.xdist_group(name)])


@pytest.fixture(scope="session", params=[*map(runtime, [*SERVING_PYTHONS, Path(sys.executable)])])
def session(export_folder, request):
    """The toy model's export under the runtime of each server, and under the TensorFlow that wrote it."""
    with open_session(export_folder / "1", request.param) as session:
        yield session


@pytest.fixture
def server_protos(session):
    """The command that runs `server_protos.py` with the `tensorflow-serving-api` of the session's runtime."""
    if session.python not in SERVING_PYTHONS:
        pytest.skip("tensorflow-serving-api is only in the environments of the servers' runtimes")
    return [session.python, Path(__file__).with_name("server_protos.py")]

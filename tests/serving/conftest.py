import pytest
from serving_session import OTHER_PYTHON, PYTHONS, open_session


def runtime(python):
    """The tests of one runtime stay with one worker, so that it loads the export once."""
    name = python.parents[1].name
    return pytest.param(python, id=name, marks=pytest.mark.xdist_group(name))


@pytest.fixture(scope="session", params=[*map(runtime, PYTHONS)])
def session(export_folder, request):
    with open_session(export_folder / "1", request.param) as session:
        yield session


@pytest.fixture
def session_with_protos(session):
    if not OTHER_PYTHON:
        pytest.skip("tensorflow-serving-api needs an environment of its own: run `make test-serving`")
    return session

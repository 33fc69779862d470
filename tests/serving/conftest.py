import pytest
from serving_session import OTHER_PYTHON, PYTHONS, open_session


@pytest.fixture(scope="session", params=PYTHONS, ids=lambda python: python.parents[1].name)
def session(export_folder, request):
    with open_session(export_folder / "1", request.param) as session:
        yield session


@pytest.fixture
def session_with_protos(session):
    if not OTHER_PYTHON:
        pytest.skip("tensorflow-serving-api needs an environment of its own: run `make test-serving`")
    return session

import pytest
from serving_session import OTHER_PYTHON, open_session


@pytest.fixture(scope="session")
def session(export_folder):
    with open_session(export_folder / "1") as session:
        yield session


@pytest.fixture
def session_with_protos(request):
    if not OTHER_PYTHON:
        pytest.skip("tensorflow-serving-api needs an environment of its own: run `make test-serving`")
    return request.getfixturevalue("session")

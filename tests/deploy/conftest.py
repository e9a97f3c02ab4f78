import pytest

from tests.deploy.control_plane import control_plane, restricted_namespace


@pytest.fixture(scope="module")
def kubernetes(tmp_path_factory):
    with control_plane(tmp_path_factory.mktemp("kubernetes")) as environment:
        yield environment


@pytest.fixture
def namespace(kubernetes):
    return restricted_namespace(kubernetes)

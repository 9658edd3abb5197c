"""Builds the image once, and gives each test a network of its own."""

import shutil
from contextlib import closing

import pytest

pytest.register_assert_rewrite("deployment.containers")

from .containers import Network
from .image import build_image


def pytest_collection_modifyitems(items):
    for item in items:
        if item.path.parent.name == "deployment":
            # Without the fixtures, one of which is a release build.
            item.add_marker(pytest.mark.timeout(300, func_only=True))


@pytest.fixture(scope="session")
def image(tmp_path_factory):
    directory = tmp_path_factory.mktemp("image")
    yield build_image(directory)
    shutil.rmtree(directory)


@pytest.fixture
def network(image, tmp_path):
    with closing(Network(image, tmp_path)) as network:
        yield network
    shutil.rmtree(tmp_path)

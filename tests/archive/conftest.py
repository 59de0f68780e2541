import pytest

from tests.archive.nodes import Crawling


@pytest.fixture
def crawling(tmp_path):
    return Crawling(tmp_path / "site")

import pytest

from jobs.tagger import Project


@pytest.fixture(scope="session")
def tagger(tmp_path_factory):
    return Project(tmp_path_factory.mktemp("tagger"))


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

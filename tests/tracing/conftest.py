import pytest


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    """Each test has an empty kernel cache."""
    monkeypatch.setenv("ANSOR_EXPLORER_CACHE", str(folder := tmp_path / "cache"))
    return folder

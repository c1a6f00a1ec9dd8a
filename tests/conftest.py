import resource
from contextlib import contextmanager
from pathlib import Path

import pytest

from ansor_explorer.ir.instructions import TABLE


@pytest.fixture(scope="session")
def shared():
    """The folder of public logs and reference output, which lies beside some checkouts."""
    folder = Path(__file__).resolve().parents[2] / "shared"
    if not (folder / "logs").is_dir():
        pytest.skip("the folder of public logs is not beside this checkout")
    return folder


@pytest.fixture(scope="session", autouse=True)
def _own_machine_lock(tmp_path_factory):
    """Searches share the machine's lock. Each pytest worker is given a lock of its own."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("ANSOR_EXPLORER_LOCK", str(tmp_path_factory.mktemp("lock") / "machine"))
        patch.setenv("ANSOR_EXPLORER_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(autouse=True)
def _own_instructions():
    before = dict(TABLE)
    yield
    TABLE.clear()
    TABLE.update(before)


@pytest.fixture
def small_disk():
    """Inside `with small_disk(n)`, the system cuts short any write past a file's nth byte."""

    @contextmanager
    def limited(size):
        before = resource.getrlimit(resource.RLIMIT_FSIZE)
        resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
        try:
            yield
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, before)

    return limited


@pytest.fixture
def torch():
    """PyTorch, with no gradients. A test that takes it is marked `torch`."""
    module = pytest.importorskip("torch")
    module.manual_seed(0)
    with module.no_grad():
        yield module


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if "torch" in item.fixturenames:
            item.add_marker("torch")

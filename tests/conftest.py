from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def shared():
    """The folder of public logs and reference output, which lies beside some checkouts."""
    folder = Path(__file__).resolve().parents[2] / "shared"
    if not (folder / "logs").is_dir():
        pytest.skip("the folder of public logs is not beside this checkout")
    return folder

import pytest
from lab_driver import launch_chromium, running_lab
from playwright.sync_api import Error, expect, sync_playwright

expect.set_options(timeout=60_000)


@pytest.fixture(scope="package")
def chromium():
    with sync_playwright() as playwright:
        try:
            browser = launch_chromium(playwright)
        except Error as error:
            if "Executable doesn't exist" not in str(error):
                raise
            pytest.skip("there is no Chromium: install it, or run `playwright install chromium`")
        yield browser


@pytest.fixture(scope="package")
def lab(tmp_path_factory, chromium):
    with running_lab(tmp_path_factory.mktemp("lab")) as server:
        yield server


@pytest.fixture
def page(chromium):
    """A page on which any uncaught error of ours fails the test."""
    page = chromium.new_page(viewport={"width": 1600, "height": 1100})
    page.set_default_timeout(60_000)
    errors = []
    page.on("pageerror", lambda error: errors.append(error.stack or ""))
    yield page
    page.close()
    assert [stack for stack in errors if "ansor-explorer" in stack or "blob:" in stack] == []

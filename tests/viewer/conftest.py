import pytest
from browser_support import launch_chromium


@pytest.fixture(scope="module")
def browser():
    with launch_chromium() as chromium:
        yield chromium

import importlib
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest
from cellxgene_gateway import gateway

from cellplasticity_plugin.portal import viewer_pool
from cellplasticity_plugin.portal.app import create_portal_app
from cellplasticity_plugin.portal.settings import PortalSettings
from cellplasticity_plugin.portal.tokens import TokenFile, User


@pytest.fixture
def data_directory(tmp_path):
    """A data directory with one empty dataset file, which is enough for the fake viewer."""
    (tmp_path / "data").mkdir()
    (tmp_path / "data" / "cells.h5ad").touch()
    return tmp_path / "data"


@pytest.fixture
def open_portal(data_directory, monkeypatch):
    """Return a factory of clients for an in-process portal that launches fake viewers."""
    fake_viewer = Path(__file__).with_name("fake_viewer.py")
    monkeypatch.setattr(viewer_pool, "LAUNCH_COMMAND", (sys.executable, "-I", "-S", str(fake_viewer)))
    with ExitStack() as stack:

        def create_client(**settings):
            importlib.reload(gateway)
            portal_settings = PortalSettings(**{"data_directory": data_directory} | settings)
            return stack.enter_context(create_portal_app(portal_settings)).test_client()

        yield create_client


@pytest.fixture
def tokens(tmp_path):
    """A token file, and the request headers of each of its users."""
    file = TokenFile(tmp_path / "tokens.json")
    users = (User("curator-a"), User("curator-b"), User("facility", admin=True))
    return file.path, {user.name: {"Authorization": f"Bearer {file.issue_token(user)}"} for user in users}

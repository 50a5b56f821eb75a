"""Conversion of command-line options and gateway environment variables to PortalSettings."""

import pytest
from click.testing import CliRunner

from cellplasticity_plugin.cli import main
from cellplasticity_plugin.portal import app
from cellplasticity_plugin.portal.tokens import TokenFile, User


def run_cli(*arguments, **environment):
    return CliRunner().invoke(main, list(map(str, arguments)), env=environment, catch_exceptions=False)


@pytest.fixture
def served_settings(monkeypatch):
    """Replace `serve_portal`, and collect the settings passed to it."""
    settings = []
    monkeypatch.setattr(app, "serve_portal", lambda portal_settings, announce: settings.append(portal_settings))
    return settings


def test_public_host_requires_authentication(served_settings, data_directory):
    result = run_cli("gateway", data_directory, "--host", "0.0.0.0")
    assert (result.exit_code, "--tokens" in result.output, served_settings) == (2, True, [])


def test_gateway_listens_on_loopback_by_default(served_settings, data_directory):
    run_cli("gateway", data_directory)
    assert (served_settings[0].host, served_settings[0].port) == ("127.0.0.1", 5005)


def test_options_override_gateway_environment_variables(served_settings, data_directory):
    variables = {"CELLXGENE_DATA": str(data_directory), "CELLXGENE_BUCKET": "lab", "EXTERNAL_HOST": "lab.example.org"}
    variables |= {"GATEWAY_PORT": "6000", "GATEWAY_TTL": "90", "GATEWAY_ENABLE_ANNOTATIONS": "false"}
    run_cli("gateway", "--port", 7000, "--url-prefix", "cells/", **variables)
    (settings,) = served_settings
    assert settings.data_directory == data_directory
    assert (settings.bucket, settings.allowed_hosts) == ("s3://lab", ("lab.example.org",))
    assert (settings.port, settings.expire_seconds, settings.annotations) == (7000, 90, False)
    assert settings.url_prefix == "/cells"


def test_new_token_replaces_previous_token(tmp_path):
    path = tmp_path / "tokens.json"
    first, second = (run_cli("tokens", path, "facility", "--admin").output.strip() for _ in range(2))
    assert [TokenFile(path).find_user(token) for token in (first, second)] == [None, User("facility", admin=True)]
    assert run_cli("tokens", path).output == "facility (administrator)\n"


def test_revoking_missing_token_fails(tmp_path):
    run_cli("tokens", path := tmp_path / "tokens.json", "facility")
    assert [run_cli("tokens", path, "facility", "--revoke").exit_code for _ in range(2)] == [0, 2]


def test_unwritable_token_file_is_reported(tmp_path):
    (path := tmp_path / "tokens.json").touch()
    assert "Could not write" in run_cli("tokens", path / "below a file.json", "facility").output


def test_update_changes_groups_of_existing_token(tmp_path):
    path = tmp_path / "tokens.json"
    token = run_cli("tokens", path, "curator-a", "--group", "lab-a").output.strip()
    run_cli("tokens", path, "curator-a", "--update", "--group", "lab-b, clinic")
    assert TokenFile(path).find_user(token) == User("curator-a", groups=("clinic", "lab-b"))
    assert run_cli("tokens", path).output == "curator-a: clinic, lab-b\n"
    assert run_cli("tokens", path, "curator-b", "--update").exit_code == 2

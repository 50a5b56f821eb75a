"""The audit log, the health routes, and the documented systemd unit with its graceful stop."""

import io
import json
import re
import shlex
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pandas as pd
import psutil
import pytest
import requests
from browser_support import CLI_PATH, TIMEOUT_SECONDS, find_free_port, has_exited, run_server, wait_until

API = "api/plasticity/v1"
PORTAL_SCRIPT = """
import sys
from cellplasticity_plugin.cli import main
from cellplasticity_plugin.portal import viewer_pool
viewer_pool.LAUNCH_COMMAND = (sys.executable, "-I", "-S", sys.argv.pop(1))
main()
"""


@pytest.fixture
def audit_path(tmp_path):
    return tmp_path / "logs" / "audit.jsonl"


@pytest.fixture
def rules_path(tmp_path):
    (path := tmp_path / "access.yaml").write_text("/: everyone")
    return path


@pytest.fixture
def portal(open_portal, tokens, audit_path, rules_path):
    return open_portal(tokens=tokens[0], audit_log=audit_path, access=rules_path)


def read_records(path, *fields):
    return [tuple(json.loads(line)[field] for field in fields) for line in path.read_text().splitlines()]


def test_changes_and_downloads_are_logged(portal, tokens, audit_path):
    first, second = tokens[1]["curator-a"], tokens[1]["curator-b"]
    for _ in range(2):
        portal.get(f"/view/cells.h5ad/{API}/jobs", headers=first)
        portal.put("/view/cells.h5ad/api/v0.2/data/var", headers=first)
        portal.post(f"/view/cells.h5ad/{API}/phc", headers=first)
    portal.post(f"/view/cells.h5ad/{API}/layers/ko/delete?cp_dataset=1", headers=first)
    for headers in (first, second):
        portal.put("/view/cells_annotations/labels.csv/api/v0.2/annotations/obs", headers=headers)
    portal.get(f"/view/cells.h5ad/{API}/table.csv", headers=second).close()
    assert read_records(audit_path, "user", "action", "dataset", "annotations", "route", "target") == [
        ("curator-a", "open", "cells.h5ad", "", f"GET {API}/jobs", ""),
        ("curator-a", "change", "cells.h5ad", "", f"POST {API}/layers/ko/delete", ""),
        ("curator-a", "change", "cells.h5ad", "labels", "PUT api/v0.2/annotations/obs", ""),
        ("curator-b", "refused", "cells.h5ad", "labels", "PUT api/v0.2/annotations/obs", ""),
        ("curator-b", "download", "cells.h5ad", "", f"GET {API}/table.csv", "table.csv"),
    ]
    assert audit_path.stat().st_mode & 0o077 == 0


def test_log_has_no_secrets_and_names_stay_text(portal, tokens, audit_path, data_directory):
    (data_directory / "=<b>x.h5ad").touch()
    token, admin = tokens[1]["curator-a"]["Authorization"].split()[1], tokens[1]["facility"]
    portal.post("/sign-in", data={"token": token})
    portal.post(f"/view/=<b>x.h5ad/{API}/a%0D%1B{{}}?token={token}", json={"key": token})
    assert read_records(audit_path, "dataset", "route") == [("=<b>x.h5ad", f"POST {API}/a\r\x1b{{}}")]
    assert token not in audit_path.read_text()
    page = portal.get("/audit?q=CURATOR-A+change", headers=admin).text
    assert "=&lt;b&gt;x.h5ad" in page and "<b>" not in page
    assert "No record matches" in portal.get("/audit?q=curator-b", headers=admin).text
    assert pd.read_csv(io.StringIO(portal.get("/audit.csv", headers=admin).text))["dataset"][0] == "'=<b>x.h5ad"
    assert [portal.get(path).status_code for path in ("/audit", "/audit.csv", "/health/details")] == [403] * 3


def test_unwritable_log_falls_back_and_recovers(portal, tokens, audit_path, caplog):
    audit_path.unlink()
    audit_path.mkdir()
    assert portal.post(f"/view/cells.h5ad/{API}/perturb", headers=tokens[1]["curator-a"]).status_code == 200
    assert "perturb" in caplog.text and portal.get("/health").json == {"status": "warning"}
    audit_path.rmdir()
    portal.post(f"/view/cells.h5ad/{API}/de", headers=tokens[1]["curator-a"])
    assert (read_records(audit_path, "route"), portal.get("/health").json) == ([(f"POST {API}/de",)], {"status": "ok"})


@pytest.mark.parametrize("fault", ["rules", "tokens", "data"])
def test_health_reports_fault_without_sign_in(portal, tokens, rules_path, data_directory, fault):
    assert portal.get("/health").json == {"status": "ok"}
    path = {"rules": rules_path, "tokens": tokens[0], "data": data_directory}[fault]
    path.rename(path.with_name("moved"))
    response = portal.get("/health")
    assert (response.status_code, response.json) == (503, {"status": "error"})
    if fault != "tokens":
        assert path.name in portal.get("/health/details", headers=tokens[1]["facility"]).json["problems"][0]


@pytest.fixture
def unit_text():
    """The manual's unit, with this environment's command."""
    documented = re.search(r"```ini\n(.*?)```", (Path(__file__).parents[2] / "docs/portal.md").read_text(), re.DOTALL)
    return documented[1].replace("/opt/cellplasticity/bin/cellplasticity", str(CLI_PATH))


@pytest.mark.skipif(not shutil.which("systemd-analyze"), reason="systemd is not installed")
def test_documented_unit_is_valid(unit_text, tmp_path):
    (path := tmp_path / "cellplasticity.service").write_text(unit_text)
    result = subprocess.run(["systemd-analyze", "verify", "--man=no", path], capture_output=True, text=True)
    assert (result.returncode, [line for line in result.stderr.splitlines() if path.name in line]) == (0, [])


def test_documented_service_waits_for_jobs_on_sigterm(unit_text, tmp_path, data_directory, tokens, rules_path):
    unit_text = unit_text.replace("\\\n", " ").replace("/data/cells", str(data_directory))
    unit_text = re.sub(r"/etc/cellplasticity|/var/log/cellplasticity", str(tmp_path), unit_text)
    unit_text = unit_text.replace("/var/", f"{tmp_path}/")
    _, *arguments = shlex.split(re.search(r"^ExecStart=(.*)", unit_text, re.MULTILINE)[1])
    environment = dict(re.findall(r"^Environment=(\w+)=(.*)", unit_text, re.MULTILINE))
    port, fake_viewer = find_free_port(), Path(__file__).with_name("fake_viewer.py")
    command = [sys.executable, "-c", PORTAL_SCRIPT, fake_viewer, *arguments, "--port", port]
    # cellxgene is installed in the test's data directory or environment, not in the service's.
    del environment["XDG_DATA_HOME"]
    with run_server(command, "The portal is at", environment) as server:
        portal = replace(server, url=f"http://127.0.0.1:{port}/", headers=tokens[1]["curator-a"])
        viewer = portal.with_path("view/cells_annotations/labels.csv/")
        (busy_path := data_directory / "cells.busy").touch()
        viewer_process = psutil.Process(viewer.call_api("jobs")["pid"])
        assert portal.send_request("health").json() == {"status": "ok"}

        server.process.terminate()
        wait_until(lambda: portal.send_request("health").json() == {"status": "stopping"}, "the portal to drain")
        assert viewer.send_request(f"{API}/perturb", {}).status_code == 503
        assert requests.put(f"{viewer.url}api/v0.2/annotations/obs", headers=portal.headers).status_code == 200
        busy_path.unlink()
        assert (server.process.wait(TIMEOUT_SECONDS), has_exited(viewer_process)) == (0, True)
    assert read_records(tmp_path / "audit.jsonl", "action", "status")[-1] == ("change", 200)

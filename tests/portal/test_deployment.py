"""The documented nginx configuration, in front of the real portal and a real viewer of a read-only directory."""

import base64
import os
import re
import shutil
from dataclasses import replace
from pathlib import Path
from urllib.parse import quote

import psutil
import pytest
import requests
from browser_support import (
    API_PATH,
    find_free_port,
    has_exited,
    launch_chromium,
    open_viewer,
    run_portal,
    run_server,
    wait_until,
)
from served_data import copy_annotated_dataset

NGINX = shutil.which("nginx", path=f"{os.defpath}:/usr/sbin")
SECRET = "a-secret-of-sufficient-length"
DATASET_NAME = "it's <b>50% [a] & $(b)?"
VIEW_PATH = f"view/{quote(DATASET_NAME)}.h5ad/"
NGINX_CONFIG_TEMPLATE = """
daemon off; master_process off; pid nginx.pid; error_log stderr notice; events {{}}
http {{
    access_log off;
    client_body_temp_path body; proxy_temp_path proxy; fastcgi_temp_path a; uwsgi_temp_path b; scgi_temp_path c;
    server {{ listen 127.0.0.1:{port}; {location} }}
}}
"""

pytestmark = pytest.mark.skipif(NGINX is None, reason="nginx is not installed")


def build_auth_headers(user):
    return {"Authorization": "Basic " + base64.b64encode(f"{user}:password".encode()).decode()}


@pytest.fixture(scope="module")
def deployment(tmp_path_factory):
    home, data = tmp_path_factory.mktemp("nginx"), tmp_path_factory.mktemp("data")
    copy_annotated_dataset(data)
    for suffix in (".h5ad", ".cellplasticity"):
        (data / f"cells{suffix}").rename(data / f"{DATASET_NAME}{suffix}")
    for directory in (data / f"{DATASET_NAME}.cellplasticity", data):
        directory.chmod(0o555)
    (home / "secret").write_text(f"{SECRET}\n")
    (home / "users").write_text("".join(f"{user}:{{PLAIN}}password\n" for user in ("user-a", "user-b", "facility")))
    options = ["--url-prefix", "/cells", "--trusted-proxy", "127.0.0.1", "--proxy-secret-file", home / "secret"]
    with run_portal(data, *options, "--admin", "facility", "--max-layers", 2) as portal:
        documented = (Path(__file__).parents[2] / "docs/portal.md").read_text()
        location = re.search(r"```nginx\n(.*?)```", documented, re.DOTALL)[1]
        location = location.replace("/etc/nginx/cells.htpasswd", str(home / "users")).replace("THE-SECRET", SECRET)
        port = find_free_port()
        location = location.replace("http://127.0.0.1:5005", portal.url.rstrip("/"))
        (home / "nginx.conf").write_text(NGINX_CONFIG_TEMPLATE.format(port=port, location=location))
        with run_server([NGINX, "-p", home, "-c", "nginx.conf", "-e", "stderr"], "getrlimit") as nginx:
            site = replace(nginx, url=f"http://127.0.0.1:{port}/cells/", headers=build_auth_headers("user-a"))
            yield portal, site, data


@pytest.mark.browser
def test_browser_navigation_works_behind_nginx(deployment):
    site = deployment[1]
    row = wait_until(lambda: (row := site.send_request("datasets.json").json()[0])["status"] != "reading" and row)
    assert (row["name"], row["status"], row["n_cells"]) == (f"{DATASET_NAME}.h5ad", "annotated", 450)
    assert row["url"] == f"/cells/{VIEW_PATH}"
    with launch_chromium() as browser:
        credentials = {"username": "user-a", "password": "password"}
        page = open_viewer(browser, site.url + VIEW_PATH.rstrip("/"), http_credentials=credentials)
        page.wait_for_selector(".cp-pairs")
        page.wait_for_function("document.querySelector('img[alt*=Logo]').naturalWidth > 0")
        page.get_by_role("link", name="All datasets").click()
        page.wait_for_url(site.url)
        assert page.locator("#datasets img, #datasets .name b").count() == 0
        for query, n_shown in (("nk/t 50%", 1), ("neuron", 0)):
            page.fill("#search", query)
            assert page.locator("#datasets tbody tr:visible").count() == n_shown
        page.press("#search", "Enter")
        page.wait_for_url("**q=neuron")
        page.fill("#search", "nk/t")
        page.wait_for_selector("#datasets tr[data-text]:visible")
        page.set_viewport_size({"width": 375, "height": 700})
        assert page.locator("main").evaluate("main => main.scrollWidth") <= 375
        page.get_by_role("link", name="Viewers").click()
        page.wait_for_selector("#viewers .name")
        assert page.locator("main").evaluate("main => main.scrollWidth") <= 375
        assert (page.errors, page.external_requests) == ([], [])


def test_local_user_cannot_bypass_nginx(deployment):
    portal, site, _ = deployment
    site.with_path(VIEW_PATH).call_api("status")
    forged_headers = {
        "X-Forwarded-User": "facility",
        "X-Cellplasticity-User": "facility",
        "X-Cellplasticity-Admin": "1",
    }
    assert requests.get(site.url, headers=forged_headers).status_code == 401
    assert portal.with_path("cells/", forged_headers).send_request("").status_code == 403
    status = site.with_path(VIEW_PATH, forged_headers | build_auth_headers("user-b")).call_api("status")
    assert status["user"] == {"name": "user-b", "admin": False, "groups": []}
    (viewer,) = psutil.Process(portal.process.pid).children()
    (address,) = [
        connection.laddr for connection in viewer.net_connections() if connection.status == psutil.CONN_LISTEN
    ]
    assert address.ip == "127.0.0.1"
    for path in ("", "api/v0.2/schema", f"{API_PATH}status"):
        assert requests.get(f"http://127.0.0.1:{address.port}/{path}", headers=forged_headers).status_code == 403


def test_layer_state_survives_viewer_restart(deployment):
    portal, site, data = deployment
    before = sorted(data.rglob("*"))
    owner_client, other_client, admin = (
        site.with_path(VIEW_PATH, build_auth_headers(user)) for user in ("user-a", "user-b", "facility")
    )
    job = owner_client.call_api("perturb", {"genes": ["Gene0"], "name": "ko", "random_sets": 0})
    assert owner_client.wait_for_job(job)["state"] == "done"
    response = other_client.send_request(f"{API_PATH}perturb", {"genes": ["Gene1"]})
    assert (response.status_code, "limit is 2" in response.json()["error"]) == (409, True)

    other_client.call_api("layers/ko/hide", {})
    psutil.Process(portal.process.pid).children()[0].kill()
    assert ("cp_ko_pred" in owner_client.list_obs_columns(), "cp_ko_pred" in other_client.list_obs_columns()) == (
        True,
        False,
    )
    assert owner_client.call_api("layers/ko")["owner"] == "user-a"
    assert other_client.send_request(f"{API_PATH}layers/ko/delete", {}).status_code == 403
    admin.call_api("layers/ko/delete", {})
    assert sorted(data.rglob("*")) == before


def test_viewer_exits_when_portal_is_killed(tmp_path):
    copy_annotated_dataset(tmp_path)
    with run_portal(tmp_path) as portal:
        portal.with_path("view/cells.h5ad/").call_api("status")
        (viewer,) = psutil.Process(portal.process.pid).children()
        portal.process.kill()
        wait_until(lambda: has_exited(viewer), "the viewer to exit")

"""Portal authentication and authorization."""

from ipaddress import ip_network

import pytest
from cellxgene_gateway import gateway

from cellplasticity.errors import InputError
from cellplasticity_plugin.portal.settings import PortalSettings
from cellplasticity_plugin.portal.tokens import TokenFile

SECRET = "a-secret-of-sufficient-length"
LOOPBACK = (ip_network("127.0.0.1"),)
SAVE_ROUTE = "api/v0.2/annotations/obs"


@pytest.mark.parametrize(
    ("settings", "expected_error"),
    [
        ({"host": "0.0.0.0"}, "would open every dataset"),
        ({"host": ""}, "would open every dataset"),
        ({"trusted_proxies": (ip_network("0.0.0.0/0"),)}, "trusts everyone"),
        ({"trusted_proxies": LOOPBACK}, "Every user of this machine"),
        ({"trusted_proxies": LOOPBACK, "proxy_secret": "short"}, "needs 20"),
    ],
)
def test_unsafe_settings_are_rejected(data_directory, settings, expected_error):
    with pytest.raises(InputError, match=expected_error):
        PortalSettings(data_directory=data_directory, **settings)


@pytest.mark.parametrize("headers", [{}, {"Authorization": "Bearer wrong"}, {"X-Cellplasticity-User": "curator-a"}])
def test_unauthenticated_request_has_no_effect(open_portal, tokens, data_directory, headers):
    client = open_portal(tokens=tokens[0])
    paths = ["/", "/filecrawl.html", "/datasets.json", "/cache_status.json", "/metadata/ip_address", "/absent"]
    for path in [*paths, "/view/cells.h5ad/", "/view/cells_annotations/x.csv/", "/terminate/cells.h5ad"]:
        response = client.get(path, headers=headers)
        assert response.status_code == 401
        assert "cells.h5ad" not in response.text
    assert gateway.cache.entry_list == []
    assert [path.name for path in data_directory.iterdir()] == ["cells.h5ad"]


def test_token_file_does_not_expose_tokens(tokens):
    path, users = tokens
    token = users["curator-a"]["Authorization"].split()[1]
    assert token not in path.read_text()
    assert path.stat().st_mode & 0o777 == 0o600


def test_sign_in_rejects_unknown_token(open_portal, tokens):
    path, _ = tokens
    client = open_portal(tokens=path)
    assert 'value="/view/cells.h5ad/"' in client.get("/view/cells.h5ad/", headers={"Accept": "text/html"}).text
    assert client.post("/sign-in", data={"token": "wrong"}).status_code == 401


def test_sign_in_redirects_only_within_portal(open_portal, tokens):
    path, users = tokens
    client, token = open_portal(tokens=path), users["curator-a"]["Authorization"].split()[1]
    assert client.post("/sign-in", data={"token": token, "next": "//elsewhere.invalid/"}).location == "/"
    response = client.post("/sign-in", data={"token": token, "next": "/view/cells.h5ad/"})
    assert response.location == "/view/cells.h5ad/"


def test_session_cookie_lasts_until_sign_out(open_portal, tokens):
    path, users = tokens
    client = open_portal(tokens=path)
    response = client.post("/sign-in", data={"token": users["curator-a"]["Authorization"].split()[1]})
    assert "HttpOnly" in response.headers["Set-Cookie"]
    assert "curator-a" in client.get("/").text
    client.post("/sign-out")
    assert client.get("/").status_code == 401


def test_revocation_takes_effect_immediately(open_portal, tokens):
    path, users = tokens
    client = open_portal(tokens=path)
    TokenFile(path).revoke_token("curator-a")
    assert client.get("/", headers=users["curator-a"]).status_code == 401
    assert client.get("/", headers=users["curator-b"]).status_code == 200


def test_viewer_receives_identity_without_client_credentials(open_portal, tokens):
    path, users = tokens
    client = open_portal(tokens=path)
    client.set_cookie("other", "cookie")
    forged_headers = {"X-Cellplasticity-User": "facility", "X-Cellplasticity-Admin": "1"}
    echo = client.get("/view/cells.h5ad/api", headers=users["curator-a"] | forged_headers).json
    headers = echo["headers"]
    assert (headers["X-Cellplasticity-User"], headers["X-Cellplasticity-Admin"]) == ("curator-a", "0")
    assert not {"Authorization", "Cookie"} & headers.keys()
    admin_echo = client.get("/view/cells.h5ad/api", headers=users["facility"]).json
    assert admin_echo["headers"]["X-Cellplasticity-Admin"] == "1"


def test_viewer_receives_limits(open_portal):
    environment = open_portal(max_jobs=3, max_layers=7, max_workers=5).get("/view/cells.h5ad/api").json["environment"]
    assert environment["CELLPLASTICITY_PORTAL_MAX_WORKERS"] == "5"
    assert (environment["CELLPLASTICITY_MAX_JOBS"], environment["CELLPLASTICITY_MAX_LAYERS"]) == ("3", "7")


def test_viewer_secret_is_not_on_command_line(open_portal):
    # Other users of the machine can read a command line, but not an environment.
    echo = open_portal().get("/view/cells.h5ad/api").json
    secret = echo["environment"]["CELLPLASTICITY_SECRET"]
    assert echo["headers"]["X-Cellplasticity-Secret"] == secret
    assert secret not in " ".join(echo["arguments"])


def test_only_trusted_proxy_can_identify_user(open_portal):
    client = open_portal(trusted_proxies=LOOPBACK, proxy_secret=SECRET, admins=("facility",))
    proxy_headers = {"X-Forwarded-User": "facility", "X-Proxy-Secret": SECRET}
    assert "facility (administrator)" in client.get("/", headers=proxy_headers).text
    assert client.get("/", headers=proxy_headers | {"X-Proxy-Secret": "guess"}).status_code == 403
    assert client.get("/", headers={"X-Proxy-Secret": SECRET}).status_code == 401
    forwarded_headers = proxy_headers | {"X-Forwarded-For": "127.0.0.1"}
    assert client.get("/", headers=forwarded_headers, environ_base={"REMOTE_ADDR": "192.0.2.1"}).status_code == 403


def test_unlisted_host_is_rejected(open_portal):
    client = open_portal(allowed_hosts=("cells.example.org",))
    assert client.get("/", base_url="http://rebound.invalid").status_code == 403
    assert client.get("/", base_url="https://cells.example.org").status_code == 200


def test_cross_site_request_starts_no_viewer(open_portal):
    client = open_portal(allowed_hosts=("cells.example.org",))
    assert client.post("/view/cells.h5ad/api", headers={"Origin": "http://localhost:9"}).status_code == 403
    image = {"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": "image"}
    assert client.get("/view/cells.h5ad/", headers=image).status_code == 403
    assert gateway.cache.entry_list == []
    assert client.post("/view/cells.h5ad/api", json=[1], headers={"Origin": "http://localhost"}).json["body"] == "[1]"


def test_only_owner_can_write_annotation_file(open_portal, tokens):
    path, users = tokens
    client = open_portal(tokens=path)

    def put_annotations(file, user, route=SAVE_ROUTE):
        return client.put(f"/view/cells_annotations/{file}.csv/{route}", headers=users[user])

    assert client.get("/view/cells_annotations", headers=users["curator-a"]).location.endswith("/curator-a.csv/")
    assert put_annotations("curator-a", "curator-a").status_code == 200
    for user, route in (("curator-b", SAVE_ROUTE), ("curator-b", "api/v0.2/genesets"), ("facility", SAVE_ROUTE)):
        assert "belong to curator-a" in put_annotations("curator-a", user, route).json["error"]
    assert put_annotations("curator-a", "curator-b", "api/v0.2/data/var").status_code == 200
    # A file with any other name belongs to the first user who saves it.
    assert [put_annotations("curator-b", user).status_code for user in ("curator-a", "curator-b")] == [200, 403]
    assert client.get("/view/cells_annotations/", headers=users["curator-b"]).location.endswith("/curator-b-2.csv/")


def test_only_sole_user_or_admin_can_stop_viewer(open_portal, tokens, data_directory):
    path, users = tokens
    client = open_portal(tokens=path)
    descriptor = "cells_annotations/curator-a.csv"
    client.put(f"/view/{descriptor}/{SAVE_ROUTE}", headers=users["curator-a"])
    assert client.post(f"/terminate/{descriptor}", headers=users["curator-b"]).status_code == 403
    (data_directory / "cells.busy").touch()
    assert client.post(f"/terminate/{descriptor}", headers=users["curator-a"]).status_code == 409
    (data_directory / "cells.busy").unlink()
    assert client.post(f"/terminate/{descriptor}", headers=users["curator-a"]).status_code == 303
    client.get(f"/view/{descriptor}/api", headers=users["curator-a"])
    client.get("/view/cells.h5ad/api", headers=users["curator-b"])
    assert client.post(f"/terminate/{descriptor}", headers=users["curator-a"]).status_code == 403
    assert client.post("/terminate/cells.h5ad", headers=users["facility"]).status_code == 303
    assert gateway.cache.entry_list == []


def test_read_only_portal_writes_nothing(open_portal, data_directory):
    client = open_portal(read_only=True)
    assert "Curate" not in client.get("/").text
    assert client.get("/view/cells.h5ad/api").json["environment"]["CELLPLASTICITY_READ_ONLY"] == "True"
    assert "read-only" in client.put(f"/view/cells.h5ad/{SAVE_ROUTE}").json["error"]
    for path in ("cells_annotations/", "cells_annotations/new.csv/"):
        assert client.get(f"/view/{path}").status_code == 404
    assert [path.name for path in data_directory.iterdir()] == ["cells.h5ad"]

"""Owner-only authentication of a viewer, and of a portal without user accounts."""

import http.client
import os
import re
import socket
import subprocess
import sys
from urllib.parse import urlsplit

import pytest
from browser_support import run_portal, run_viewer
from helpers import simulate_dataset
from viewer_client import ViewerClient, add_probabilities, write_dataset

from cellplasticity.errors import InputError
from cellplasticity_plugin.portal.settings import PortalSettings
from cellplasticity_server import peers

requires_root = pytest.mark.skipif(
    sys.platform != "linux" or os.geteuid() != 0, reason="only root can act as another account"
)


def create_socket_as_nobody():
    os.seteuid(65534)
    try:
        return socket.socket()
    finally:
        os.seteuid(0)


def request_as_nobody(url, **headers):
    parts = urlsplit(url)
    connection = http.client.HTTPConnection(parts.netloc)
    with create_socket_as_nobody() as connection.sock:
        connection.sock.connect((parts.hostname, parts.port))
        connection.request("GET", f"{parts.path}?{parts.query}", headers=headers)
        return connection.getresponse()


@requires_root
@pytest.mark.parametrize("route", ["api/v0.2/schema", "datasets.json"])
def test_other_account_requires_printed_token(tmp_path, route):
    path = write_dataset(add_probabilities(simulate_dataset(6)), tmp_path)
    with run_portal(tmp_path) if route == "datasets.json" else run_viewer(path, "--probabilities", "given") as server:
        link, token = re.search(r"(http\S+\?token=(\S+))", server.output).groups()
        assert server.send_request(route).ok
        for invalid_headers in ({}, {"Authorization": "Bearer wrong"}, {"X-Forwarded-For": "127.0.0.1"}):
            assert request_as_nobody(server.url + route, **invalid_headers).status == 401
        assert request_as_nobody(server.url + route, Authorization=f"Bearer {token}").status == 200
        sign_in_response = request_as_nobody(link)
        assert (sign_in_response.status, sign_in_response.headers["Location"]) == (303, "./")
        cookie = sign_in_response.headers["Set-Cookie"].partition(";")[0]
        assert request_as_nobody(server.url + route, Cookie=cookie).status == 200


@pytest.mark.skipif(sys.platform != "linux" or not socket.has_dualstack_ipv6(), reason="needs Linux and IPv6")
@pytest.mark.parametrize("host", ["127.0.0.1", "::ffff:127.0.0.1"])
def test_owner_is_identified_over_ipv4_or_mapped_ipv6(host):
    with (
        socket.create_server(("127.0.0.1", 0)) as listener,
        socket.create_connection((host, listener.getsockname()[1])),
        listener.accept()[0] as connection,
    ):
        assert peers.is_same_user(connection)


@requires_root
def test_closed_connection_is_not_attributed_to_root():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        with create_socket_as_nobody() as client:
            client.connect(listener.getsockname())
        with listener.accept()[0] as connection:
            assert not peers.is_same_user(connection)


def test_only_parent_process_is_trusted_without_peer_uids():
    script = (
        "import socket; from cellplasticity_server import peers; peers._find_peer_uid = lambda connection: None\n"
        "listener = socket.create_server(('127.0.0.1', 0)); print(listener.getsockname()[1], flush=True)\n"
        "parent = listener.accept()[0]; other = socket.create_connection(listener.getsockname())\n"
        "print(peers.can_identify_peers(), peers.is_same_user(parent), peers.is_same_user(listener.accept()[0]))"
    )
    with (
        subprocess.Popen([sys.executable, "-c", script], stdout=subprocess.PIPE, text=True) as child,
        socket.create_connection(("127.0.0.1", int(child.stdout.readline()))),
    ):
        assert child.stdout.read().split() == ["False", "True", "False"]


def test_viewer_on_public_host_requires_plain_http_option(tmp_path):
    with pytest.raises(InputError, match="--plain-http"):
        ViewerClient(write_dataset(simulate_dataset(6), tmp_path), "--host", "0.0.0.0")


def test_portal_on_public_host_requires_plain_http_option(tmp_path):
    with pytest.raises(InputError, match="--plain-http"):
        PortalSettings(data_directory=tmp_path, host="0.0.0.0", tokens=tmp_path / "tokens.json")
    assert PortalSettings(
        data_directory=tmp_path, host="0.0.0.0", tokens=tmp_path / "tokens.json", plain_http=True
    ).identifies_users

"""The viewer lifecycle: startup, failure, restart, expiry and eviction."""

import os
import signal
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest
from browser_support import has_exited, wait_until
from cellxgene_gateway import gateway

from cellplasticity.curation.annotation_directory import AnnotationDirectory
from cellplasticity_plugin.portal import proxy

HTML_HEADERS = {"Accept": "text/html"}
ANNOTATIONS_HEADER = "X-Cellplasticity-Annotations"


def expire_all_viewers():
    for viewer in gateway.cache.entry_list:
        viewer.timestamp -= 10**6


def list_running_viewers():
    return sorted(viewer.key.descriptor for viewer in gateway.cache.entry_list)


def test_killed_viewer_is_restarted(open_portal):
    client = open_portal()
    first = client.get("/view/cells.h5ad/api").json["pid"]
    os.kill(first, signal.SIGKILL)
    assert client.get("/view/cells.h5ad/api").json["pid"] != first
    assert list_running_viewers() == ["cells.h5ad"]


def test_readers_and_curators_share_one_viewer(open_portal):
    app, names = open_portal(max_viewers=1).application, ["", "", *(f"curator-{index}" for index in range(10))]

    def fetch_echo(name):
        descriptor = f"cells_annotations/{name}.csv" if name else "cells.h5ad"
        return app.test_client().post(f"/view/{descriptor}/api", headers={ANNOTATIONS_HEADER: "from-client"}).json

    with ThreadPoolExecutor(len(names)) as pool:
        echoes = list(pool.map(fetch_echo, names * 2))
    assert len({echo["pid"] for echo in echoes}) == 1
    assert [echo["headers"][ANNOTATIONS_HEADER] for echo in echoes] == names * 2
    assert f"<td>{', '.join(names[2:])}</td>" in app.test_client().get("/cache_status").text


def test_reader_cannot_save(open_portal):
    client = open_portal()
    assert client.put("/view/cells_annotations/mine.csv/api/v0.2/genesets").status_code == 200
    for route, expected_status in (("annotations/obs", 403), ("genesets", 403), ("data/var", 200)):
        assert client.put(f"/view/cells.h5ad/api/v0.2/{route}").status_code == expected_status


def test_portal_without_annotations_opens_no_annotation_file(open_portal, data_directory):
    client = open_portal(annotations=False)
    assert client.get("/view/cells_annotations/mine.csv/api").json["headers"][ANNOTATIONS_HEADER] == ""
    assert client.put("/view/cells_annotations/mine.csv/api/v0.2/genesets").status_code == 403
    assert [path.name for path in data_directory.iterdir()] == ["cells.h5ad"]


def test_large_stderr_output_does_not_block_startup(open_portal, data_directory):
    (data_directory / "cells.h5ad").write_text("noisy")
    assert open_portal().get("/view/cells.h5ad/api").status_code == 200


def test_loading_page_shows_viewer_output(open_portal, data_directory, monkeypatch):
    monkeypatch.setattr(proxy, "PAGE_TIMEOUT_SECONDS", 0.01)
    (data_directory / "cells.h5ad").write_text("slow")
    client = open_portal()
    wait_until(lambda: "Training &lt;model&gt;" in client.get("/view/cells.h5ad/", headers=HTML_HEADERS).text)


def test_api_request_gets_503_until_viewer_is_ready(open_portal, data_directory, monkeypatch):
    (data_directory / "cells.h5ad").write_text("slow")
    client = open_portal()
    with monkeypatch.context() as short_timeout:
        short_timeout.setattr(proxy, "API_TIMEOUT_SECONDS", 0.01)
        response = client.post("/view/cells.h5ad/api", json={})
    assert (response.status_code, response.json["code"], response.headers["Retry-After"]) == (503, "starting", "5")
    (data_directory / "cells.go").touch()
    assert client.post("/view/cells.h5ad/api", json={}).json["body"] == "{}"


def test_slow_startup_times_out(open_portal, data_directory):
    (data_directory / "cells.h5ad").write_text("slow")
    response = open_portal(start_seconds=0.05).get("/view/cells.h5ad/api")
    assert (response.status_code, "not ready" in response.json["error"]) == (504, True)


def test_failed_start_is_reported_until_file_changes(open_portal, data_directory):
    (data_directory / "cells.h5ad").write_text("invalid")
    client = open_portal()
    assert client.get("/view/cells.h5ad/api").status_code == 400
    assert "&lt;b&gt;not&lt;/b&gt; an h5ad file" in client.get("/view/cells.h5ad/", headers=HTML_HEADERS).text
    (data_directory / "cells.h5ad").write_text("valid")
    gateway.cache.prune_expired()
    assert client.get("/view/cells.h5ad/api").status_code == 200


@pytest.mark.parametrize("page", ["/view/cells.h5ad/", "/view/cells_annotations/mine.csv/"])
def test_page_load_restarts_viewer_of_overwritten_dataset(open_portal, data_directory, page):
    (path := data_directory / "cells.h5ad").write_text("first")
    client, status = open_portal(), path.stat()
    first_pid = client.get("/view/cells.h5ad/api").json["pid"]
    client.get(page, headers=HTML_HEADERS)
    assert client.get("/view/cells.h5ad/api").json["pid"] == first_pid
    path.write_text("other")
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
    client.get(page, headers=HTML_HEADERS)
    assert client.get("/view/cells.h5ad/api").json["pid"] != first_pid


def test_only_idle_viewer_expires(open_portal, data_directory):
    for name in ("working.h5ad", "working.busy"):
        (data_directory / name).touch()
    client = open_portal()
    for name in ("cells", "working"):
        assert client.get(f"/view/{name}.h5ad/api").status_code == 200
    expire_all_viewers()
    gateway.cache.prune_expired()
    assert list_running_viewers() == ["working.h5ad"]


def test_background_thread_stops_expired_viewer(open_portal, data_directory):
    # A busy viewer does not expire, so it is still running when it is checked.
    (busy_marker := data_directory / "cells.busy").touch()
    response = open_portal(expire_seconds=0.2).get("/view/cells.h5ad/api")
    assert response.status_code == 200
    process = psutil.Process(response.json["pid"])
    assert list_running_viewers() == ["cells.h5ad"]
    busy_marker.unlink()
    wait_until(lambda: not list_running_viewers() and has_exited(process), "the viewer to expire")


def test_full_pool_evicts_only_idle_viewer(open_portal, data_directory):
    (data_directory / "second.h5ad").touch()
    client = open_portal(max_viewers=1)
    client.get("/view/cells.h5ad/api")
    response = client.get("/view/second.h5ad/api")
    assert (response.status_code, "--max-viewers" in response.json["error"]) == (429, True)
    expire_all_viewers()
    (data_directory / "cells.busy").touch()
    assert client.get("/view/second.h5ad/api").status_code == 429
    (data_directory / "cells.busy").unlink()
    assert client.get("/view/second.h5ad/api").status_code == 200
    assert list_running_viewers() == ["second.h5ad"]


def test_subdirectory_uses_nearest_manifest(open_portal, data_directory):
    for name in ("mouse/deep/a.h5ad", "mouse/cellplasticity.yaml", "human/b.h5ad", "cellplasticity.yaml"):
        (data_directory / name).parent.mkdir(parents=True, exist_ok=True)
        (data_directory / name).touch()
    client = open_portal()
    for name, nearest in (("mouse/deep/a", data_directory / "mouse"), ("human/b", data_directory)):
        assert f"--manifest={nearest}/cellplasticity.yaml" in client.get(f"/view/{name}.h5ad/api").json["arguments"]


def test_annotations_in_read_only_directory_are_copied(open_portal, data_directory):
    (data_directory / "cells_annotations").mkdir()
    (original := data_directory / "cells_annotations" / "earlier.csv").write_text("index,type\nc1,A\n")
    for directory in (original.parent, data_directory):
        directory.chmod(0o555)
    assert open_portal().get("/view/cells_annotations/earlier.csv/api").status_code == 200
    copy = AnnotationDirectory(data_directory / "cells.h5ad").get_labels_path("earlier")
    assert copy.is_relative_to(os.environ["XDG_DATA_HOME"])
    assert copy.read_text() == original.read_text()


def test_open_page_does_not_restart_stopped_viewer(open_portal):
    client = open_portal()
    client.get("/view/cells.h5ad/api")
    client.post("/terminate/cells.h5ad")
    assert client.get("/view/cells.h5ad/api?cp_dataset=1").status_code == 503
    assert client.get("/view/cells_annotations/mine.csv/api?cp_dataset=1").status_code == 503
    assert client.get("/view/cells.h5ad/?waiting").status_code == 302
    assert list_running_viewers() == []
    assert client.get("/view/cells.h5ad/", headers=HTML_HEADERS).status_code == 200
    assert client.get("/view/cells.h5ad/api?cp_dataset=1").status_code == 200

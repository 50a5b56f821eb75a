"""Handling of special file names, path traversal and page content, where unmodified cellxgene-gateway is unsafe."""

import html
import os
import re
from urllib.parse import quote

import pytest
from cellxgene_gateway import env, gateway

HTML_HEADERS = {"Accept": "text/html"}
SPECIAL_FILE_NAMES = [
    "my file.h5ad",
    "a;touch made;.h5ad",
    "$(touch made)`touch made`.h5ad",
    'it\'s "quoted".h5ad',
    "<img src=x onerror=alert(1)>.h5ad",
    "50% of #1?.h5ad",
    "%2e%2e.h5ad",
    "--help.h5ad",
    "Zellen_ü_细胞.h5ad",
    "sub folder/[a]&b\\c.h5ad",
]


def extract_links(page):
    return [html.unescape(link) for link in re.findall(r'href="([^"]*)"', page.text)]


def test_special_file_names_reach_viewer_unchanged(open_portal, data_directory, monkeypatch):
    monkeypatch.chdir(data_directory)
    for name in SPECIAL_FILE_NAMES:
        (data_directory / name).parent.mkdir(exist_ok=True)
        (data_directory / name).touch()
    client = open_portal(max_viewers=20)
    page = client.get("/")
    for name in SPECIAL_FILE_NAMES:
        assert f"/view/{quote(name)}/" in extract_links(page)
        assert client.get(f"/view/{quote(name)}/api").json["arguments"][0] == str(data_directory / name)
    assert not (data_directory / "made").exists()


def test_pages_escape_html_in_file_names(open_portal, data_directory):
    (data_directory / SPECIAL_FILE_NAMES[4]).touch()
    client = open_portal()
    client.get(f"/view/{quote(SPECIAL_FILE_NAMES[4])}/api")
    markup_name = quote(SPECIAL_FILE_NAMES[4])
    for path in ("/", "/filecrawl.html", "/cache_status", f"/terminate/{markup_name}", f"/view/x{markup_name}/"):
        text = client.get(path, headers=HTML_HEADERS).text
        assert "&lt;img src=x" in text
        assert "<img src=x" not in text
    assert "<b>" not in client.get("/filecrawl/<b>", query_string={"q": '"><b>'}).text


def test_annotation_name_is_not_on_command_line(open_portal):
    name = quote("ä b; --backed")
    response = open_portal().get(f"/view/cells_annotations/{name}.csv/api")
    assert response.json["headers"]["X-Cellplasticity-Annotations"] == name
    assert "--backed" not in response.json["arguments"]


def test_hidden_or_unencodable_names_are_not_listed(open_portal, data_directory):
    for name in (b"latin\xe9.h5ad", b"two\nlines.h5ad", b"._resource_fork.h5ad"):
        (data_directory / os.fsdecode(name)).touch()
    assert [row["name"] for row in open_portal().get("/datasets.json").json] == ["cells.h5ad"]


@pytest.mark.parametrize(
    "path",
    [
        "../outside/secret.h5ad",
        "%2e%2e/outside/secret.h5ad",
        "..%2foutside%2fsecret.h5ad",
        "{outside}/secret.h5ad",
        "linked.h5ad",
        "linked_folder/secret.h5ad",
        "../outside/secret_annotations/mine.csv",
        "cells_annotations/../../outside/mine.csv",
        "cells_annotations/linked.csv",
        "cells_annotations/genes.csv",
        "cells_annotations/backed-up.csv",
        "other_annotations/mine.csv",
        "other_annotations",
        "cells.cellplasticity/reference.h5ad",
        "cells.h5ad%00",
        "loop.h5ad",
        "x" * 300 + ".h5ad",
    ],
)
def test_path_outside_data_directory_is_not_found(open_portal, data_directory, path):
    outside = data_directory.parent / "outside"
    for fixture_path in (outside, data_directory / "cells_annotations", data_directory / "cells.cellplasticity"):
        fixture_path.mkdir()
    for fixture_path in (outside / "secret.h5ad", outside / "x.csv", data_directory / "other.h5ad"):
        fixture_path.touch()
    (data_directory / "cells.cellplasticity/reference.h5ad").touch()
    for link, target in {
        "linked.h5ad": outside / "secret.h5ad",
        "linked_folder": outside,
        "other_annotations": outside,
        "cells_annotations/linked.csv": outside / "x.csv",
        "cells_annotations/genes_gene_sets.csv": outside / "absent.csv",
        "cells_annotations/backed-up-backups": outside,
        "loop.h5ad": data_directory / "loop.h5ad",
        "again": data_directory,
    }.items():
        (data_directory / link).symlink_to(target)
    client = open_portal()
    assert client.get(f"/view/{path.format(outside=outside)}/", follow_redirects=True).status_code == 404
    assert gateway.cache.entry_list == []
    assert sorted(file.name for file in outside.iterdir()) == ["secret.h5ad", "x.csv"]
    rows = client.get("/datasets.json").json
    assert [(row["name"], row["curators"]) for row in rows] == [("cells.h5ad", []), ("other.h5ad", [])]
    assert "secret" not in client.get("/filecrawl/../outside").text


def test_symlinks_to_allowed_targets_are_served(open_portal, data_directory):
    (archive := data_directory.parent / "archive").mkdir()
    (archive / "old.h5ad").touch()
    (data_directory / "archive").symlink_to(archive)
    (data_directory / "latest.h5ad").symlink_to(data_directory / "cells.h5ad")
    client = open_portal(link_targets=(archive,))
    assert [row["name"] for row in client.get("/datasets.json").json] == [
        "archive/old.h5ad",
        "cells.h5ad",
        "latest.h5ad",
    ]
    assert client.get("/view/archive/old.h5ad/api").status_code == 200


def test_viewer_is_not_matched_by_name_prefix(open_portal, data_directory):
    (data_directory / "cells.h5ad.old.h5ad").touch()
    client = open_portal()
    for name in ("cells.h5ad", "cells.h5ad.old.h5ad", "cells.h5ad"):
        assert client.get(f"/view/{name}/api").json["arguments"][0] == str(data_directory / name)


def test_stopping_viewer_requires_post(open_portal):
    client = open_portal()
    first = client.get("/view/cells.h5ad/api").json["pid"]
    for verb in ("terminate", "relaunch"):
        assert 'method="post"' in client.get(f"/{verb}/cells.h5ad").text
    assert client.get("/view/cells.h5ad/api").json["pid"] == first
    assert client.post("/relaunch/cells.h5ad").location == "/view/cells.h5ad/"
    assert client.get("/view/cells.h5ad/api").json["pid"] != first
    assert client.post("/terminate/cells.h5ad").location == "/cache_status"
    assert client.get("/cache_status.json").get_json(force=True)["entry_list"] == []


def test_pages_reference_only_local_urls(open_portal, data_directory):
    (data_directory / "bad.h5ad").write_text("invalid")
    (data_directory / "slow.h5ad").write_text("slow")
    client = open_portal()
    pages = ("/", "/filecrawl.html", "/cache_status", "/view/bad.h5ad/", "/view/slow.h5ad/", "/view/none.h5ad/", "/x")
    for path in pages:
        addresses = re.findall(r'(?:src|href|action)="([^"]*)"', client.get(path, headers=HTML_HEADERS).text)
        assert addresses
        assert all(re.match("/(?!/)", address) for address in addresses)
        assert all(client.get(address).status_code == 200 for address in addresses if "/static/" in address)


def test_gateway_variables_cannot_change_viewer_address(open_portal, monkeypatch):
    monkeypatch.setattr(env, "cellxgene_args", "--title 'Two words' --host 0.0.0.0")
    monkeypatch.setattr(env, "enable_backed_mode", True)
    monkeypatch.setattr(env, "extra_scripts", '["/lab.js"]')
    client = open_portal()
    arguments = client.get("/view/cells.h5ad/api").json["arguments"]
    assert {"Two words", "--backed", "--scripts=/lab.js"} <= set(arguments)
    assert arguments[-2:] == ["--host=127.0.0.1", "--port=0"]
    assert '<script src="/lab.js">' in client.get("/").text


def test_gateway_urls_remain_supported(open_portal):
    client = open_portal()
    assert client.get("/view/cells.h5ad?x=1").location == "/view/cells.h5ad/?x=1"
    assert client.get("/source/local/view/cells.h5ad/a%20b?c=%26").json["path"] == "/a%20b?c=%26"
    assert client.get("/source/nowhere/view/cells.h5ad/").status_code == 404
    assert "cells.h5ad" in client.get("/filecrawl.html?source=local").text
    assert client.get("/cache_status.json").get_json(force=True)["entry_list"][0]["status"] == "loaded"


def test_download_is_proxied_unchanged(open_portal):
    response = open_portal().get("/view/cells.h5ad/table.csv")
    assert response.text == 'label\n"=(/static/x"\n'
    assert response.headers["Content-Disposition"] == "attachment; filename=table.csv"
    assert "Set-Cookie" not in response.headers

"""Naming novel groups over HTTP."""

import pytest
from novel_data import annotate_unlabelled_query

from cellplasticity_server.access import build_identity_headers

SECRET = "secret"
ROUTE = "review/novel_groups"


@pytest.fixture
def dataset(tmp_path):
    annotate_unlabelled_query(path := tmp_path / "cells.h5ad")
    return path


def build_request(api):
    return {"layer_id": api.get("layers/annotate").json["id"], "names": {"novel 1": "D"}}


def test_read_only_viewer_rejects_names(create_api):
    api = create_api(read_only=True)
    assert api.post(ROUTE, build_request(api)).status_code == 403


def test_names_for_another_run_are_rejected(api):
    response = api.post(ROUTE, build_request(api) | {"layer_id": "earlier"})
    assert response.status_code == 400
    assert "computed again" in response.text


def test_refit_cannot_replace_another_users_layer(create_api):
    api = create_api(secret=SECRET)
    owner, other = (api.with_headers(build_identity_headers(SECRET, name, False)) for name in ("a", "b"))
    assert owner.run_job(ROUTE, **build_request(owner)) == "refit"
    assert "belongs to a" in other.post(ROUTE, build_request(other) | {"names": {"novel 1": "E"}}).text
    assert other.get("layers/refit").json["info"]["types"] == ["A", "B", "C", "D"]


def test_phc_flags_the_pairs_whose_cells_are_mostly_unknown(api):
    rows = api.post("phc", {"cells": {"cp_novel_group": ["novel 1"]}}).json
    assert [row["mostly_unknown"] for row in rows] == [row["n_unknown"] > 0 for row in rows] != [False] * 3

import base64
import threading

import anndata as ad
import pytest

from cellplasticity_server.access import User, build_identity_headers
from cellplasticity_server.settings import MAX_BODY_BYTES, Settings

SECRET = "a secret that only the portal knows"


@pytest.fixture
def start_blocking_jobs():
    """Return a function that starts jobs that block until the test ends or they are cancelled."""
    release = threading.Event()

    def wait_until_released(job):
        while not release.wait(0.005):
            job.report_progress(0.5, "Waiting")

    yield lambda api, *names: [api.service.start_job("test", name, wait_until_released, User()).id for name in names]
    release.set()


def test_knockout_job_stores_persistent_layer(api, create_api):
    response = api.post("perturb", {"genes": ["Gene0", "Gene1"], "name": "ko", "random_sets": 19})
    assert response.status_code == 202 and response.json.keys() == {"job", "layer"} and response.json["layer"] == "ko"
    state = api.wait_for_job(response.json["job"])
    assert (state["state"], state["progress"], state["published"]) == ("done", 1, True)
    assert create_api().get_columns()["cp_ko_shift"].values.max() > 0
    assert {row["measure"] for row in api.get("layers/ko/tables/effects").json} >= {"phc", "proportion"}


def test_new_layer_changes_revision_of_other_viewer(api, create_api):
    other = create_api()
    revision = other.get("jobs").json["revision"]
    api.run_knockout("Gene0", name="ko")
    assert other.get("jobs").json["revision"] != revision


def test_hidden_layer_is_shown_again_by_rerun_in_every_viewer(api, create_api):
    other = create_api()
    api.run_knockout("Gene0", name="ko")
    assert api.post("layers/ko/hide").json["shown"] is False
    assert "cp_ko_shift" not in other.get_columns()
    api.run_knockout("Gene0", name="ko")
    assert "cp_ko_shift" in other.get_columns()


def test_deleted_layer_disappears_from_every_viewer(api, create_api):
    other = create_api()
    api.run_knockout("Gene0", name="ko")
    assert "cp_ko_shift" in other.get_columns()
    assert api.post("layers/ko/delete").status_code == 200
    assert "cp_ko_shift" not in other.get_columns() and other.get("layers/ko").status_code == 404


def test_layer_of_changed_dataset_is_readable_but_not_listed(api, create_api, dataset):
    api.run_knockout("Gene0", name="ko")
    ad.read_h5ad(dataset)[::-1].copy().write_h5ad(dataset)
    restarted_api = create_api()
    assert restarted_api.get("layers/ko").json["stale"] == "dataset" and restarted_api.get("layers/ko/tables/phc").json
    assert restarted_api.post("layers/ko/show").status_code == 400
    assert restarted_api.get_columns() == {}


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ({"genes": ["Gnee1"]}, "Gene1"),
        ({"genes": ["Gene1"], "cells": []}, "empty"),
        ({"genes": ["Gene1"], "cells": [10**6]}, "no row"),
        ({"genes": ["Gene1"], "name": "../up"}, "name"),
        ({"genes": ["Gene1"], "name": "annotate"}, "annotator's name"),
        ({"genes": ["Gene1"], "scale": -1}, "scale"),
        ({"gens": ["Gene1"]}, "'genes'"),
        ({"gene_set": "first", "gene_sets": {"first": ["Gene1"]}}, "resource"),
        (["Gene1"], "object"),
    ],
)
def test_invalid_request_is_rejected_before_job_starts(api, body, cause):
    response = api.post("perturb", body)
    assert response.status_code == 400 and cause in response.json["error"]
    assert api.get("jobs").json["jobs"] == []


def test_server_path_is_rejected_as_resource(api, dataset):
    (sets := dataset.parent.parent / "sets.gmt").write_text("first\t\tGene0\tGene1\n")
    assert api.post("perturb", {"gene_sets": str(sets), "gene_set": "first"}).status_code == 400
    assert api.post("annotate", {"reference": str(dataset), "name": "again"}).status_code == 400


def test_malformed_json_body_is_rejected(api):
    for body in (b"{", b'{"scale": NaN}', b"[" * 100_000, b"\xff"):
        assert api.post("perturb", data=body).status_code == 400


def test_oversized_body_is_rejected(api):
    response = api.post("perturb", data=b" " * (MAX_BODY_BYTES + 1))
    assert response.status_code == 413 and "16 MB" in response.json["error"]


def test_existing_layer_name_requires_overwrite(api):
    api.run_knockout("Gene0", name="ko")
    response = api.post("perturb", {"genes": ["Gene1"], "name": "ko"})
    assert (response.status_code, response.json["code"], response.json["can_overwrite"]) == (409, "name_in_use", True)
    api.run_knockout("Gene1", name="ko", overwrite=True)
    assert api.get("layers/ko").json["parameters"]["genes"] == ["Gene1"]


def test_overwrite_is_not_offered_for_a_request_that_would_be_refused(create_api):
    owner, other = (
        create_api(secret=SECRET).with_headers(build_identity_headers(SECRET, name, False)) for name in ("one", "two")
    )
    owner.run_knockout("Gene0", name="ko")
    responses = [
        other.post("perturb", {"genes": ["Gene1"], "name": "ko"}),
        owner.post("perturb", {"genes": ["Gene1"], "name": "KO"}),
        owner.post("perturb", {"genes": ["Missing"], "name": "ko"}),
    ]
    assert [response.status_code for response in responses] == [409, 409, 400]
    assert not any("can_overwrite" in response.json for response in responses)


def test_queued_jobs_with_automatic_names_do_not_replace_each_other(api, start_blocking_jobs):
    blocking_jobs = start_blocking_jobs(api, "first", "second")
    jobs = [api.post("markers", {"name": "*", "label_key": key}).json["job"] for key in ("condition", "donor")]
    for job in blocking_jobs:
        api.post(f"jobs/{job}/cancel")
    layer_names = {api.wait_for_job(job)["layer"] for job in jobs}
    assert layer_names in ({"markers", "markers_donor"}, {"markers", "markers_condition"})
    assert {layer["name"] for layer in api.get("layers").json} == {"annotate", *layer_names}


def test_queued_jobs_reserve_their_layer_names(api, start_blocking_jobs):
    blocking_jobs = start_blocking_jobs(api, "first", "second")

    def submit(**values):
        return api.post("perturb", {"genes": ["Gene0"], "random_sets": 0, **values})

    named, unnamed, other_cells = submit(name="ko").json, submit().json, submit(cells=[1, 2, 3]).json
    assert submit(name="ko").json == named
    assert submit(name="ko", scale=0.5).json["can_overwrite"]
    assert unnamed["layer"] != other_cells["layer"]
    for job in blocking_jobs:
        api.post(f"jobs/{job}/cancel")
    assert [api.wait_for_job(accepted["job"])["state"] for accepted in (named, unnamed, other_cells)] == ["done"] * 3


def test_generated_name_changes_when_other_viewer_takes_it(api, create_api, start_blocking_jobs):
    blocking_jobs = start_blocking_jobs(api, "first", "second")
    queued_job = api.post("perturb", {"genes": ["Gene0"], "random_sets": 0, "cells": [1, 2]}).json
    assert create_api().run_knockout("Gene0", cells=[3, 4]) == queued_job["layer"]
    api.post(f"jobs/{blocking_jobs[0]}/cancel")
    assert api.get(f"layers/{api.wait_for_job(queued_job['job'])['layer']}").json["parameters"]["cells"] == [1, 2]
    assert api.get(f"layers/{queued_job['layer']}").json["parameters"]["cells"] == [3, 4]


def test_full_queue_rejects_jobs(create_api, start_blocking_jobs):
    api = create_api(max_jobs=3)
    *_, queued_job = start_blocking_jobs(api, "first", "second", "third")
    assert api.get(f"jobs/{queued_job}").json["state"] == "queued" and api.get("jobs").json["active"] == 3
    assert api.post("perturb", {"genes": ["Gene1"]}).status_code == 429


def test_cancelled_jobs_release_queue_capacity(create_api, start_blocking_jobs):
    api = create_api(max_jobs=3)
    running_job, _ = start_blocking_jobs(api, "first", "second")
    queued_job = api.post("perturb", {"genes": ["Gene0"], "name": "ko"}).json["job"]
    assert api.post(f"jobs/{queued_job}/cancel").json["state"] == "cancelled"
    api.post(f"jobs/{running_job}/cancel")
    assert api.wait_for_job(running_job)["state"] == "cancelled"
    assert api.get("layers/ko").status_code == 404
    api.run_knockout("Gene1")


def test_published_job_frees_its_slot(api, start_blocking_jobs):
    first, _, third = start_blocking_jobs(api, "first", "second", "third")
    api.service.jobs.mark_published(api.service.jobs.get_job(first))
    assert api.get(f"jobs/{third}").json["state"] == "running"


def test_unexpected_error_fails_job_without_leaking_paths(api):
    def raise_error(job):
        raise RuntimeError("in /private/folder/file")

    state = api.wait_for_job(api.service.start_job("test", "crash", raise_error, User()).id)
    assert state["state"] == "failed" and "RuntimeError" in state["error"] and "private" not in state["error"]


def test_max_layers_is_enforced(create_api):
    api = create_api(max_layers=2)
    request_with_dependencies = {"genes": ["Gene0"], "tfs": ["Gene0", "Gene10"], "root": "NK/T"}
    assert api.post("perturb_tf", request_with_dependencies).json["code"] == "too_many_layers"
    api.run_knockout("Gene0", name="ko")
    assert api.post("perturb", {"genes": ["Gene1"]}).json["code"] == "too_many_layers"
    api.run_knockout("Gene1", name="ko", overwrite=True)


def test_uploaded_resource_is_usable_by_name(api):
    content = base64.b64encode("first\tabout\tGene0\tGene1\tAbsent\r\n".encode("utf-16")).decode()
    assert api.post("resources", {"name": "mine.gmt", "base64": content}).status_code == 201
    assert {"kind": "gene_sets", "name": "mine.gmt", "origin": "upload"} in api.get("resources").json
    assert api.get("resources/mine.gmt/sets").json == [{"name": "first", "n_genes": 3, "n_found": 2}]
    layer = api.run_job("perturb", gene_sets="mine.gmt", gene_set="first", random_sets=0)
    assert api.get(f"layers/{layer}").json["info"]["missing"] == ["Absent"]


def test_upload_does_not_overwrite_by_default(api):
    assert api.post("resources", {"name": "mine.gmt", "text": "first\t\tGene0"}).status_code == 201
    assert api.post("resources", {"name": "mine.gmt", "text": "other\t\tGene1"}).status_code == 409


@pytest.mark.parametrize(
    "body", [{"name": "../up.gmt", "text": "x"}, {"name": "empty.gmt"}, {"name": "a", "kind": "reference", "text": "x"}]
)
def test_invalid_upload_is_rejected(api, body):
    assert api.post("resources", body).status_code == 400


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({}, 200),
        ({"Host": "127.0.0.1:5005", "Origin": "http://127.0.0.1:5005"}, 200),
        ({"Host": "[::1]:5005", "Origin": "http://[::1]:5005"}, 200),
        ({"Host": "cells.example", "Origin": "https://cells.example"}, 200),
        ({"Host": "127.0.0.1:5005", "Origin": "https://cells.example"}, 200),
        ({"Host": "127.0.0.1:5005", "Origin": "http://127.0.0.1:8888"}, 403),
        ({"Origin": "https://other.example"}, 403),
        ({"Origin": "https://cells.example.other.example"}, 403),
        ({"Origin": "null"}, 403),
        ({"Host": "other.example"}, 403),
        ({"Host": "other.example", "Origin": "http://other.example"}, 403),
        ({"Host": "127.0.0.1.other.example"}, 403),
    ],
)
def test_write_requires_same_origin(create_api, headers, status):
    api = create_api(allowed_hosts=("cells.example/lab",))
    assert api.with_headers(headers).post("layers/annotate/hide").status_code == status
    assert api.get("layers/annotate").json["shown"] is (status == 403)


def test_read_rejects_foreign_host(api):
    assert api.with_headers({"Host": "other.example"}).get("phc").status_code == 403


def test_settings_round_trip_through_environment(monkeypatch):
    settings = Settings(secret=SECRET, read_only=True, max_jobs=3, allowed_hosts=("a.example", "b.example:8080"))
    for name, value in (settings.to_environment() | {"EXTERNAL_HOST": "cells.example"}).items():
        monkeypatch.setenv(name, value)
    hosts = {"allowed_hosts": (*settings.allowed_hosts, "cells.example")}
    assert Settings.from_environment() == settings.model_copy(update=hosts)


@pytest.fixture
def portal_clients(create_api):
    """Clients of the owner of the layer "ko", of another user, and of an administrator."""
    api = create_api(secret=SECRET)
    names = ("curator-ä", "curator-b", "admin")
    clients = [api.with_headers(build_identity_headers(SECRET, name, name == "admin")) for name in names]
    clients[0].run_knockout("Gene0", name="ko")
    return clients


def test_portal_viewer_requires_secret(create_api):
    api = create_api(secret=SECRET)
    assert api.get("status").status_code == 403
    assert api.with_headers(build_identity_headers("guess", "admin", True)).get("status").status_code == 403


def test_layer_visibility_is_per_user(portal_clients):
    _, other, _ = portal_clients
    other.post("layers/ko/hide")
    assert "cp_ko_shift" in other.get_columns("curator-ä")
    assert "cp_ko_shift" not in other.get_columns("curator-b")


def test_only_owner_or_admin_modifies_layer(portal_clients):
    owner, other, admin = portal_clients
    assert other.get("layers/ko").json["owner"] == "curator-ä"
    assert other.post("layers/ko/delete").status_code == owner.post("layers/annotate/delete").status_code == 403
    assert other.post("perturb", {"genes": ["Gene1"], "name": "ko", "overwrite": True}).status_code == 403
    assert other.post(f"jobs/{other.get('jobs').json['jobs'][0]['job']}/cancel").status_code == 403
    assert owner.post("layers/ko/delete").status_code == admin.post("layers/annotate/delete").status_code == 200


def test_identity_headers_are_ignored_without_portal(api):
    assert api.with_headers(build_identity_headers("", "curator-a", False)).get("status").json["user"]["name"] is None


def test_read_only_viewer_rejects_writes(create_api):
    api = create_api(read_only=True)
    for path in ("perturb", "resources", "layers/annotate/hide", "layers/annotate/delete"):
        assert api.post(path).status_code == 403


def test_read_only_viewer_allows_query_posts(create_api):
    api = create_api(read_only=True)
    assert api.post("phc", {"cells": [0, 1]}).status_code == 200
    assert api.post("layers/annotate/columns", {"column": "entropy"}).status_code == 200

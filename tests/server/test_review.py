"""The review routes, called over HTTP."""

import io

import pandas as pd
import pytest
from served_data import N_CELLS, TYPES

from cellplasticity.curation.annotation_directory import AnnotationDirectory
from cellplasticity_server.access import build_identity_headers

SECRET = "secret"
DECISION = {"action": "relabel", "label": "=1+1", "rows": [3, 1, 3], "column": "curated"}


@pytest.fixture
def create_curator_clients(create_api, dataset):
    """Return a factory of clients for curator-a and curator-b on curator-a's viewer, with two cells relabelled."""

    def create_clients(**settings):
        api, directory = create_api(secret=SECRET, **settings), AnnotationDirectory(dataset)
        labels_path = directory.get_labels_path(directory.acquire_user_file("curator-a"))
        api.service.host.get_annotations_path = lambda: labels_path
        api.service.host.get_curated_labels = lambda: pd.DataFrame(
            {"curated": [TYPES[0]] * 2 + ["unassigned"] * (N_CELLS - 2)}
        )
        return [api.with_headers(build_identity_headers(SECRET, name, False)) for name in ("curator-a", "curator-b")]

    return create_clients


def test_review_csv_matches_json_groups(api):
    groups = api.get("review").json["groups"]
    table = pd.read_csv(io.StringIO(api.get("review", format="csv").text))
    assert table["row"].tolist() == [row for group in groups for row in group["rows"]] != []


def test_markers_are_served_only_for_existing_groups(api):
    groups = api.get("review").json["groups"]
    assert len(api.get("review/groups/0/markers").json["genes"]) == 10
    assert api.get(f"review/groups/{len(groups)}/markers").status_code == 404


def test_review_rejects_knockout_layer(api):
    assert api.get("review", layer=api.run_knockout("Gene0")).status_code == 400


def test_decision_requires_file_ownership(create_curator_clients):
    _, b = create_curator_clients()
    assert b.post("review/decisions", DECISION).status_code == 403


def test_decision_rejects_row_out_of_range(create_curator_clients):
    a, _ = create_curator_clients()
    assert a.post("review/decisions", DECISION | {"rows": [N_CELLS]}).status_code == 400


def test_decision_is_visible_to_other_curators(create_curator_clients):
    a, b = create_curator_clients()
    assert a.post("review/decisions", DECISION).status_code == 201
    (recorded,) = b.get("review/decisions").json
    assert (recorded["user"], recorded["n_cells"], recorded["file"]) == ("curator-a", 2, "curator-a")


def test_decisions_csv_escapes_formulas(create_curator_clients):
    a, b = create_curator_clients()
    a.post("review/decisions", DECISION)
    assert ",'=1+1," in b.get("review/decisions", format="csv").text


def test_malformed_file_does_not_block_other_curators(create_curator_clients, dataset):
    a, _ = create_curator_clients()
    AnnotationDirectory(dataset).get_labels_path("broken").write_text("index,curated\nx,1,2\n")
    assert [bool(file["problem"]) for file in a.get("review/curators").json] == [False, True]
    assert "broken.csv" in a.get("review/export", column="curated").json["error"]
    table = pd.read_csv(io.StringIO(a.get("review/export", column="curated", curators="curator-a").text))
    assert table["curated"][:2].tolist() == [TYPES[0]] * 2


def test_refit_cannot_be_overwritten_by_other_curator(create_curator_clients):
    a, b = create_curator_clients()
    a.run_job("review/refit", column="curated", layer="annotate")
    assert b.get("review/changes", layer="refit").json["summary"][0] == {"measure": "types", "before": 3, "after": 3}
    assert b.post("review/refit", {"column": "curated"}).status_code == 409
    assert b.post("review/refit", {"column": "curated", "overwrite": True}).status_code == 403


def test_read_only_viewer_allows_only_csv_export(create_curator_clients):
    a, _ = create_curator_clients(read_only=True)
    assert a.post("review/decisions", DECISION).status_code == 403
    assert a.post("review/refit", {"column": "curated"}).status_code == 403
    assert [a.get("review/export", column="curated", format=kind).status_code for kind in ("csv", "h5ad")] == [200, 403]


def test_refit_counts_two_layers_towards_limit(create_curator_clients):
    a, _ = create_curator_clients(max_layers=2)
    assert a.post("review/refit", {"column": "curated"}).json["code"] == "too_many_layers"


def test_refit_inherits_baseline_settings(create_curator_clients):
    a, _ = create_curator_clients(max_layers=3)
    a.run_job("review/refit", column="curated")
    assert a.get("layers/refit").json["parameters"]["n_folds"] == 2


@pytest.mark.parametrize(
    ("path", "body"),
    [("review/terms", {"terms": {TYPES[0]: "CL:2"}}), ("review/fields", {"fields": {"tissue": {"value": "blood"}}})],
)
def test_only_the_owner_saves_metadata(create_curator_clients, path, body):
    a, b = create_curator_clients()
    assert [client.post(path, body).status_code for client in (b, a)] == [403, 200]
    assert create_curator_clients(read_only=True)[0].post(path, body).status_code == 403


def test_level_from_terms_is_annotated_and_dropped_by_a_refit(create_curator_clients):
    a, _ = create_curator_clients()
    a.run_job("ontology", terms=dict(zip(TYPES, ["CL:3", "CL:5", "CL:6"], strict=True)))
    layer_name = a.run_job("annotate", name="levels", broad_keys=["cp_ontology_level_1"], n_folds=2)
    assert "ontology" in a.get(f"layers/{layer_name}").json["builds_on"]
    a.run_job("review/refit", column="curated", layer=layer_name)
    assert a.get("layers/refit").json["parameters"]["broad_keys"] is None

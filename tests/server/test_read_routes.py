import csv
import io
import json

import anndata as ad
import numpy as np
import pandas as pd
import pytest
from helpers import simulate_dataset
from served_data import N_CELLS, TYPES

from cellplasticity.engine.registry import load_annotators
from cellplasticity.io.filesystem.redaction import redact_paths
from cellplasticity_server.routes.status import _describe_annotators
from cellplasticity_server.serialization import to_records

DRIVER_GENES_PATH = "layers/annotate/tables/driver_genes"


def test_status_describes_annotation(api):
    status = api.get("status").json
    assert status["annotated"] and status["problem"] is None
    assert (status["read"]["label_key"], status["read"]["matrix"]) == ("cell_type", "X")
    assert sorted(status["read"]["types"]) == sorted(TYPES)
    assert status["model"]["accuracy"] > 0.7


def test_status_suggests_columns(api):
    status = api.get("status").json
    assert status["label_columns"][0] == "cell_type"


def test_status_lists_annotators(api):
    # Other tests register annotators, which a server never does after it starts.
    _describe_annotators.cache_clear()
    status = api.get("status").json
    assert list(status["annotators"]) == list(load_annotators())
    assert "genes" in status["annotators"]["perturb"]["parameters"]["properties"]


def test_unannotated_dataset_has_no_phc(create_api, tmp_path):
    simulate_dataset().write_h5ad(tmp_path / "fresh.h5ad")
    api = create_api(tmp_path / "fresh.h5ad")
    assert api.get("status").json["annotated"] is False
    assert api.get("layers").json == []
    assert (response := api.get("phc")).status_code == 404 and "not annotated" in response.json["error"]


def test_phc_records_match_stored_table(api):
    stored_table = api.service.get_layer("annotate").table("phc").assign(mostly_unknown=False)
    pd.testing.assert_frame_equal(
        pd.DataFrame(api.get("phc").json), stored_table, check_dtype=False, check_categorical=False
    )


def test_phc_csv_matches_stored_table(api):
    stored_table = api.service.get_layer("annotate").table("phc")
    response = api.get("phc", format="csv")
    rows = list(csv.DictReader(io.StringIO(response.data.decode("utf-8-sig"))))
    assert response.mimetype == "text/csv"
    assert [int(row["n_hybrid"]) for row in rows] == stored_table["n_hybrid"].tolist()
    assert not any(value.startswith("=") for row in rows for value in row.values())


def test_selection_phc_counts_only_selected_cells(api):
    layer, rows = api.service.get_layer("annotate"), np.arange(0, N_CELLS, 3)
    probabilities = pd.DataFrame(layer.array("probabilities"), columns=layer.info["types"]).iloc[rows]
    is_counted = (layer.column("in_phc") == "counted").to_numpy()[rows]
    for record in api.post("phc", {"cells": rows.tolist()}).json:
        first, second = probabilities[record["type_a"]], probabilities[record["type_b"]]
        is_on_transition = (first + second > 0.5) & is_counted
        assert (record["n_cells"], record["n_hybrid"]) == (
            is_on_transition.sum(),
            (first / (first + second))[is_on_transition].between(0.4, 0.6).sum(),
        )


def test_selection_of_all_cells_matches_stored_phc(api):
    assert api.post("phc", {"cells": list(range(N_CELLS))}).json == api.get("phc").json


def test_empty_selection_is_rejected(api):
    assert api.post("phc", {"cells": []}).status_code == 400


def test_table_page_follows_sort_order(api):
    stored_table = api.service.get_layer("annotate").table("driver_genes")
    page = api.get(DRIVER_GENES_PATH, format="page", sort="contribution", descending="true", offset=2, limit=3).json
    assert page["total"] == len(stored_table)
    assert [row["contribution"] for row in page["rows"]] == pytest.approx(
        stored_table["contribution"].nlargest(5)[2:].tolist()
    )


def test_table_search_is_case_insensitive_literal(api):
    genes = api.service.get_layer("annotate").table("driver_genes")["gene"]
    assert len(api.get(DRIVER_GENES_PATH, search="gENE1").json) == genes.str.contains("Gene1").sum() > 0
    assert api.get(DRIVER_GENES_PATH, search=".*").json == []


def test_table_returns_filtered_gene_list(api):
    genes = api.get(DRIVER_GENES_PATH, format="genes", where=json.dumps({"favours": TYPES[0]}), limit=5).json
    assert len(genes) == 5 and set(genes) <= {f"Gene{number}" for number in range(10)}


@pytest.mark.parametrize(
    ("path", "query", "status"),
    [
        ("layers/nothing", {}, 404),
        ("layers/annotate/tables/nothing", {}, 404),
        ("layers/annotate/figures/nothing", {}, 404),
        ("layers/annotate/figures/phc", {"format": "gif"}, 400),
        ("layers/annotate/figures/phc", {"name": "x"}, 400),
        ("jobs/nothing", {}, 404),
        ("nothing", {}, 404),
        ("perturb", {}, 405),
        ("static/../service.py", {}, 404),
        ("phc", {"sort": "nothing"}, 400),
        ("phc", {"limit": "-1"}, 400),
        ("phc", {"where": "{"}, 400),
        ("phc", {"format": "genes"}, 400),
        ("resources/..%2Fcells.h5ad/sets", {}, 404),
    ],
)
def test_invalid_url_returns_json_error(api, path, query, status):
    response = api.get(path, **query)
    assert response.status_code == status and response.json["error"] and response.json["code"]


def test_svg_figure_escapes_labels(api):
    svg = api.get("layers/annotate/figures/confusion")
    assert svg.mimetype == "image/svg+xml" and b"<img" not in svg.data and b"&lt;img" in svg.data


def test_figure_is_available_as_png(api):
    assert api.get("layers/annotate/figures/confusion", format="png").data.startswith(b"\x89PNG")


def test_figure_description_lists_options(api):
    assert api.get("layers/annotate/figures/bias", format="json").json["options"]


def test_layer_export_has_one_row_per_cell(api, dataset):
    exported = pd.read_csv(io.BytesIO(api.get("layers/annotate/export").data), index_col="cell")
    assert exported.index.tolist() == ad.read_h5ad(dataset).obs_names.tolist()
    np.testing.assert_allclose(
        exported["cp_confidence"], api.service.get_layer("annotate").column("confidence"), rtol=1e-5
    )


def test_requested_column_is_listed_until_layer_is_hidden(api):
    assert "cp_entropy" not in api.get_columns()
    assert api.post("layers/annotate/columns", {"column": "entropy"}).json == {"column": "cp_entropy"}
    assert "cp_entropy" in api.get_columns()
    api.post("layers/annotate/hide")
    assert api.get_columns() == {}


def test_bias_column_covers_cells_of_its_transition(api):
    for row in api.get("phc").json:
        response = api.post("layers/annotate/columns", {"kind": "bias", "pair": [row["type_a"], row["type_b"]]})
        assert api.get_columns()[response.json["column"]].values.count() == row["n_cells"]


def test_warm_up_stores_nothing(api):
    before = api.get("jobs").json
    assert api.post("layers/annotate/warm").status_code == 200
    assert api.get("jobs").json == before


def test_gene_search_ranks_shortest_prefix_match_first(api):
    assert [record["gene"] for record in api.get("genes", search="gene11", limit=2).json] == ["Gene11", "Gene110"]


def test_gene_match_suggests_names_for_typos(api):
    match = api.post("genes", {"genes": "GENE3\nGnee4"}).json
    assert match["found"] == [{"gene": "Gene3", "in_viewer": "Gene3"}]
    assert match["missing"][0]["name"] == "Gnee4" and "Gene4" in match["missing"][0]["near"]


def test_openapi_describes_every_route(api):
    document = api.get("openapi.json").json
    expected_paths = {f"/{name}" for name in load_annotators()} | {"/status", "/phc", "/layers/{name}/delete"}
    assert expected_paths <= document["paths"].keys()
    assert all(operation["summary"] for path in document["paths"].values() for operation in path.values())


def test_openapi_schema_references_resolve(api):
    document = api.get("openapi.json").json
    schemas = document["components"]["schemas"]
    references = {part.partition('"')[0] for part in json.dumps(document).split('"$ref": "')[1:]}
    assert {reference.removeprefix("#/components/schemas/") for reference in references} <= schemas.keys()
    assert "scale" in schemas["PerturbParameters"]["properties"]


def test_report_is_sanitized_download(api, dataset):
    response = api.get("report")
    assert response.status_code == 200 and "attachment" in response.headers["Content-Disposition"]
    assert "&lt;img" in response.text and "<img src=x" not in response.text and dataset.parent.name not in response.text


def test_report_without_layers_is_rejected(api):
    api.post("layers/annotate/delete")
    assert "no stored layers" in api.get("report").json["error"]


def test_responses_contain_no_server_directory(create_api, dataset):
    (dataset.parent / "sets.gmt").write_text("first\t\tGene0\tGene1\n")
    (dataset.parent / "cellplasticity.yaml").write_text("resources:\n  gene_sets:\n    sets: sets.gmt\n")
    api = create_api()
    name = api.run_job("perturb", gene_sets="sets", gene_set="first", random_sets=0)
    for path in ("status", "layers", f"layers/{name}", "layers/annotate", "resources", "jobs", "openapi.json"):
        assert dataset.parent.name not in api.get(path).text


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Could not read '/data/my files/a.gmt': NK/T is odd.", "Could not read 'a.gmt': NK/T is odd."),
        ("s3://bucket/lab/a.h5ad", "a.h5ad"),
        ("/data/a.h5ad has no NK/T cells.", "a.h5ad has no NK/T cells."),
        ("Reading /data/lab a, b/run 1/my cells.h5ad now", "Reading my cells.h5ad now"),
        (r"C:\Users\lab\a.gmt", "a.gmt"),
        ("pA / (pA + pB), for CD4/CD8/NK, in layers/counts", "pA / (pA + pB), for CD4/CD8/NK, in layers/counts"),
    ],
)
def test_redaction_removes_only_directories(text, expected):
    assert redact_paths({"a": [text]}) == {"a": [expected]}


def test_records_are_strict_json_at_full_precision():
    frame = pd.DataFrame({"p": [1e-72, np.nan, np.inf], "kind": pd.Categorical(["a", None, "b"]), "n": np.int32(1)})
    assert json.loads(json.dumps(to_records(frame), allow_nan=False)) == [
        {"p": 1e-72, "kind": "a", "n": 1},
        {"p": None, "kind": None, "n": 1},
        {"p": None, "kind": "b", "n": 1},
    ]

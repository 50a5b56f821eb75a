"""The dataset summaries on the landing page."""

import shutil

import pandas as pd
from browser_support import wait_until
from helpers import require_shared_file, simulate_dataset
from served_data import N_CELLS, copy_annotated_dataset

from cellplasticity.numerics.stats import compute_wilson_interval
from cellplasticity.plasticity.phc import select_top_phc_pairs
from cellplasticity_plugin.portal.summaries import read_summary


def fetch_rows(client, query=""):
    def fetch_if_ready():
        records = client.get("/datasets.json", query_string={"q": query}).json
        return all(row["status"] != "reading" for row in records) and [records]

    return {row["name"]: row for row in wait_until(fetch_if_ready)[0]}


def write_datasets(directory):
    """Write the annotated cells.h5ad, and the unannotated new.h5ad with a title."""
    copy_annotated_dataset(directory)
    adata = simulate_dataset(30, 20)
    adata.uns["title"] = "Bone <marrow>"
    adata.write_h5ad(directory / "new.h5ad")


def test_summary_is_refreshed_when_files_change(open_portal, data_directory):
    client = open_portal()
    assert "not an HDF5 file" in fetch_rows(client)["cells.h5ad"]["problem"]
    write_datasets(data_directory)
    rows_by_name = fetch_rows(client)
    assert [(row["status"], row["n_cells"], row["n_genes"]) for row in rows_by_name.values()] == [
        ("annotated", N_CELLS, 120),
        ("not annotated", 30, 20),
    ]
    assert "Bone &lt;marrow&gt;" in client.get("/").text


def test_search_matches_titles_or_types(open_portal, data_directory):
    write_datasets(data_directory)
    client = open_portal()
    fetch_rows(client)
    assert [list(fetch_rows(client, query)) for query in ("MARROW bone", "nk/t", "liver")] == [
        ["new.h5ad"],
        ["cells.h5ad"],
        [],
    ]


def test_replaced_dataset_is_out_of_date(open_portal, data_directory):
    write_datasets(data_directory)
    client = open_portal()
    assert fetch_rows(client)["cells.h5ad"]["status"] == "annotated"
    shutil.copyfile(data_directory / "new.h5ad", data_directory / "cells.h5ad")
    changed = fetch_rows(client)["cells.h5ad"]
    assert (changed["status"], changed["pairs"]) == ("out of date", [])


def test_errors_contain_no_server_directory(open_portal, data_directory, tokens):
    assert str(data_directory) not in fetch_rows(open_portal())["cells.h5ad"]["problem"]
    client = open_portal(tokens=tokens[0])
    tokens[0].unlink()
    error = client.get("/").json["error"]
    assert "tokens.json" in error and str(data_directory.parent) not in error


def test_missing_dataset_returns_404(open_portal):
    response = open_portal().get("/view/gone.h5ad/")
    assert response.status_code == 404 and response.json["error"].startswith("There is no dataset 'gone.h5ad'.")


def test_top_pairs_are_ranked_by_pooled_lower_bound():
    counts = [
        ("A", "B", 100, 10),
        ("A", "B", 300, 70),
        ("A", "C", 8, 2),
        ("B", "C", 500, 75),
        ("B", "D", 500, 60),
        ("C", "D", 9, 0),
    ]
    phc = pd.DataFrame(counts, columns=["type_a", "type_b", "n_cells", "n_hybrid"])
    phc["ci_low"] = compute_wilson_interval(phc["n_hybrid"], phc["n_cells"])[0]
    # The ranking uses the stored `ci_low`, which uneven samples may have lowered.
    widened_phc = phc.assign(ci_low=phc["ci_low"].mask(phc["type_a"] == "A", 0))
    assert select_top_phc_pairs(widened_phc, 1)["type_a"].tolist() == ["B"]
    pairs = select_top_phc_pairs(phc, 3)
    assert pairs[["type_a", "type_b", "phc"]].to_numpy().tolist() == [
        ["A", "B", 0.2],
        ["B", "C", 0.15],
        ["B", "D", 0.12],
    ]


def test_summary_reads_shape_of_legacy_file():
    summary = read_summary(str(require_shared_file("data/odd/pbmc68k_reduced_scaled.h5ad")))
    assert (summary.n_cells, summary.n_genes) == (700, 765)

"""A test client that calls the real cellxgene application in this process."""

import zlib

import pandas as pd
from server.common.fbs.matrix import decode_matrix_fbs, encode_matrix_fbs

from cellplasticity_plugin.cli.launch import build_viewer_from_options, command
from cellplasticity_server.settings import API_PREFIX

JSON_HEADERS = {"Accept": "application/json"}
BINARY_HEADERS = {"Accept": "application/octet-stream"}


class ViewerClient:
    headers = ()

    def __init__(self, path, *options):
        self.cellxgene = build_viewer_from_options(
            command.make_context("launch", [str(path), *map(str, options)]).params
        )
        self.client = self.cellxgene.app.test_client()
        self.schema = self.client.get("/api/v0.2/schema", headers=self.headers).json["schema"]
        self.columns = [column["name"] for column in self.schema["annotations"]["obs"]["columns"]]
        self.status = self.client.get(f"{API_PREFIX}/status").json

    def get_frame(self, path, **query):
        response = self.client.get(f"/api/v0.2/{path}", query_string=query, headers=BINARY_HEADERS)
        assert response.status_code == 200, response.text
        return decode_matrix_fbs(response.data)

    def get_column(self, name):
        return self.get_frame("annotations/obs", **{"annotation-name": name})[name]

    def assert_page_loads(self):
        """Assert that every request that the page makes on load succeeds."""
        assert all(self.client.get(f"/api/v0.2/{path}").status_code == 200 for path in ("config", "colors"))
        n_cells, index = self.schema["dataframe"]["nObs"], self.schema["annotations"]["var"]["index"]
        assert all(len(self.get_column(name)) == n_cells for name in self.columns)
        assert self.get_frame("layout/obs").notna().any(axis=None)
        genes = self.get_frame("annotations/var", **{"annotation-name": index})[index]
        assert self.get_frame("data/var", **{f"var:{index}": genes[0]}).shape == (n_cells, 1)


def encode_labels(labels, column="mine"):
    """Return the body with which the page saves one editable column."""
    return zlib.compress(encode_matrix_fbs(frame := pd.DataFrame({column: list(labels)}), col_idx=frame.columns))


def save_labels(viewer, labels, **query):
    return viewer.client.put("/api/v0.2/annotations/obs", data=encode_labels(labels), query_string=query)


def save_gene_sets(viewer, name, tid):
    sets = [{"geneset_name": name, "geneset_description": "", "genes": [{"gene_symbol": "Gene1"}]}]
    return viewer.client.put("/api/v0.2/genesets", json={"tid": tid, "genesets": sets})


def fetch_gene_sets(viewer):
    body = viewer.client.get("/api/v0.2/genesets", headers=JSON_HEADERS).json
    return body["tid"], [item["geneset_name"] for item in body["genesets"]]


def write_dataset(adata, directory):
    adata.write_h5ad(directory / "cells.h5ad")
    return directory / "cells.h5ad"


def add_probabilities(adata):
    """Add obsm["given"], so that `--probabilities given` annotates `adata` without training."""
    types = adata.obs["cell_type"]
    adata.obsm["given"] = pd.get_dummies(types.astype(str)) * 0.7 + 0.3 / types.nunique()
    return adata

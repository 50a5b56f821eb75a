"""Export of confirmed terms, for CELLxGENE and CAP, and as Zarr."""

import json
import zipfile

import anndata as ad
import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from helpers import simulate_dataset

from cellplasticity.errors import InputError
from cellplasticity.export.gene_ids import find_gene_ids
from cellplasticity.export.schema_fields import FIELDS
from cellplasticity_plugin.cli import main

FIELDS_TEXT = """
title: A study
organism: Homo sapiens
assay: EFO:0009922
tissue: blood
disease: {column: condition, values: {ctrl: normal, stim: "a disease (MONDO:0000002)"}}
development_stage: unknown
self_reported_ethnicity: unknown
donor_id: {column: donor}
tissue_type: tissue
suspension_type: cell
is_primary_data: false
"""


def run_cli(*arguments, status=0):
    result = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result.output


@pytest.fixture
def adata(tmp_path, monkeypatch):
    """The content of cells.h5ad in the working directory, with confirmed terms for all labels but Mono."""
    monkeypatch.chdir(tmp_path)
    adata = simulate_dataset(60, 40, types=("B cells", "NK", "Mono"))
    adata.obs["sex"] = pd.Categorical(np.resize(["Male", "female"], adata.n_obs))
    adata.layers["counts"], adata.X = adata.X.astype(np.int64).tocsc(), adata.X.log1p()
    adata.uns["log1p"] = {"base": None}
    adata.write_h5ad("cells.h5ad")
    (tmp_path / "fields.yaml").write_text(FIELDS_TEXT)
    rows = (f"ENSG{number:011},Gene{number}\n" for number in range(1, 40))
    (tmp_path / "ids.csv").write_text("ensembl_id,symbol\n" + "".join(rows))
    run_cli("review", "confirm", "cells.h5ad", "B cells=CL:11", "NK=natural killer cell")
    return adata


def export_for(schema, *options):
    options = ("--schema", schema, "--fields", "fields.yaml", "--gene-ids", "ids.csv", *options)
    run_cli("export", "cells.h5ad", "-o", "out.h5ad", *options)
    return ad.read_h5ad("out.h5ad")


def read_statuses(*options):
    output = run_cli("review", "checklist", "cells.h5ad", "--schema", "cellxgene", *options, status=1)
    return {line.split()[1]: line.split()[0] for line in output.splitlines()}


def test_suggestion_is_not_exported(adata):
    run_cli("ontology", "cells.h5ad")
    run_cli("export", "cells.h5ad", "-o", "out.csv", "--curated", "curated")
    table = pd.read_csv("out.csv").drop_duplicates("curated").set_index("curated")
    assert table["curated_ontology_term_id"].to_dict() == {"B cells": "CL:11", "NK": "CL:5", "Mono": "unknown"}


def test_checklist_lists_what_is_missing(adata):
    statuses = read_statuses()
    assert {name for name, status in statuses.items() if status == "ok"} == {"counts", "embedding", "sex"}
    statuses = read_statuses("--fields", "fields.yaml", "--gene-ids", "ids.csv")
    assert [name for name, status in statuses.items() if status != "ok"] == ["terms"]


def test_cellxgene_layout(adata):
    exported = export_for("cellxgene")
    obs = exported.obs
    assert not {"cell_type", "sex", "organism"} & set(obs)
    assert list(obs["author_cell_type"]) == list(adata.obs["cell_type"])
    assert list(obs["cell_type_ontology_term_id"]) == list(obs["curated_ontology_term_id"])
    assert list(obs["sex_ontology_term_id"][:2]) == ["PATO:0000384", "PATO:0000383"]
    assert list(obs["disease_ontology_term_id"] == "PATO:0000461") == list(adata.obs["condition"] == "ctrl")
    assert list(obs["is_primary_data"].unique()) == [False]
    assert exported.uns == {"title": "A study", "organism_ontology_term_id": "NCBITaxon:9606"}
    assert exported.var_names[0] == exported.raw.var_names[0] == "ENSG00000000001"
    assert (exported.raw.X.format, exported.raw.X.dtype) == ("csr", np.float32)
    assert (adata.layers["counts"][:, 1:] != exported.raw.X).nnz == (adata.X[:, 1:] != exported.X).nnz == 0


def test_cap_layout(adata, tmp_path):
    (tmp_path / "terms.csv").write_text('label,term id,marker_gene_evidence\nMono,CL:3,"gene1; Gene2"\n')
    exported = export_for("cap", "--cap-terms", "terms.csv")
    rows = exported.obs.drop_duplicates("curated").set_index("curated")
    assert rows.loc["Mono", ["organism", "assay"]].tolist() == ["Homo sapiens", "10x 3' v3"]
    assert rows.loc["Mono", "curated--marker_gene_evidence"] == "Gene1, Gene2"
    assert rows.loc["Mono", "curated--cell_ontology_term"] == "CD16-positive monocyte"
    assert rows.loc["B cells", ["curated--category_fullname", "curated--synonyms"]].tolist() == [
        "lymphocyte",
        "B lymphocyte",
    ]
    assert exported.uns["cellannotation_schema_version"] == "1.0.2"


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("NK,CL:9999999,,", "not in the Cell Ontology"),
        ("NK,CL:10,,", "obsolete"),
        ("B cells,CL:15,,", "neither broader nor narrower"),
        ("NK,CL:15,B cell,", "given as 'B cell' with the id CL:15"),
        ("NK,,,CD79A", "'CD79A', which the dataset lacks"),
    ],
)
def test_invalid_table_of_terms_is_refused(adata, tmp_path, row, message):
    (tmp_path / "terms.csv").write_text(f"label,term id,term,marker_gene_evidence\n{row}\n")
    options = ("--curated", "curated", "--cap-terms", "terms.csv")
    assert message in run_cli("export", "cells.h5ad", "-o", "out.h5ad", *options, status=2)
    assert not (tmp_path / "out.h5ad").exists()


def test_invalid_id_in_the_file_blocks_a_submission(adata):
    adata.obs["cell_type_ontology_term_id"] = np.where(adata.obs["cell_type"] == "Mono", "CL:10", "unknown")
    adata.write_h5ad("cells.h5ad")
    assert read_statuses()["terms"] == "invalid"
    assert "obsolete" in run_cli("export", "cells.h5ad", "-o", "out.h5ad", "--schema", "cellxgene", status=2)


def test_ids_that_are_finer_than_a_label_are_kept(adata):
    ids = np.resize(["CL:3", "CL:4"], adata.n_obs)
    adata.obs["cell_type_ontology_term_id"] = ids
    adata.write_h5ad("cells.h5ad")
    expected = adata.obs["cell_type"].astype(str).map({"B cells": "CL:11", "NK": "CL:5"})
    assert list(export_for("cellxgene").obs["cell_type_ontology_term_id"]) == list(
        np.where(expected.isna(), ids, expected)
    )


@pytest.mark.parametrize(
    ("name", "text"),
    [("tissue", "lung (UBERON:0000178)"), ("tissue", "EFO:0009922"), ("sex", "M"), ("author_orcid", "1234")],
)
def test_invalid_field_value_is_refused(name, text):
    with pytest.raises(InputError, match=r"mismatched|invalid"):
        FIELDS[name].parse_value(text)


def test_gene_ids_are_unique_and_unambiguous(tmp_path):
    (table := tmp_path / "ids.csv").write_text("gene_id,gene_name\nENSG0000001,A\nENSG0000002,B\nENSG0000003,B\n")
    var = pd.DataFrame({"id": ["ENSG0000001.4", "ENSG0000001.5", ""]}, ["A", "A2", "B"])
    assert find_gene_ids(var, None).fillna("").tolist() == ["ENSG0000001", "", ""]
    assert find_gene_ids(var[[]], table).fillna("").tolist() == ["ENSG0000001", "", ""]


def test_zarr_uses_only_encodings_that_older_readers_know(adata, tmp_path):
    run_cli("export", "cells.h5ad", "-o", "out.zarr", "--curated", "curated")
    exported = ad.read_zarr("out.zarr")
    assert (exported.X.format, (exported.X != adata.X).nnz) == ("csc", 0)
    assert set(exported.obs["curated_ontology_term_id"]) == {"CL:11", "CL:5", "unknown"}
    assert json.loads((tmp_path / "out.zarr/.zgroup").read_text())["zarr_format"] == 2
    encodings = {json.loads(path.read_text()).get("encoding-type") for path in tmp_path.glob("out.zarr/**/.zattrs")}
    assert not encodings & {"null", "nullable-string-array"}
    run_cli("export", "cells.h5ad", "-o", "out.zarr.zip", "--curated", "curated")
    with zipfile.ZipFile("out.zarr.zip") as archive:
        assert "obs/curated/.zgroup" in archive.namelist()


def test_zarr_replaces_only_a_store(adata, tmp_path):
    arguments = ("export", "cells.h5ad", "-o", "out.zarr", "--curated", "curated")
    (tmp_path / "out.zarr").mkdir()
    assert "no Zarr store" in run_cli(*arguments, "--overwrite", status=2)
    (tmp_path / "out.zarr/.zgroup").touch()
    assert "exists" in run_cli(*arguments, status=2)
    run_cli(*arguments, "--overwrite")
    assert not list(tmp_path.glob("*.partial"))

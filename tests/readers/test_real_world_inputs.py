import anndata as ad
import h5py
import numpy as np
import pandas as pd
import pytest
from helpers import require_shared_file, simulate_dataset
from scipy import sparse
from viewer_client import ViewerClient, write_dataset

import cellplasticity as cp
from cellplasticity.dataset.dataset import Dataset
from cellplasticity.io.readers.gene_sets import load_gene_sets

R_NA = -(2**31)


def log_transform(counts, base=np.e):
    return sparse.csr_matrix(np.log1p(1e4 * (dense := counts.toarray()) / dense.sum(axis=1)[:, None]) / np.log(base))


def simulate_with_gene_names(*genes):
    adata = simulate_dataset()
    adata.var_names = [*genes, *adata.var_names[len(genes) :]]
    return adata


@pytest.mark.parametrize("preamble", ["", "sep=,\n", "My labels,\n", "\ufeff"])
@pytest.mark.parametrize("undecided", ["NA", "", str(R_NA), "<NA>"])
def test_label_file_overrides_only_labelled_cells(preamble, undecided, tmp_path):
    adata, labels = simulate_dataset(), ["Mφ", "IFN-γ", "IL-1β", undecided]
    rows = "".join(f"{cell},{label}\n" for cell, label in zip(adata.obs_names, labels, strict=False))
    (path := tmp_path / "labels.csv").write_text(f"{preamble}index,curated\n{rows}", "utf-8")
    layer = cp.curate(adata, labels=path, column="curated")
    assert list(layer.column("")[:4]) == [*labels[:3], adata.obs["cell_type"].iloc[3]]


@pytest.mark.parametrize("transform", [lambda counts: counts, lambda counts: log_transform(counts, 2)])
def test_mixed_scales_are_rejected(transform):
    adata = simulate_dataset(n_genes=600, depth=900)
    adata.X = sparse.vstack([log_transform(adata.X[:250]), transform(adata.X[250:])], "csr")
    with pytest.raises(cp.InputError, match="different scales"):
        cp.annotate(adata)


def test_r_integer_na_is_read_as_missing(tmp_path):
    adata = simulate_dataset()
    adata.obs["number"] = np.where(np.arange(300) < 9, R_NA, adata.obs["cell_type"].cat.codes.astype(np.int32))
    with h5py.File(path := write_dataset(adata, tmp_path), "r+") as file:
        ad.io.write_elem(file["obs/cell_type"], "codes", adata.obs["number"].to_numpy())
    data = Dataset.open(path)
    assert list(data.get_labels("number").categories) == ["0", "1", "2"]
    assert data.get_labels("number").isna().sum() == data.get_labels("cell_type").isna().sum() == 9


@pytest.mark.parametrize(
    "text",
    [
        '"","p_val","cluster","gene"\n"a",1e-9,"Ery","Gata1"\n"b",1e-8,"Ery","Klf1"\n"c",1e-9,"Mo","Irf8"\n',
        ",group,names,scores\n0,Ery,Gata1,9\n1,Ery,Klf1,8\n2,Mo,Irf8,9\n",
        "Cell type\tMarkers\nEry\tGata1, Klf1\nMo\tIrf8\n",
        "Ery,Mo\nGata1,Irf8\nKlf1,\n",
    ],
)
def test_marker_table_gives_one_set_per_type(text, tmp_path):
    (path := tmp_path / "markers.csv").write_text(text)
    assert load_gene_sets(path, genes=["Gata1", "Klf1", "Irf8"]) == {"Ery": ["Gata1", "Klf1"], "Mo": ["Irf8"]}


@pytest.mark.parametrize("name", ["scvi_normalized", "MAGIC_imputed_data", "smooth"])
def test_measured_values_have_priority_over_denoised(name):
    adata = simulate_dataset(depth=100)
    smooth = adata.to_df().groupby(adata.obs["cell_type"]).transform("mean").to_numpy() + 0.01 * adata.X.toarray()
    adata.layers[name], adata.X = 1e4 * smooth / smooth.sum(axis=1, keepdims=True), log_transform(adata.X)
    assert Dataset.from_anndata(adata).matrix_info.source == "X"


@pytest.mark.parametrize("unit", ["TPM", "FPKM"])
def test_gene_filtered_tpm_is_detected_as_normalised(unit):
    adata = simulate_dataset(n_genes=800, depth=2000)
    per_kilobase = (counts := adata.X.toarray()) / np.random.default_rng(0).lognormal(0.7, 0.6, 800)
    adata.X = 1e6 * per_kilobase / (per_kilobase if unit == "TPM" else counts).sum(axis=1, keepdims=True)
    assert Dataset.from_anndata(adata[:, 100:].copy()).matrix_info.kind == "normalised"


def test_non_gene_features_are_excluded_by_name():
    non_genes = ["ADT-CD3", "AB_CD4", "HTO-1", "CD3|CD3E|AHS0033|pAbO", "ERCC-00002", "NegControlProbe_00042"]
    similar_genes = ["ERCC1", "ABCB1", "ADTRP"]
    assert list(Dataset.from_anndata(simulate_with_gene_names(*non_genes, *similar_genes)).genes[:3]) == similar_genes


def test_genes_match_by_alias_or_compound_name():
    data = Dataset.from_anndata(simulate_with_gene_names("Sfpi1", "CXCL8", "HLA-DRA_ENSG00000204287", "SEPT7"))
    assert list(data.get_gene_indices(["Spi1", "IL8", "HLA-DRA", "SEPTIN7"])) == [0, 1, 2, 3]


def test_exact_gene_name_has_priority_over_alias():
    data = Dataset.from_anndata(simulate_with_gene_names("Spi1", "Sfpi1"))
    assert list(data.get_gene_indices(["Sfpi1", "Spi1"])) == [1, 0]


def test_missing_gene_error_points_to_raw():
    adata = simulate_dataset()
    adata.raw = ad.AnnData(log_transform(adata.X), var=adata.var)
    cp.annotate(adata := adata[:, :100].copy())
    with pytest.raises(cp.InputError, match="raw.X has 'Gene110'"):
        cp.perturb(adata, genes=["Gene110"])


def test_viewer_indexes_genes_by_symbol(tmp_path):
    adata = simulate_dataset()
    adata.var = pd.DataFrame({"feature_name": adata.var_names}, [f"ENSG{number:011}" for number in range(120)])
    viewer = ViewerClient(write_dataset(adata, tmp_path))
    viewer.assert_page_loads()
    assert viewer.schema["annotations"]["var"]["index"] == "feature_name"


def test_seuratdisk_factor_levels_are_decoded():
    data = Dataset.open(require_shared_file("data/odd/pbmc_small_seuratdisk.h5ad"))
    assert list(data.get_labels("letter.idents").categories) == ["A", "B"]

"""Reading of expression values from every matrix layout, storage backend and scale."""

import anndata as ad
import h5py
import numpy as np
import pandas as pd
import pytest
from helpers import require_shared_file, simulate_dataset
from scipy import sparse

from cellplasticity import InputError
from cellplasticity.dataset import expression, matrices
from cellplasticity.dataset.dataset import Dataset, log_normalise

LAYOUTS = {"csr": sparse.csr_matrix, "csc": sparse.csc_matrix, "dense": lambda counts: counts.toarray()}


@pytest.fixture(autouse=True)
def small_chunks(monkeypatch):
    monkeypatch.setattr(matrices, "VALUES_PER_CHUNK", 900)
    monkeypatch.setattr(matrices, "VALUES_PER_PASS", 9_000)
    monkeypatch.setattr(matrices, "MAX_GAP_VALUES", 300)
    monkeypatch.setattr(matrices, "_MIN_DIRECT_READ_VALUES", 500)


def log_transform(counts, base=np.e, total=1e4):
    dense = counts.toarray()
    return sparse.csr_matrix(np.log1p(dense / dense.sum(axis=1, keepdims=True) * total) / np.log(base), dtype="float32")


def standardise_genes(counts):
    dense = log_transform(counts).toarray()
    return (dense - dense.mean(axis=0)) / dense.std(axis=0)


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("storage", ["memory", "file", "gzip", "backed"])
def test_values_are_independent_of_layout(layout, storage, tmp_path):
    adata = simulate_dataset(200, 60, depth=60)
    expected = adata.X.toarray()
    adata.X = LAYOUTS[layout](adata.X.astype(np.int64 if storage == "gzip" else np.float32))
    adata.write_h5ad(tmp_path / "d.h5ad", compression="gzip" if storage == "gzip" else None)
    loaders = {"memory": lambda: adata, "backed": lambda: ad.read_h5ad(tmp_path / "d.h5ad", backed="r")}
    data = Dataset.from_anndata(loaders[storage]()) if storage in loaders else Dataset.open(tmp_path / "d.h5ad")
    rng = np.random.default_rng(0)
    for size in (1, 7, 150, 400, 5):
        rows, genes = rng.integers(200, size=size), rng.permutation(60)[:9]
        assert np.array_equal(data.read_values(rows, genes).toarray(), expected[rows][:, genes])
        if size == 400:
            assert np.array_equal(data.cell_totals, expected.sum(axis=1))
    assert np.array_equal(data.read_values().toarray(), expected)


def test_chunks_cannot_modify_the_dataset(tmp_path):
    adata = simulate_dataset()
    adata.write_h5ad(tmp_path / "d.h5ad")
    expected = adata.X.toarray()
    for data in (Dataset.from_anndata(adata), Dataset.open(tmp_path / "d.h5ad")):
        for _ in range(2):
            for _, block in data.iter_chunks():
                assert not any(array.flags.writeable for array in (block.data, block.indices, block.indptr))
                block.data = -block.data
            data.read_values(np.arange(1)).data[:] = 0
        assert np.array_equal(data.read_values().toarray(), expected)
    assert np.array_equal(adata.X.toarray(), expected)
    assert adata.X.data.flags.writeable


@pytest.mark.parametrize("defect", [None, 0, -1, np.nan, np.inf, "unsorted", "duplicate"])
def test_matrix_in_memory_is_copied_only_to_clean_it(defect):
    adata = simulate_dataset(200, 60, depth=60)
    values = adata.X = adata.X.astype(np.float32)
    if isinstance(defect, str):
        values.indices[-2:] = values.indices[[-1, -2 if defect == "unsorted" else -1]]
    elif defect is not None:
        values.data[-1] = defect
    original, expected = values.copy(), values.toarray()
    expected[~(np.isfinite(expected) & (expected >= 0)).all(axis=1)] = 0
    blocks = [block for _, block in Dataset.from_anndata(adata).iter_chunks()]
    is_shared = [np.shares_memory(block.data, values.data) for block in blocks]
    assert is_shared == [True] * (len(blocks) - 1) + [defect is None]
    assert blocks[-1].nnz == np.count_nonzero(blocks[-1].toarray())
    np.testing.assert_array_equal(blocks[-1].indices, blocks[-1].sorted_indices().indices)
    np.testing.assert_array_equal(sparse.vstack(blocks).toarray(), expected)
    np.testing.assert_array_equal(values.data, original.data)
    np.testing.assert_array_equal(values.indices, original.indices)


@pytest.mark.parametrize("counts_source", ["raw.X", "layers/counts", "layers/umis of mine"])
@pytest.mark.parametrize("transform", [log_transform, standardise_genes])
def test_counts_have_priority_over_processed_values(counts_source, transform):
    adata = simulate_dataset()
    counts = adata.X.copy()
    adata.layers["unspliced"] = (counts > 3).astype(np.float32) * 2
    if counts_source == "raw.X":
        adata.raw = adata.copy()
    else:
        adata.layers[counts_source.removeprefix("layers/")] = counts
    adata.X = transform(counts)
    data = Dataset.from_anndata(adata)
    assert (data.matrix_info.source, data.matrix_info.kind) == (counts_source, "counts")
    assert (data.read_values() != counts).nnz == 0
    assert data.with_matrix("X").matrix_info.source == "X"


@pytest.mark.parametrize("base", [np.e, 2, 10, 5])
@pytest.mark.parametrize("total", [1e3, 1e4, 1e6])
@pytest.mark.parametrize("n_genes", [300, 100])
def test_log_transform_is_inverted(base, total, n_genes):
    adata = simulate_dataset(n_genes=300)
    counts = adata.X.toarray()
    adata.X = log_transform(adata.X, base, total)
    data = Dataset.from_anndata(adata[:, :n_genes].copy())
    assert data.matrix_info.kind == "log"
    expected = (counts / counts.sum(axis=1, keepdims=True) * total)[:, :n_genes]
    assert np.allclose(data.read_values().toarray(), expected, rtol=2e-3)


@pytest.mark.parametrize(
    ("transform", "kind"),
    [
        (lambda x: x * np.random.default_rng(0).uniform(0.93, 1, x.shape), "counts"),
        (lambda x: x * np.random.default_rng(0).uniform(0.5, 1.5, x.shape), "counts"),
        (lambda x: np.random.default_rng(0).poisson(3, x.shape) * (0.9 + np.arange(300) / 1500), "counts"),
        (lambda x: np.log1p(x * np.random.default_rng(0).uniform(1, 3, x.shape)), "log"),
        (lambda x: x / x.sum(axis=1, keepdims=True), "normalised"),
        (lambda x: x / x.sum(axis=1, keepdims=True) * 1e6, "normalised"),
        (lambda x: np.log1p(x), "log"),
        (lambda x: np.log1p(x) / np.log1p(x).std(axis=0), "scaled"),
        (lambda x: x - x.mean(axis=0), "scaled"),
    ],
)
def test_matrix_kind_is_detected(transform, kind):
    adata = simulate_dataset(n_genes=300)
    adata.X = transform(adata.X.toarray())
    assert Dataset.from_anndata(adata).matrix_info.kind == kind


def test_counts_rejects_scaled_matrix():
    adata = simulate_dataset()
    adata.X = standardise_genes(adata.X)
    with pytest.raises(InputError, match="VarID needs counts, and found scaled or centred values in X"):
        Dataset.from_anndata(adata).counts("VarID")


def test_only_invalid_cells_are_zeroed():
    adata = simulate_dataset()
    expected = adata.X.toarray()
    adata.X = expected.copy()
    adata.X[3, 5], adata.X[40, 0], adata.X[41, 119], adata.X[299] = np.nan, np.inf, -1, 0
    expected[[3, 40, 41, 299]] = 0
    data = Dataset.from_anndata(adata)
    assert list(np.flatnonzero(~data.is_usable)) == [3, 40, 41, 299]
    assert np.array_equal(data.read_values().toarray(), expected)


def test_all_nan_gene_invalidates_no_cell():
    adata = simulate_dataset()
    adata.X = standardise_genes(adata.X)
    adata.X[:, 4] = np.nan
    assert Dataset.from_anndata(adata).is_usable.all()


def test_columns_are_reduced_to_distinct_genes():
    var = pd.DataFrame({"feature_types": ["Gene Expression"] * 3 + ["Antibody Capture", "Gene Expression"]})
    var.index = ["CD4", "ACTB", "CD4", "CD4", "chr1:100-200"]
    with pytest.warns(UserWarning, match="not unique"):
        data = Dataset.from_anndata(ad.AnnData(np.array([[1.0, 2, 4, 500, 9]]), var=var))
    assert data.genes == ["CD4", "ACTB"]
    assert data.read_values().toarray().tolist() == [[5, 2]]


@pytest.mark.parametrize(
    ("name", "source", "kind", "label_key"),
    [
        ("odd/pbmc68k_reduced_scaled", "raw.X", "log", "bulk_labels"),
        ("odd/pbmc_small_seuratdisk", "raw.X", "log", "RNA_snn_res.0.8"),
        ("odd/pbmc_small_csc", "X", "scaled", "RNA_snn_res.0.8"),
        ("schlitzer15_dc_progenitors", "X", "log", "cell_type"),
        ("paul15", "X", "counts", "cell_type"),
    ],
)
def test_public_file_contents_are_detected(name, source, kind, label_key):
    data = Dataset.open(require_shared_file(f"data/{name}.h5ad"))
    assert (data.matrix_info.source, data.matrix_info.kind, data.find_label_key()) == (source, kind, label_key)


def write_truncated_dataset(path):
    simulate_dataset().write_h5ad(path)
    path.write_bytes(path.read_bytes()[:30_000])


@pytest.mark.parametrize(
    ("create_file", "message"),
    [
        (write_truncated_dataset, "cut short"),
        (lambda path: path.touch(), "is empty"),
        (lambda path: path.write_text("cell,gene\n" * 100), "not an HDF5"),
        (lambda path: h5py.File(path, "w").close(), "not AnnData"),
        (lambda path: path.mkdir(), "not a file"),
        (lambda path: None, "no such file"),
    ],
)
def test_invalid_dataset_file_is_rejected(tmp_path, create_file, message):
    create_file(path := tmp_path / "cells.h5ad")
    with pytest.raises(InputError, match=message):
        Dataset.open(path)


def test_file_changed_after_opening_is_rejected(tmp_path):
    simulate_dataset().write_h5ad(tmp_path / "d.h5ad")
    data = Dataset.open(tmp_path / "d.h5ad")
    simulate_dataset(seed=1).write_h5ad(tmp_path / "d.h5ad")
    with pytest.raises(InputError, match="changed since it was opened"):
        data.read_values()


def test_summary_from_disk_cache_equals_direct_formulas(tmp_path, monkeypatch):
    adata = simulate_dataset(200, 60, depth=60)
    adata.write_h5ad(path := tmp_path / "cells.h5ad")
    monkeypatch.setattr(expression, "VALUES_PER_CHUNK", 900)
    signatures = Dataset.open(path).cell_signatures
    reopened = Dataset.open(path)
    reopened.matrix_info  # noqa: B018  (reads a sample of rows)
    monkeypatch.delattr(expression.Expression, "_summarise_cells")
    assert sum(len(rows) for rows, _ in Dataset.open(path).iter_chunks()) == adata.n_obs
    monkeypatch.delattr(matrices.RowMajorMatrix, "iter_row_blocks")
    np.testing.assert_array_equal(reopened.cell_totals, adata.X.sum(axis=1).A1)
    np.testing.assert_array_equal(reopened.n_detected_genes, adata.X.getnnz(axis=1))
    np.testing.assert_array_equal(reopened.cell_signatures, signatures)
    assert len(np.unique(signatures)) == adata.n_obs


@pytest.mark.parametrize("is_integer", [True, False])
def test_log_normalise_equals_dense_formula(is_integer):
    counts = simulate_dataset(50, 400, depth=3_000).X.astype(np.float32)
    if not is_integer:
        counts.data *= np.random.default_rng(0).lognormal(size=counts.nnz).astype(np.float32)
    np.testing.assert_allclose(log_normalise(counts).toarray(), log_transform(counts).toarray(), rtol=1e-6)


def test_gene_index_follows_changes_to_var():
    adata = simulate_dataset(50, 60)
    genes = Dataset.from_anndata(adata).genes
    adata.var["feature_types"] = ["Antibody Capture"] + ["Gene Expression"] * 59
    assert Dataset.from_anndata(adata).genes == genes[1:]
    adata.var_names = [*genes[:-1], "Gata1"]
    assert Dataset.from_anndata(adata).genes == [*genes[1:-1], "Gata1"]
    del adata.var["feature_types"]
    assert Dataset.from_anndata(adata).genes == [*genes[:-1], "Gata1"]

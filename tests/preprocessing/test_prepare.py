import gzip
import shutil
import tarfile

import anndata as ad
import h5py
import loompy
import numpy as np
import pandas as pd
import pytest
from helpers import require_shared_file, simulate_dataset
from scipy import io, sparse
from sklearn.metrics import adjusted_rand_score
from sklearn.neighbors import NearestNeighbors

import cellplasticity as cp
from cellplasticity.dataset.dataset import Dataset
from cellplasticity.preprocessing.discovery import find_samples
from cellplasticity.preprocessing.quality import assess_barcodes
from cellplasticity.preprocessing.sample_readers import read_sample

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def simulate_sample(seed=0, n_cells=90):
    adata = simulate_dataset(n_cells, seed=seed, intermediate_fraction=0)
    adata.obs = adata.obs[["cell_type"]]
    return adata


def write_triplet(adata, directory, prefix="", genes="features.tsv.gz"):
    directory.mkdir(parents=True, exist_ok=True)
    with gzip.open(directory / f"{prefix}matrix.mtx.gz", "wb") as file:
        io.mmwrite(file, adata.X.T.astype(int))
    features = pd.DataFrame({"id": [f"ENSG{n:011}" for n in range(adata.n_vars)], "name": adata.var_names})
    features.assign(kind="Gene Expression").to_csv(directory / f"{prefix}{genes}", sep="\t", header=False, index=False)
    pd.Series(adata.obs_names).to_csv(directory / f"{prefix}barcodes.tsv.gz", header=False, index=False)
    return directory


def write_10x_h5(adata, path):
    with h5py.File(path, "w") as file:
        parts = {"data": adata.X.data.astype(np.int32), "indices": adata.X.indices, "indptr": adata.X.indptr}
        names = np.array(adata.var_names, "S")
        parts |= {"shape": adata.shape[::-1], "barcodes": np.array(adata.obs_names, "S")}
        parts |= {"features/name": names, "features/id": names, "features/genome": [b"GRCh38"] * len(names)}
        for name, values in (parts | {"features/feature_type": [b"Gene Expression"] * len(names)}).items():
            file[f"matrix/{name}"] = values
    return path


def write_mudata(adata, path):
    with h5py.File(path, "w") as file:
        ad.io.write_elem(file, "mod", {"prot": adata[:, :3].copy(), "rna": adata})
        ad.io.write_elem(file, "obs", pd.DataFrame({"site": "gut"}, adata.obs_names))
    return path


def write_loom(adata, path):
    rows, columns = {"Gene": np.array(adata.var_names, object)}, {"CellID": np.array(adata.obs_names, object)}
    loompy.create(str(path), adata.X.T.toarray(), rows, columns)
    return path


def write_archive(adata, path):
    with tarfile.open(path, "w") as archive:
        for file in write_triplet(adata, path.with_name("loose"), "GSM1_wt_").iterdir():
            archive.add(file, file.name)
    return path


def make_file_writer(write, name):
    return lambda adata, directory: (write(adata, directory / name), directory / name)[1]


def write_r_table(adata, path):
    path.write_text("Counts of GSE1\n" + adata.to_df().T.to_csv(sep="\t", index_label=False))


FORMAT_WRITERS = {
    "10x directory": lambda adata, directory: write_triplet(
        adata, directory / "s1/outs/filtered_feature_bc_matrix"
    ).parents[1],
    "Cell Ranger 2": lambda adata, directory: write_triplet(adata, directory / "s1", genes="genes.tsv"),
    "GEO triplet": lambda adata, directory: write_triplet(adata, directory, "GSM1_wt_") / "GSM1_wt_matrix.mtx.gz",
    "GEO archive": make_file_writer(write_archive, "GSE1_RAW.tar"),
    "10x h5": make_file_writer(write_10x_h5, "filtered_feature_bc_matrix.h5"),
    "genes in rows": make_file_writer(lambda adata, path: adata.to_df().T.to_csv(path), "counts.csv.gz"),
    "cells in rows": make_file_writer(lambda adata, path: adata.to_df().to_csv(path, sep=";", decimal=","), "s.csv"),
    "R's table": make_file_writer(write_r_table, "s.txt"),
    "loom": make_file_writer(write_loom, "s.loom"),
    "zarr": make_file_writer(ad.AnnData.write_zarr, "s.zarr"),
    "MuData": make_file_writer(write_mudata, "s.h5mu"),
    "h5ad": make_file_writer(ad.AnnData.write_h5ad, "s.h5ad"),
}


@pytest.mark.parametrize("format_name", FORMAT_WRITERS)
def test_counts_are_independent_of_format(format_name, tmp_path):
    (scratch := tmp_path / "scratch").mkdir()
    (sample_file,) = find_samples([FORMAT_WRITERS[format_name](adata := simulate_sample(), tmp_path)], scratch)
    assert read_sample(sample_file.path).to_df().astype(int).equals(adata.to_df().astype(int))


@pytest.mark.parametrize("format_name", ["zarr", "MuData"])
def test_container_format_opens_without_prepare(format_name, tmp_path):
    expected = cp.annotate((adata := simulate_sample()).copy()).tables["phc"]
    pd.testing.assert_frame_equal(cp.annotate(FORMAT_WRITERS[format_name](adata, tmp_path)).tables["phc"], expected)


@pytest.mark.parametrize("format_name", ["10x directory", "GEO triplet", "10x h5", "genes in rows", "loom"])
def test_raw_source_error_includes_prepare_command(format_name, tmp_path):
    source = FORMAT_WRITERS[format_name](simulate_sample(), tmp_path)
    with pytest.raises(cp.InputError, match=f"cellplasticity prepare {source} -o"):
        cp.annotate(source)


@pytest.fixture(scope="module")
def prepared(tmp_path_factory):
    """The result and the output path of `prepare` on four GEO samples with a sample sheet."""
    directory = tmp_path_factory.mktemp("prepared")
    for seed in range(4):
        write_triplet(simulate_sample(seed), directory / "geo", f"GSM{seed}_run_")
    sheet = "My samples\nSample ID;Genotype;Sex\nGSM2;KO;f\ngsm0;WT;f\n\nGSM1;wt;m\nGSM3;KO;m\n"
    (directory / "sheet.csv").write_text(sheet)
    output = directory / "out.h5ad"
    return cp.prepare(directory / "geo", output, samples=directory / "sheet.csv"), output


def test_counts_are_concatenated_unchanged(prepared):
    adata, _ = prepared
    assert (sparse.vstack([simulate_sample(seed).X for seed in range(4)]) != adata.X).nnz == 0


def test_sheet_assigns_conditions(prepared):
    adata, _ = prepared
    assert list(adata.obs["condition"][::90]) == ["WT", "WT", "KO", "KO"]


def test_clusters_recover_types_after_batch_correction(prepared):
    adata, _ = prepared
    assert "X_pca_harmony" in adata.obsm
    truth = np.concatenate([simulate_sample(seed).obs["cell_type"] for seed in range(4)])
    assert adjusted_rand_score(truth, adata.obs["cluster"]) > 0.95


def test_output_files_are_written(prepared):
    adata, output = prepared
    assert ad.read_h5ad(output).obs.equals(adata.obs)
    assert output.with_name("out_qc.png").stat().st_size > 10_000


def test_manifest_passes_the_design_to_annotate(prepared, tmp_path):
    _, output = prepared
    path = shutil.copytree(output.parent, tmp_path / "copy") / output.name
    cp.label(path, markers={"A": ["Gene1", "Gene2"], "B": ["Gene11", "Gene12"], "C": ["Gene21", "Gene22"]})
    comparison = cp.annotate(path, label_key="cp_label").tables["comparison"]
    assert set(comparison["condition"]) == {"KO"}
    assert set(comparison["type_a"]) == {"A", "B"}


def test_existing_output_is_not_overwritten(prepared):
    _, output = prepared
    with pytest.raises(cp.InputError, match="exists"):
        cp.prepare(output.with_name("geo"), output)


def test_qc_verdicts_match_simulated_barcodes():
    rng, adata = np.random.default_rng(0), simulate_dataset(300, n_genes=1500, depth=5000, intermediate_fraction=0)
    counts = adata.X.toarray()
    ambient = counts.sum(axis=0, dtype=float) / counts.sum(dtype=float)
    counts[:5, -3:] = 1500
    counts[5:10] *= 10 * (np.arange(1500) < 30)
    small = rng.multinomial(450, rng.dirichlet(np.full(1500, 1.0)) * (np.arange(1500) < 1497) / 1.001, 20)
    empty = np.array([rng.multinomial(depth, ambient) for depth in [*rng.integers(1, 90, 2000), *range(200, 400)]])
    genes = pd.DataFrame(index=[*adata.var_names[:-3], "MT-CO1", "MT-ND1", "MT-CYB"])
    data = Dataset.from_anndata(
        ad.AnnData(sparse.csr_matrix(np.vstack([counts, small, empty]), dtype=np.float32), var=genes)
    )
    verdicts = assess_barcodes(data, np.zeros(data.n_cells, int))["qc_verdict"].to_numpy()
    assert set(verdicts[:5]) == {"high mitochondrial share"} and set(verdicts[5:10]) == {"few genes"}
    assert set(verdicts[10:300]) == {"passed"}
    assert "empty droplet" not in verdicts[300:320] and set(verdicts[320:]) == {"empty droplet"}


@pytest.fixture(scope="module")
def source_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("sources")
    simulate_sample().write_h5ad(directory / "counts.h5ad")
    log_sample = simulate_sample(1)
    log_sample.X = log_sample.X.log1p()
    log_sample.write_h5ad(directory / "log.h5ad")
    (write_triplet(simulate_sample(), directory / "no_barcodes") / "barcodes.tsv.gz").unlink()
    truncated = write_triplet(simulate_sample(), directory / "truncated") / "matrix.mtx.gz"
    truncated.write_bytes(truncated.read_bytes()[:500])
    (directory / "empty").mkdir()
    return directory


@pytest.mark.parametrize(
    ("sources", "message"),
    [
        (["counts.h5ad", "log.h5ad"], "different scales"),
        (["counts.h5ad", "counts.h5ad"], "given twice"),
        (["no_barcodes"], "needs a file barcodes.tsv"),
        (["truncated"], "cut short"),
        (["empty"], "holds no matrix"),
        (["seurat.rds"], r'readRDS\("seurat.rds"\)'),
    ],
)
def test_invalid_sources_are_rejected(source_directory, sources, message):
    with pytest.raises(cp.InputError, match=message):
        cp.prepare([source_directory / source for source in sources])


def test_source_is_rejected_as_output(source_directory):
    with pytest.raises(cp.InputError, match="never written"):
        cp.prepare(source_directory / "counts.h5ad", source_directory / "counts.h5ad", overwrite=True)


def test_batch_correction_mixes_platforms_within_cell_lines():
    adata = cp.prepare(require_shared_file("data/cellbench_singles.h5ad"))

    def compute_neighbour_agreement(obsm_key, column):
        values, neighbours = adata.obs[column].to_numpy(), NearestNeighbors(n_neighbors=15).fit(adata.obsm[obsm_key])
        return np.mean(values[neighbours.kneighbors()[1]] == values[:, None])

    expected_agreement = (
        adata.obs.groupby("cell_type")["batch"]
        .transform(lambda batches: (batches.value_counts(True) ** 2).sum())
        .mean()
    )
    before, after = (
        compute_neighbour_agreement(obsm_key, "batch") - expected_agreement for obsm_key in ("X_pca", "X_pca_harmony")
    )
    assert after < before / 2 and compute_neighbour_agreement("X_pca_harmony", "cell_type") > 0.97


def test_batch_specific_type_stays_separate():
    adata = simulate_dataset(600, intermediate_fraction=0)
    adata.obs["batch"] = np.where((adata.obs["cell_type"] == "A") | (np.arange(600) < 100), "first", "second")
    assert adjusted_rand_score(adata.obs["cell_type"], cp.prepare(adata, resolution=0.3).obs["cluster"]) > 0.95


TABLE = "gene,AAACCTGAGT,AAACCTGCGT\nACTB,1,0\nGAPDH,2,5\nLYZ,4,4\n"


@pytest.mark.parametrize(
    "text",
    [
        TABLE + "Total,7,9\n",
        TABLE + "__no_feature,70,90\n",
        TABLE.replace(",", ", "),
        TABLE.replace("\n", ",note\n"),
        TABLE.replace("\n", ",\n"),
    ],
)
def test_text_matrix_ignores_non_count_content(text, tmp_path):
    (path := tmp_path / "counts.csv").write_text(text)
    expected = {"AAACCTGAGT": {"ACTB": 1, "GAPDH": 2, "LYZ": 4}, "AAACCTGCGT": {"ACTB": 0, "GAPDH": 5, "LYZ": 4}}
    assert read_sample(path).to_df().to_dict("index") == expected


@pytest.mark.parametrize("value", ["", "NA", "#DIV/0!", "about 2"])
def test_non_numeric_value_is_rejected(value, tmp_path):
    (path := tmp_path / "counts.csv").write_text(TABLE.replace("2", value))
    with pytest.raises(cp.InputError, match="'GAPDH' under 'AAACCTGAGT'"):
        read_sample(path)


@pytest.mark.parametrize(("separator", "mark"), [(";", "."), (";", ","), ("\t", ",")])
def test_ambiguous_thousands_separator_is_rejected(separator, mark, tmp_path):
    (path := tmp_path / "counts.csv").write_text(TABLE.replace(",", separator).replace("2", f"1{mark}200"))
    with pytest.raises(cp.InputError, match="could be a decimal or thousands"):
        read_sample(path)


@pytest.mark.parametrize(("separator", "mark"), [(";", "."), (";", ","), ("\t", ",")])
def test_unambiguous_decimal_determines_the_mark(separator, mark, tmp_path):
    text = TABLE.replace(",", separator).replace("2", f"1{mark}200").replace("5", f"0{mark}5")
    (path := tmp_path / "counts.csv").write_text(text)
    np.testing.assert_allclose(read_sample(path).to_df()["GAPDH"], [1.2, 0.5])


def test_gene_named_nan_is_read(tmp_path):
    (path := tmp_path / "counts.csv").write_text(TABLE.replace("LYZ", "nan"))
    assert list(read_sample(path).var_names) == ["ACTB", "GAPDH", "nan"]


def test_unnamed_row_is_rejected(tmp_path):
    (path := tmp_path / "counts.csv").write_text(TABLE.replace("LYZ", ""))
    with pytest.raises(cp.InputError, match="row without a name"):
        read_sample(path)

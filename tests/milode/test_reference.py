"""Agreement with miloDE 0.1.0, miloR 2.5.1 and edgeR 3 on the Tal1 chimeras."""

import anndata as ad
import numpy as np
import pandas as pd
import pytest

import cellplasticity as cp
from cellplasticity.analyses.milode.neighbourhoods import (
    build_neighbourhood_matrix,
    refine_index_cells,
    solve_set_cover,
)
from cellplasticity.numerics.neighbours import build_symmetric_graph, find_nearest_neighbours

DESIGN = {"condition_key": "condition", "control": "WT", "sample_key": "sample", "use_rep": "X_pca_corrected"}


@pytest.fixture(scope="module")
def read_expected(shared):
    return lambda name: pd.read_csv(shared / f"expected/milode/{name}.csv.gz")


@pytest.fixture
def chimera(shared):
    return ad.read_h5ad(shared / "data/tal1_chimera.h5ad")


@pytest.fixture(scope="module")
def neighbours(shared):
    points = ad.read_h5ad(shared / "data/tal1_chimera.h5ad").obsm["X_pca_corrected"][:, :30]
    return find_nearest_neighbours(points, 20).indices


def test_index_cell_refinement_matches_milode(chimera, neighbours, read_expected):
    get_rows, sampling = chimera.obs_names.get_indexer, read_expected("sampling")
    refined = refine_index_cells(neighbours, get_rows(sampling.sampled_cell))
    assert list(refined) == list(get_rows(sampling.refined_cell))


def test_membership_matches_milode(chimera, neighbours, read_expected):
    graph, index_cells = (
        build_symmetric_graph(neighbours),
        chimera.obs_names.get_indexer(read_expected("nhoods").index_cell),
    )
    expected = read_expected("membership").set_index("cell").loc[chimera.obs_names]
    np.testing.assert_array_equal(build_neighbourhood_matrix(graph, index_cells, 2).toarray(), expected)


def test_set_cover_matches_milode_up_to_ties(chimera, neighbours, read_expected):
    graph = build_symmetric_graph(neighbours)
    candidates, index_cells = (
        chimera.obs_names.get_indexer(read_expected(name).index_cell) for name in ("candidates", "nhoods")
    )
    # miloDE breaks ties by the order of a hash table, so only 15 of the 22 index cells are the same.
    selected = solve_set_cover(graph, candidates, 2)
    assert (len(selected), len(set(selected) & set(index_cells))) == (22, 15)
    covered = [build_neighbourhood_matrix(graph, cells, 2).getnnz(axis=1) > 0 for cells in (selected, candidates)]
    np.testing.assert_array_equal(*covered)


@pytest.fixture(scope="module")
def published_run(shared, read_expected):
    """Return (adata, layer) of the published test on miloDE's own neighbourhoods."""
    adata = ad.read_h5ad(shared / "data/tal1_chimera.h5ad")
    adata.obsm["nhoods"] = read_expected("membership").set_index("cell").loc[adata.obs_names]
    return adata, cp.milode(adata, nhoods_key="nhoods", abundance_weights="overlap", published_test=True, **DESIGN)


def test_expression_matches_edger(published_run, read_expected):
    chimera, layer = published_run
    actual = layer.tables["de"].astype({"gene": str})
    actual = actual.assign(gene=actual.gene.map(chimera.var.ensembl_id), nhood=actual.nhood + 1)
    merged = actual.merge(read_expected("de_edger3").query("tested == 1"), on=["nhood", "gene"], suffixes=("", "_r"))
    assert len(merged) == len(actual) == 5736
    assert np.corrcoef(merged.log_fc, merged.logFC)[0, 1] > 0.99999
    for column in ("fdr_genes", "fdr_nhoods"):
        is_called, is_called_by_edger = merged[column] < 0.1, merged[f"{column}_r"] < 0.1
        assert (is_called & is_called_by_edger).sum() / (is_called | is_called_by_edger).sum() > 0.99


def test_untested_neighbourhoods_match_milode(published_run):
    _, layer = published_run
    untested = layer.tables["expression"].query("not tested")
    assert list(untested.nhood + 1) == [4, 15, 17]
    assert set(untested.reason) == {"no sample of Tal1_KO"}


def test_second_order_abundance_matches_milo(published_run, read_expected):
    _, layer = published_run
    assert_same_abundance(layer, read_expected("da_milode_nhoods"))


def test_first_order_abundance_matches_milo(chimera, neighbours, read_expected):
    expected = read_expected("da_milo_nhoods")
    graph = build_symmetric_graph(neighbours)
    chimera.obsm["nhoods"] = build_neighbourhood_matrix(graph, chimera.obs_names.get_indexer(expected.index_cell), 1)
    layer = cp.milode(chimera, nhoods_key="nhoods", abundance_weights="overlap", expression=False, **DESIGN)
    assert_same_abundance(layer, expected)
    assert "de" not in layer.tables


def assert_same_abundance(layer, expected):
    actual = layer.tables["abundance"]
    np.testing.assert_allclose(actual.log_fc, expected.logFC, atol=0.01)
    # Rounding splits tied ratios in edgeR's TMM, and with so few rows that moves the prior by several per cent.
    for actual_values, expected_values in ((actual.p_value, expected.p), (actual.fdr_nhoods, expected.spatial_fdr)):
        assert np.corrcoef(np.log(actual_values), np.log(expected_values))[0, 1] > 0.995
        assert np.median(np.abs(np.log10(actual_values / expected_values))) < 0.03


def test_tal1_knockout_depletes_blood_progenitors(chimera):
    abundance = cp.milode(chimera, **DESIGN).tables["abundance"]
    blood = abundance[abundance.cell_type == "Blood progenitors 2"]
    assert len(blood) and (blood.log_fc < -3).all() and (blood.fdr_nhoods < 0.01).all()
    by_type = chimera.obs.groupby("cell_type", observed=True).cp_milode_abundance.median()
    assert by_type["Blood progenitors 2"] < -3 < -1 < by_type["Neural crest"]


def test_confounded_covariate_is_named_in_error(chimera):
    with pytest.raises(cp.InputError, match="confounded with 'sex'"):
        cp.milode(chimera, covariates=["stage", "sex"], **DESIGN)


@pytest.fixture
def shuffled(chimera):
    columns = ["sample", "condition"]
    chimera.obs[columns] = chimera.obs[columns].sample(frac=1, random_state=0).to_numpy()
    return chimera


def test_default_p_values_are_conservative_on_shuffled_samples(shuffled):
    de = cp.milode(shuffled, **DESIGN).tables["de"]
    assert all((de.p_value < level).mean() <= level for level in (0.05, 0.01, 0.001))


def test_published_p_values_are_calibrated_on_shuffled_samples(shuffled):
    de = cp.milode(shuffled, published_test=True, **DESIGN).tables["de"]
    assert 0.03 < (de.p_value < 0.05).mean() < 0.07
    assert 0.4 < de.p_value.median() < 0.6


@pytest.mark.parametrize("is_stored", [True, False])
def test_default_embedding_is_batch_corrected(chimera, is_stored):
    if not is_stored:
        del chimera.obsm["X_pca_corrected"]
    layer = cp.milode(chimera, condition_key="condition", expression=False)
    assert ("X_pca_corrected" if is_stored else "aligned over samples") in layer.notes[0]
    by_type = layer.tables["abundance"].groupby("cell_type", observed=True)["log_fc"]
    assert by_type.max()["Blood progenitors 2"] < -3 and by_type.agg(lambda v: v.abs().max())["Neural crest"] < 1

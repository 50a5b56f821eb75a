import anndata as ad
import numpy as np
import pandas as pd
import pytest
from helpers import require_shared_file, simulate_dataset
from scipy import sparse

import cellplasticity as cp
from cellplasticity.analyses.raceid.filtering import filter_cells
from cellplasticity.dataset.dataset import Dataset
from cellplasticity.engine.workspace import Workspace
from cellplasticity.plotting.render import render_figure


def simulate_three_lineages(n_cells=300, depth=3000):
    """Simulate stem cells and three branches, each of which upregulates a different block of 30 genes."""
    rng = np.random.default_rng(0)
    branch, time = np.arange(n_cells) % 3, np.where(rng.random(n_cells) < 0.3, 0, rng.random(n_cells))
    rates = rng.lognormal(0, 1, 400) * np.exp(2.5 * time[:, None] * (np.arange(400) // 30 == branch[:, None]))
    rates *= depth * rng.uniform(1, 2, (n_cells, 1)) / rates.sum(axis=1, keepdims=True)
    adata = ad.AnnData(sparse.csr_matrix(rng.poisson(rates), dtype=np.float32))
    adata.var_names = [f"Gene{number}" for number in range(400)]
    adata.obs["time"], adata.obs["cell_type"] = time, np.where(time < 0.35, "stem", np.array(["A", "B", "C"])[branch])
    adata.obsm["X_umap"] = time[:, None] * np.column_stack([np.cos(2 * branch), np.sin(2 * branch)])
    return adata


@pytest.fixture(scope="module", params=[(200, 300), (200, 30_000), (2000, 1000)], ids=["shallow", "deep", "many_cells"])
def scored_obs(request):
    n_cells, depth = request.param
    adata = simulate_three_lineages(n_cells, depth)
    cp.stemid(adata, n_downsamplings=3 if n_cells < 1000 else None)
    return adata.obs


def test_root_has_highest_score(scored_obs):
    score = scored_obs["cp_stemid_score"]
    assert scored_obs["time"][score == score.max()].mean() < 0.2


def test_entropy_decreases_with_time(scored_obs):
    assert scored_obs["cp_stemid_entropy"].corr(scored_obs["time"]) < -0.8


@pytest.fixture(scope="module")
def labelled_run():
    adata = simulate_three_lineages()
    adata.obs.loc[adata.obs_names[:5], "cell_type"] = "unknown"
    return adata, cp.stemid(adata, label_key="cell_type", branch="stem, B", with_phc=True, n_downsamplings=3)


def test_stem_type_ranks_first_with_label_key(labelled_run):
    _, layer = labelled_run
    assert layer.table("scores").loc[0, ["cluster", "links", "top_share"]].tolist() == ["stem", 3, 1]


def test_score_is_links_times_delta_entropy(labelled_run):
    _, layer = labelled_run
    scores = layer.table("scores")
    assert scores["score"].equals(scores["links"] * scores["delta_entropy"])


def test_unlabelled_cells_have_only_entropy(labelled_run):
    _, layer = labelled_run
    assert layer.obs.iloc[:5].notna().sum().to_dict() == {name: 5 * name.endswith("entropy") for name in layer.obs}


def test_branch_position_correlates_with_time(labelled_run):
    adata, layer = labelled_run
    assert layer.column("branch").corr(adata.obs["time"]) > 0.9


def test_last_module_contains_branch_genes(labelled_run):
    adata, layer = labelled_run
    modules = layer.table("modules")
    assert set(modules["gene"][modules["module"] == modules["module"].max()]) == set(adata.var_names[30:60])


def test_phc_comparison_links_only_stem_pairs(labelled_run):
    _, layer = labelled_run
    comparison = layer.table("phc_comparison")
    assert (comparison["link_score"] > 0).tolist() == (comparison[["type_a", "type_b"]] == "stem").any(axis=1).tolist()


def test_all_figures_render(labelled_run):
    adata, layer = labelled_run
    for figure in layer.figures:
        assert render_figure(Workspace.from_anndata(adata).draw_figure("stemid_phc", figure), "png", dpi=30)


@pytest.fixture(scope="module")
def outlier_run():
    """A dataset without an embedding, whose first four cells overexpress five genes."""
    adata = simulate_three_lineages()
    counts = adata.X.toarray()
    counts[:4, -5:] += 0.06 * counts[:4].sum(axis=1, keepdims=True) // 1
    adata.X = sparse.csr_matrix(counts)
    del adata.obsm["X_umap"]
    return adata, cp.stemid(adata, n_clusters=3, n_downsamplings=1)


def test_outliers_form_separate_cluster(outlier_run):
    _, layer = outlier_run
    assert (layer.column("outlier_p")[:4] < 1e-3).all()
    assert not set(layer.column("cluster")[:4]) & set(layer.column("cluster")[4:])


def test_tree_renders_without_embedding(outlier_run):
    adata, _ = outlier_run
    assert render_figure(Workspace.from_anndata(adata).draw_figure("stemid", "tree"), "png", dpi=30)


@pytest.fixture
def adata_with_shallow_cells():
    adata = simulate_three_lineages()
    adata.X[:3] /= 50
    return adata


def test_filtered_cells_have_missing_values(adata_with_shallow_cells):
    layer = cp.stemid(adata_with_shallow_cells, n_downsamplings=1)
    assert layer.column("entropy").isna().tolist() == [True] * 3 + [False] * 297


def test_result_is_independent_of_gene_order(adata_with_shallow_cells):
    adata = adata_with_shallow_cells
    shuffled = adata[:, np.random.default_rng(0).permutation(adata.n_vars)].copy()
    pd.testing.assert_frame_equal(cp.stemid(adata, n_downsamplings=1).obs, cp.stemid(shuffled, n_downsamplings=1).obs)


@pytest.mark.parametrize("name", ["VarID", "StemID"])
@pytest.mark.parametrize("kind", ["normalised", "log", "scaled"])
def test_non_count_matrix_is_rejected(name, kind):
    adata = simulate_dataset()
    normalised = adata.X.toarray() / adata.X.sum(axis=1).A * 1e4
    logged = np.log1p(normalised)
    adata.X = {"normalised": normalised, "log": logged, "scaled": (logged - logged.mean(0)) / logged.std(0)}[kind]
    with pytest.raises(cp.InputError, match=f"{name} needs counts, and found .*{kind}"):
        getattr(cp, name.lower())(adata)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"n_clusters": 4, "label_key": "cell_type"}, "give one"),
        ({"n_clusters": 4, "with_phc": True}, "give one"),
        ({"method": "stemid2"}, "does not downsample"),
        ({"n_clusters": 100}, "Lower n_clusters"),
        ({"min_cluster_size": 500}, "Lower min_cluster_size"),
        ({"label_key": "cell_type", "branch": "A, D"}, "branch names 'D'"),
        ({"label_key": "cell_type", "branch": "A"}, "two or more"),
    ],
)
def test_invalid_parameters_raise_input_error(options, message):
    with pytest.raises(cp.InputError, match=message):
        cp.stemid(simulate_dataset(90), n_downsamplings=1, **options)


def test_large_dataset_links_only_adjacent_types():
    adata = simulate_dataset(8000, 200, tuple("ABCDEFGH"), depth=1000, intermediate_fraction=0.3, bidirectional=True)
    links = cp.stemid(adata, label_key="cell_type").tables["links"].query("significant")
    steps = (links["from"].map(ord).astype(int) - links["to"].map(ord).astype(int)) % 8
    assert len(links) >= 8 and steps.isin([1, 7]).all()


def test_links_are_fdr_adjusted_unless_threshold_is_set():
    cells = ad.read_h5ad(require_shared_file("data/kang18_ifnb.h5ad"))
    default, published = (
        cp.stemid(cells.copy(), n_downsamplings=1, link_threshold=threshold).tables["links"]
        for threshold in (None, 0.01)
    )
    assert published["significant"].equals((published["p_enriched"] < 0.01) & (published["count"] >= 3))
    assert default["significant"].equals(published["significant"] & (published["p_adjusted"] < 0.05))
    assert 0 < default["significant"].sum() < published["significant"].sum()


def test_depth_filter_retains_shallow_progenitors():
    cells = ad.read_h5ad(require_shared_file("data/paul15.h5ad"))
    filtered_rows = filter_cells(Dataset.from_anndata(cells), None, "StemID", published_min_counts=3000).rows
    shares = cells.obs["cell_type"].iloc[filtered_rows].value_counts() / cells.obs["cell_type"].value_counts()
    assert shares["MEP"] > 0.8 and shares.min() > 0.5

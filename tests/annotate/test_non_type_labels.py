"""Labels that name no type, and types of one cell, are reported and not learned."""

import anndata as ad
import numpy as np
import pytest
from helpers import simulate_dataset

import cellplasticity as cp
from cellplasticity.dataset.labels import is_non_type_label

pytestmark = pytest.mark.filterwarnings("ignore::cellplasticity.PlasticityWarning")

NON_TYPE_LABELS = (
    *("Ambiguous", "low quality", "junk", "Low-quality cells", "unassigned_2", "lowQC", "debris", "Doublet (T/B)"),
    *("not determined", "NotAssigned", "Unknown cells", "12: unknown", "c7_Junk", "n.d.", "?", "(none)", "multiplets"),
    *("T_B_doublets", "TcellDoublet2", "NK (low quality)", "LowQuality", "dead/dying", "high-mito", "QC_fail", "-1"),
    *("likely debris", "empty droplets", "to remove", "Unidentified cluster 3", "low nCount", "Ambient RNA"),
)
TYPE_LABELS = (
    *("unknown progenitor", "Low-density neutrophil", "double negative T", "Undifferentiated", "Double-positive"),
    *("unclassified endocrine", "Unknown T", "debris-clearing macrophage", "non-doublet", "Non-classical monocyte"),
    *("CD56 low", "Unswitched memory B", "null cell adenoma", "Other", "NK", "ND1", "1", "c2", "cluster 3", "cells"),
    *("-", "T細胞", "Multipotent", "Nucleus ambiguus"),
)


@pytest.mark.parametrize("label", NON_TYPE_LABELS)
def test_non_type_label_is_recognised(label):
    assert is_non_type_label(label)


@pytest.mark.parametrize("label", TYPE_LABELS)
def test_type_label_is_kept(label):
    assert not is_non_type_label(label)


def create_dataset():
    """Return types A, B and C, with 30 cells relabelled "Ambiguous", 10 "unassigned" and one "Rare"."""
    adata = simulate_dataset()
    labels = adata.obs["cell_type"].to_numpy(object, copy=True)
    labels[:30], labels[30:40], labels[40] = "Ambiguous", "unassigned", "Rare"
    adata.obs["cell_type"] = labels
    return adata


def get_notes_by_code(layer):
    return {note.code: note for note in layer.notes}


@pytest.fixture(scope="module", params=["own_labels", "reference", "saved_model"])
def layer(request, tmp_path_factory):
    if request.param == "own_labels":
        return cp.annotate(create_dataset())
    reference = create_dataset()
    if request.param == "saved_model":
        cp.fit(reference).save(reference := tmp_path_factory.mktemp("models") / "model.h5")
    return cp.annotate(simulate_dataset(seed=1), reference=reference)


def test_only_types_are_learned(layer):
    assert layer.info["types"] == ["A", "B", "C"]


def test_each_ignored_label_is_reported_with_its_reason(layer):
    notes = get_notes_by_code(layer)
    assert "'Ambiguous', 'unassigned'." in notes["non_type_labels"]
    assert "'Rare'." in notes["single_cell_types"]
    assert not notes.keys() & {"type_not_learned", "rare_types"}


def test_cells_with_ignored_labels_are_scored():
    layer = cp.annotate(create_dataset())
    true_types = simulate_dataset().obs["cell_type"].to_numpy(object)
    assert (layer.column("pred").to_numpy(object) == true_types)[:41].mean() > 0.8
    assert layer.tables["confusion"].query("label == 'Ambiguous'")["n_cells"].sum() == 30
    assert set(layer.tables["proportions"]["type"]) == {"A", "B", "C", "unknown"}


def test_type_size_is_counted_among_control_cells():
    adata = simulate_dataset()
    control = adata.obs["condition"].iloc[0]
    is_control = (adata.obs["condition"] == control).to_numpy()
    labels = adata.obs["cell_type"].to_numpy(object, copy=True)
    labels[[0, *np.flatnonzero(~is_control)[:10]]] = "Rare"
    labels[np.flatnonzero(~is_control)[10:20]] = "Induced"
    adata.obs["cell_type"] = labels
    notes = get_notes_by_code(cp.annotate(adata, condition_key="condition", control=control))
    assert "one control cell each, so they were not learned: 'Rare'." in notes["single_cell_types"]
    assert "no type 'Induced'," in notes["type_not_learned"]


def test_coarser_level_ignores_non_type_labels():
    adata = simulate_dataset()
    parents = adata.obs["cell_type"].astype(str).map({"A": "AB", "B": "AB", "C": "Ambiguous"}).to_numpy(object)
    adata.obs["lineage"] = np.where(np.arange(adata.n_obs) < 20, "low quality", parents)
    assert cp.fit(adata, ["lineage", "cell_type"]).levels == {"lineage": ["AB", "AB", "C"]}


def test_error_for_too_few_types_names_ignored_labels():
    with pytest.raises(cp.InputError, match=r"only one cell type, 'A', apart from .*\('junk'\)"):
        cp.annotate(simulate_dataset(types=("A", "junk")), label_key="cell_type")


@pytest.mark.parametrize("label", ["unknown", "low quality"])
def test_cells_below_depth_cutoff_are_excluded_from_phc(label):
    adata = ad.concat([simulate_dataset(), simulate_dataset(40, depth=30, seed=2)], index_unique="-")
    adata.obs["cell_type"] = [*adata.obs["cell_type"][:300], *[label] * 40]
    cp.annotate(adata)
    assert list(np.flatnonzero(adata.obs["cp_in_phc"] == "low counts")) == list(range(300, 340))


def test_types_figure_keeps_labelled_panel():
    cp.annotate(adata := create_dataset())
    assert "Labelled (cell_type)" in [axes.get_title("left") or axes.get_title() for axes in cp.pl.types(adata).axes]

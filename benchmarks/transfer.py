"""Annotation across studies with the query's labels hidden, and the effect of neutralising each constant."""

import argparse
import warnings
from functools import cache
from itertools import combinations
from multiprocessing import get_context
from unittest.mock import patch

import anndata as ad
import numpy as np
import pandas as pd
from scipy import sparse

import cellplasticity as cp
from benchmarks.harness import get_shared_file, print_table

# The types that are withheld from the reference, one at a time, by (reference, query).
WITHHELD_TYPES = {
    ("baron", "segerstolpe"): ["gamma", "beta", "acinar"],
    ("segerstolpe", "baron"): ["ductal", "delta"],
    ("zeisel", "saunders"): ["astrocyte", "endothelial"],
    ("saunders", "zeisel"): ["mural", "oligodendrocyte lineage"],
    ("heart nuclei", "heart cells"): ["pericyte"],
    ("heart cells", "heart nuclei"): ["fibroblast"],
    ("zheng", "kang ctrl"): ["B"],
    ("zheng", "kang stim"): [],
    ("kang ctrl", "zheng"): [],
}
FILES = {
    "baron": "pancreas_baron16",
    "segerstolpe": "pancreas_segerstolpe16",
    "zeisel": "brain_zeisel15",
    "saunders": "brain_saunders18",
    "heart": "heart_litvinukova20",
    "kang": "kang18_ifnb",
    "zheng": "zheng17_sorted_pbmc",
    "paul": "paul15",
    "nugent": "nugent20_trem2_ko",
}
# Common names for the blood studies' labels, by the start of the label.
BLOOD_TYPES = {"CD14": "CD14 Mono", "FCGR3A": "CD16 Mono", "CD4": "CD4 T", "CD8": "CD8 T", "CD56": "NK"}
BLOOD_TYPES |= {"CD19": "B", "B cells": "B", "CD34": "CD34"}
DEPTH_FRACTIONS = {"40%": 0.4, "5%": 0.05}
BLENDED_TYPES = ("Ery", "Mo", "Neu", "Mk", "Baso")
# A constant in `cellplasticity.models`, and the value that turns its rule off.
ABLATIONS = [
    ("query._GROUP_WEIGHT", 0.0),
    ("query._CELL_WEIGHT", 0.0),
    ("query._HALF_STRENGTH_SHIFT", 1e-3),
    ("query._FACTOR_PSEUDOCOUNT", 1e6),
    ("query._MIN_CELL_DISTANCE", 1e-3),
    ("query._MIN_RELATIVE_DEPTH", 1e-3),
    ("cell_groups._MAX_RESOLUTION", 1.0),
    ("group_matching._MIN_ANCHOR_SIMILARITY", 0.0),
    ("group_matching._NOISE_MARGIN", 0.0),
    ("group_matching._BLEND_SHARES", (1.0,)),
    ("group_matching._MAX_EXCESS_MISMATCH", 1e3),
    ("group_matching._SELECTION_MARGIN", 1e-6),
    ("parents._REFERENCE_FREQUENCY_MARGIN", 1),
    ("parents._MIN_RELATIVE_MEMBERSHIP", 0.0),
    ("parents._MAX_THIRD_TYPE_RISK", 0.5),
]


@cache
def load_study(name: str) -> ad.AnnData:
    """Return the labelled cells of `name`: a key of `FILES`, and optionally a subset after a space."""
    source, _, subset = name.partition(" ")
    adata = ad.read_h5ad(get_shared_file(f"data/{FILES[source]}.h5ad"))
    if source == "heart":
        is_nucleus = adata.obs["cell_source"].astype(str).str.contains("Nuc").to_numpy()
        adata = adata[is_nucleus][::4] if subset == "nuclei" else adata[~is_nucleus][::2]
    elif subset in ("ctrl", "stim"):
        adata = adata[adata.obs["condition"] == subset]
    elif subset:
        adata = adata[(np.random.default_rng(0).random(adata.n_obs) < 0.3) == (subset != "reference")].copy()
    if subset in DEPTH_FRACTIONS:
        adata.X.data[:] = np.random.default_rng(0).binomial(adata.X.data.astype(int), DEPTH_FRACTIONS[subset])
        adata.X.eliminate_zeros()
    labels = adata.obs["cell_type"].astype(object)
    if source in ("kang", "zheng"):
        labels = labels.str.extract(f"^({'|'.join(BLOOD_TYPES)})")[0].map(BLOOD_TYPES)
    is_labelled = (labels.notna() & ~labels.isin(["unassigned", "doublet"])).to_numpy()
    obs = labels[is_labelled].astype("category").to_frame("cell_type")
    # With an embedding, no time is spent on a map of the reference.
    obsm = {"X_umap": np.random.default_rng(0).random((len(obs), 2))}
    return ad.AnnData(adata.X[is_labelled], obs, adata.var[[]], obsm=obsm)


@cache
def fit_reference(reference: str, query: str, withheld: str | None) -> cp.Model:
    cells = load_study(reference)
    is_shared_gene = cells.var_names.isin(load_study(query).var_names)
    return cp.fit(cells[(cells.obs["cell_type"] != withheld).to_numpy(), is_shared_gene].copy(), "cell_type")


def annotate_cells(cells: ad.AnnData, model: cp.Model) -> pd.DataFrame:
    """Return the calls, with the likeliest type of every cell, even an unknown one."""
    layer = cp.annotate(ad.AnnData(cells.X, var=cells.var), reference=model)
    calls = {"top_type": np.array(model.types)[layer.array("probabilities").argmax(axis=1)]}
    calls |= {name: layer.column(name).to_numpy() for name in ("confidence", "mixture_type")}
    calls["is_unknown"], calls["is_hybrid"] = layer.column("pred") == "unknown", layer.column("hybrid") == "hybrid"
    calls["is_mixed"] = layer.column("mixed") == "mixed"
    return pd.DataFrame({name: np.asarray(values) for name, values in calls.items()})


def annotate_study(reference: str, query: str, withheld: str | None = None) -> pd.DataFrame:
    """Return the calls of the query's cells of the `withheld` type, or else of the types that both studies have."""
    cells, model = load_study(query), fit_reference(reference, query, withheld)
    labels, calls = cells.obs["cell_type"].to_numpy(str), annotate_cells(cells, model)
    calls["is_correct"] = calls["top_type"] == labels
    return calls[np.isin(labels, withheld or model.types)].mean(numeric_only=True)


@cache
def measure_with_query_labels(reference: str, query: str) -> list[float]:
    """Return the fractions of hybrid and of mixed cells, among shared types, with a model of the query's own labels."""
    cells = load_study(query)
    layer = cp.annotate(cells.copy(), "cell_type")
    is_shared = cells.obs["cell_type"].isin(load_study(reference).obs["cell_type"])
    return [(layer.column(name) == name)[is_shared].mean() for name in ("hybrid", "mixed")]


def measure_blends() -> list[float]:
    """Return the fractions of even blends in paul15 that get a third type, and that name both parents."""
    cells, generator = load_study("paul query"), np.random.default_rng(1)
    pairs = np.repeat(list(combinations(BLENDED_TYPES, 2)), 60, axis=0)
    rows = [[generator.choice(np.flatnonzero(cells.obs["cell_type"] == name)) for name in pair] for pair in pairs]
    counts = cells.X.toarray().astype(int)[np.transpose(rows)]
    totals = counts.sum(axis=2, keepdims=True)
    blends = sparse.csr_matrix(generator.binomial(counts, totals.min(axis=0) / totals / 2).sum(axis=0))
    query = ad.AnnData(sparse.vstack([blends, cells.X], "csr", np.float32), var=cells.var)
    calls = annotate_cells(query, fit_reference("paul reference", "paul query", None))[: len(pairs)]
    is_parent = [(calls[name].to_numpy(str)[:, None] == pairs).any(axis=1) for name in ("top_type", "mixture_type")]
    return [np.mean(~is_parent[0] & ~calls["is_unknown"]), np.mean(is_parent[0] & is_parent[1])]


def measure_transfer() -> list[str]:
    shared = pd.DataFrame([annotate_study(*pair) for pair in WITHHELD_TYPES])
    novel = pd.DataFrame([annotate_study(*pair, name) for pair, names in WITHHELD_TYPES.items() for name in names])
    same_study = pd.DataFrame([annotate_study(f"{name} reference", f"{name} query") for name in ("paul", "nugent")])
    within_study_fractions = np.mean([measure_with_query_labels(*pair) for pair in WITHHELD_TYPES], axis=0)
    figures = [
        *(shared["is_correct"].mean(), (shared["confidence"] - shared["is_correct"]).abs().mean()),
        *shared[["is_hybrid", "is_mixed"]].mean() / within_study_fractions,
        *(shared["is_unknown"].mean(), *novel[["is_unknown", "is_hybrid"]].mean()),
        *same_study[["is_correct", "is_unknown"]].mean(),
        *(annotate_study("paul reference", f"paul {name}")["is_unknown"] for name in DEPTH_FRACTIONS),
        *measure_blends(),
    ]
    return [f"{figure:.3f}" for figure in figures]


def measure_ablation(ablation: tuple[str, object]) -> list[object]:
    with patch(f"cellplasticity.models.{ablation[0]}", ablation[1]):
        return [f"{ablation[0]} = {ablation[1]}", *measure_transfer()]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--ablate", action="store_true", help="Repeat it with each constant neutralised.")
    warnings.simplefilter("ignore")
    rows: list[list[object]] = [["Defaults", *measure_transfer()]]
    if parser.parse_args().ablate:
        # Forked workers inherit the fitted models.
        with get_context("fork").Pool(2) as pool:
            rows += pool.map(measure_ablation, ABLATIONS, chunksize=1)
    header = ["Accuracy", "Confidence gap", "Hybrids ÷ own", "Mixed ÷ own", "False unknown", "Withheld unknown"]
    header += [
        "Withheld hybrid",
        "Same study: accuracy",
        "Unknown",
        *(f"At {name} of the depth" for name in DEPTH_FRACTIONS),
    ]
    print_table(["", *header, "Blends: third type", "Both parents"], rows)


if __name__ == "__main__":
    main()

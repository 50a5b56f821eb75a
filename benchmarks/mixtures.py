"""Validate mixture, doublet and hybrid calls against ground truth.

The data are known mixtures, known doublets (compared with Scrublet), split molecules, disjoint references and clonal
fates.
"""

import warnings
from collections.abc import Iterator

import anndata as ad
import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.metrics import average_precision_score, roc_auc_score

import cellplasticity as cp
from benchmarks.accuracy import load_dataset
from benchmarks.harness import get_shared_file, print_table
from cellplasticity.numerics.thinning import thin_counts

Rows = Iterator[list[object]]
TISSUES = ("paul15", "zheng17", "kang18", "vangalen19", "nugent20")


def replace_counts(cells: ad.AnnData, counts: sparse.spmatrix) -> ad.AnnData:
    return ad.AnnData(sparse.csr_matrix(counts), cells.obs[["cell_type"]], cells.var[[]])


def measure_mixed_wells() -> Rows:
    wells = ad.read_h5ad(get_shared_file("data/cellbench_cell_mix.h5ad"))
    wells = wells[~wells.obs["poor_quality"]].copy()
    shares = np.sort(wells.obs.filter(like="prop_").to_numpy(), axis=1)
    kinds = {"4 + 5 cells of two lines": (shares[:, 0] == 0) & (shares[:, 1] > 0.4), "Pure": ~wells.obs["is_mixture"]}
    wells.obs["cell_type"] = wells.obs["cell_type"].where(~wells.obs["is_mixture"])
    cp.annotate(wells, "cell_type")
    for name, mask in kinds.items():
        well_obs = wells.obs[mask]
        flags = (
            well_obs["cp_mixture"] > 0.25,
            *(well_obs[f"cp_{kind}"] == kind for kind in ("mixed", "hybrid", "doublet")),
        )
        yield [name, len(well_obs), *(f"{flag.mean():.1%}" for flag in flags)]


def measure_synthetic_mixtures() -> Rows:
    """Hold out a third of the cells, and score them unchanged, blended in pairs, and summed in pairs."""
    for name in TISSUES:
        cells, rng = load_dataset(name), np.random.default_rng(0)
        is_held_out = np.arange(len(cells)) % 3 == 0
        cells_a = cells[is_held_out]
        cells_b = cells_a[rng.permutation(len(cells_a))]
        heterotypic_rows = np.flatnonzero(cells_a.obs["cell_type"].to_numpy() != cells_b.obs["cell_type"].to_numpy())
        blends, doublets = np.array_split(heterotypic_rows[: len(cells_a) // 4], 2)
        depth_a, depth_b = (np.asarray(parents.X[blends].sum(axis=1)).ravel() for parents in (cells_a, cells_b))
        target_depth = np.minimum(np.sqrt(depth_a * depth_b), 2 * np.minimum(depth_a, depth_b))
        blended = thin_counts(cells_a.X[blends], target_depth / depth_a / 2, blends)
        blended = blended + thin_counts(cells_b.X[blends], target_depth / depth_b / 2, blends, 1)
        synthetic_cells = [
            replace_counts(cells_a[blends], blended),
            replace_counts(cells_a[doublets], cells_a.X[doublets] + cells_b.X[doublets]),
        ]
        query = ad.concat([replace_counts(cells_a, cells_a.X), *synthetic_cells], label="kind", index_unique="-")
        cp.annotate(query, "cell_type", reference=cells[~is_held_out].copy(), abundances="reference")
        flags = pd.DataFrame({kind: query.obs[f"cp_{kind}"] == kind for kind in ("mixed", "doublet")})
        flags.insert(0, "share", query.obs["cp_mixture"] > 0.25)
        yield [name, *(f"{share:.0%}" for share in flags.groupby(query.obs["kind"], observed=True).mean().T.stack())]


def compare_with_scrublet() -> Rows:
    import scanpy

    for name in ("stoeckius18_hashed", "cellbench_singles"):
        cells = ad.read_h5ad(get_shared_file(f"data/{name}.h5ad"))
        truth, peer_precisions = cells.obs["is_doublet"], []
        for seed in range(3):
            scores = scanpy.pp.scrublet(cells, threshold=0.25, random_state=seed, copy=True).obs["doublet_score"]
            peer_precisions.append(average_precision_score(truth, scores.fillna(0)))
        # Replace the label "doublet" with the predicted type, so that the labels do not leak the ground truth.
        labels = cells.obs["cell_type"].astype(str)
        predicted_codes = cp.annotate(cells.copy(), "cell_type").array("probabilities").argmax(axis=1)
        types = np.array(sorted({*labels} - {"doublet"}))
        cells.obs["cell_type"] = labels.mask(labels == "doublet", types[predicted_codes])
        layer = cp.annotate(cells, "cell_type")
        precision = average_precision_score(truth, layer.column("doublet_score"))
        is_flagged = layer.column("doublet") == "doublet"
        yield [
            name,
            f"{truth.mean():.2f}",
            f"{precision:.2f}",
            f"{max(peer_precisions):.2f}",
            is_flagged.sum(),
            (is_flagged & truth).sum(),
        ]


def measure_split_calibration() -> Rows:
    """Compare `hybrid_chance` from half of each cell's molecules with the hybrid call from the other half."""
    for name in TISSUES:
        cells, fold_tables = load_dataset(name), []
        for fold in range(3):
            is_held_out = np.arange(len(cells)) % 3 == fold
            model, held_out = cp.fit(cells[~is_held_out].copy(), "cell_type"), cells[is_held_out]
            half = thin_counts(held_out.X, 0.5, np.arange(len(held_out)), seed=7)
            first, second = (
                cp.annotate(replace_counts(held_out, counts), reference=model, abundances="reference")
                for counts in (half, held_out.X - half)
            )
            flags = {"flag": first.column("hybrid") == "hybrid", "again": second.column("hybrid") == "hybrid"}
            fold_tables.append(pd.DataFrame({"chance": first.column("hybrid_chance"), **flags}).dropna())
        paired_calls = pd.concat(fold_tables)
        chance_bins = pd.cut(paired_calls["chance"], [-1, 0.02, 0.1, 1])
        bins = paired_calls.groupby(chance_bins, observed=False)[["chance", "again"]].mean()
        aurocs = (f"{roc_auc_score(paired_calls['again'], paired_calls[column]):.2f}" for column in ("chance", "flag"))
        yield [name, *(f"{row.chance:.1%}, {row.again:.1%}" for row in bins.itertuples()), *aurocs]


def measure_interval_coverage() -> Rows:
    """Score one query with two disjoint references, and count how often one's interval covers the other's Phc."""
    for name in TISSUES:
        cells, is_covered = load_dataset(name), []
        for seed in range(4):
            folds = np.random.default_rng(seed).permutation(len(cells)) % 4
            phc_a, phc_b = (
                cp.annotate(cells[folds >= 2].copy(), "cell_type", reference=cells[folds == fold].copy()).tables["phc"]
                for fold in (0, 1)
            )
            paired_phc = phc_a.merge(phc_b, on=["type_a", "type_b"]).query("n_hybrid_x + n_hybrid_y >= 10")
            is_covered += list(
                (paired_phc["ci_low_x"] <= paired_phc["phc_y"]) & (paired_phc["phc_y"] <= paired_phc["ci_high_x"])
            )
        yield [name, len(is_covered), f"{np.mean(is_covered):.0%}"]


def measure_fate_prediction() -> list[object]:
    cells = ad.read_h5ad(get_shared_file("data/larry_clone_fates.h5ad"))
    cp.annotate(cells, "cell_type")
    is_traced = (cells.obs["cell_type"] == "undiff") & cells.obs["neu_vs_mono"].notna()
    lean = cp.get_column(cells, "annotate", "lean", "Neutrophil_vs_Monocyte")[is_traced]
    fate = cells.obs["neu_vs_mono"][is_traced]
    is_biased = fate != 0.5
    return [
        lean.notna().sum(),
        f"{np.corrcoef(lean, fate)[0, 1]:.2f}",
        f"{roc_auc_score(fate[is_biased] > 0.5, lean[is_biased]):.2f}",
    ]


def main() -> None:
    warnings.simplefilter("ignore")
    print_table(["Wells", "Number", "`cp_mixture` > 0.25", "Mixed", "Hybrid", "Doublet"], measure_mixed_wells())
    kinds = [f"{flag}: {kind}" for flag in ("Share > 0.25", "Mixed", "Doublet") for kind in ("real", "blends", "sums")]
    print_table(["Data", *kinds], measure_synthetic_mixtures())
    print_table(
        ["Data", "Chance", "Average precision", "Scrublet's best of 3", "Marked", "Rightly"], compare_with_scrublet()
    )
    bins = ["Chance under 2%: said, seen", "2 to 10%", "Over 10%"]
    print_table(["Data", *bins, "AUROC of the chance", "Of the flag"], measure_split_calibration())
    print_table(["Data", "Pairs", "Interval holds the other reference's Phc"], measure_interval_coverage())
    print_table(["Traced progenitors with a lean", "Correlation with fate", "AUROC"], [measure_fate_prediction()])


if __name__ == "__main__":
    main()

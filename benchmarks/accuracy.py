"""Measure the default classifier on public data: cross-validation, stability, depth and novelty detection."""

import warnings
from collections.abc import Iterator

import anndata as ad
import numpy as np
import pandas as pd

import cellplasticity as cp
from benchmarks.harness import get_shared_file, print_table
from cellplasticity.dataset.labels import is_non_type_label
from cellplasticity.models.calibration import compute_quality_metrics
from cellplasticity.numerics.thinning import thin_counts

Rows = Iterator[list[object]]
# Name -> (file, label column). The last three were not used to choose the defaults.
DATASETS = {
    "paul15": ("paul15", "cell_type"),
    "zheng17": ("zheng17_sorted_pbmc", "cell_type"),
    "vangalen19": ("vangalen19_aml", "lineage"),
    "kang18": ("kang18_ifnb", "cell_type"),
    "larry": ("larry_weinreb20_subset", "cell_type"),
    "packer19": ("packer19_worm_timecourse", "cell_type"),
    "schlitzer15": ("schlitzer15_dc_progenitors", "cell_type"),
    "nugent20": ("nugent20_trem2_ko", "cell_type"),
    "moffitt18": ("moffitt18_merfish", "cell_type"),
    "pbmc68k": ("odd/pbmc68k_reduced_scaled", "bulk_labels"),
}
WITHHELD_TYPES = {
    "paul15": ["Lymph", "DC", "Eos", "Mk", "Baso", "Ery"],
    "larry": ["Meg", "Baso", "Neutrophil"],
    "kang18": ["B cells", "CD8 T cells", "FCGR3A+ Monocytes"],
    "packer19": ["ASG", "AWB", "AWC"],
    "tal1": ["Blood progenitors 2", "Endothelium", "Neural crest"],
    "pbmc68k": ["CD34+", "CD19+ B"],
    "moffitt18": ["Astrocyte", "Microglia", "Ependymal", "OD Immature"],
}


def load_dataset(name: str) -> ad.AnnData:
    file, key = (DATASETS | {"tal1": ("tal1_chimera", "cell_type")})[name]
    adata = ad.read_h5ad(get_shared_file(f"data/{file}.h5ad"))
    adata = adata.raw.to_adata() if name == "pbmc68k" else adata
    adata.obs["cell_type"] = labels = adata.obs[key]
    return adata[~labels.isin(filter(is_non_type_label, labels.cat.categories))].copy()


def annotate_copy(cells: ad.AnnData, **parameters: object) -> cp.Layer:
    return cp.annotate(cells.copy(), "cell_type", **parameters)


def get_call_mask(layer: cp.Layer, column: str, value: str) -> np.ndarray:
    return (layer.column(column) == value).to_numpy()


def compute_quality(layer: cp.Layer, labels: pd.Series) -> dict[str, float]:
    """Return the quality metrics for `labels`. A label that is not among the layer's types has probability zero."""
    probabilities = pd.DataFrame(layer.array("probabilities"), layer.obs.index, layer.info["types"]).loc[labels.index]
    probabilities = probabilities.reindex(columns=labels.cat.categories, fill_value=0)
    return compute_quality_metrics(probabilities.to_numpy(), labels.cat.codes.to_numpy())


def measure_cross_validation(name: str) -> list[object]:
    """Cross-validate in five folds, first with the fold's labels masked and then with the fold as a separate query."""
    cells, runs = load_dataset(name), []
    labels = cells.obs["cell_type"]
    folds = np.argsort(np.lexsort((np.random.default_rng(1).random(len(cells)), labels.cat.codes))) % 5
    for fold in range(5):
        cells.obs["cell_type"] = labels.mask(folds == fold)
        reference_layer = annotate_copy(cells[folds == fold], reference=cells[folds != fold].copy())
        test_labels = labels[folds == fold]
        metrics = [pd.Series(compute_quality(layer, test_labels)) for layer in (annotate_copy(cells), reference_layer)]
        runs.append(pd.concat(metrics))
    accuracy, _, log_loss, _, outside_accuracy, _, outside_log_loss, _ = np.mean(runs, axis=0)
    return [name, *(f"{value:.3f}" for value in (accuracy, log_loss, outside_accuracy, outside_log_loss))]


def measure_stability(name: str) -> list[object]:
    """Compare the calls after changing the seed, the cell names and order, and after dropping 10% of the cells."""
    cells, rng = load_dataset(name), np.random.default_rng(1)
    layer, order, folds = annotate_copy(cells), rng.permutation(len(cells)), rng.permutation(len(cells)) % 10
    shuffled = cells[order].copy()
    shuffled.obs_names = [f"{number}-1" for number in range(len(cells))]
    is_identical = all(
        np.array_equal(other_layer.array("probabilities"), layer.array("probabilities")[rows], equal_nan=True)
        and np.array_equal(
            get_call_mask(other_layer, "hybrid", "hybrid"), get_call_mask(layer, "hybrid", "hybrid")[rows]
        )
        for other_layer, rows in ((annotate_copy(cells, seed=1), slice(None)), (annotate_copy(shuffled), order))
    )
    n_intersection = n_union = 0
    agreements = []
    for is_retained in (folds != fold for fold in range(10)):
        subset_layer = annotate_copy(cells[is_retained])
        full_hybrids = get_call_mask(layer, "hybrid", "hybrid")[is_retained]
        subset_hybrids = get_call_mask(subset_layer, "hybrid", "hybrid")
        n_intersection += (full_hybrids & subset_hybrids).sum()
        n_union += (full_hybrids | subset_hybrids).sum()
        top_types = [
            np.array(scored_layer.info["types"])[scored_layer.array("probabilities").argmax(axis=1)]
            for scored_layer in (layer, subset_layer)
        ]
        agreements.append(np.mean(top_types[0][is_retained] == top_types[1]))
    by_type = pd.Series(get_call_mask(layer, "pred", "unknown")).groupby(cells.obs["cell_type"].array, observed=True)
    max_unknown_fraction = by_type.mean()[by_type.size() >= 30].max()
    metrics = f"{n_intersection / max(n_union, 1):.2f}", f"{np.mean(agreements):.1%}", f"{max_unknown_fraction:.1%}"
    return [name, "identical" if is_identical else "different", layer.info["n_hybrid"], *metrics]


def measure_depth_robustness() -> Rows:
    cells = load_dataset("paul15")
    model, query = cp.fit(cells[::2].copy(), "cell_type"), cells[1::2]
    for depth_fraction in (1.0, 0.5, 0.25):
        thinned_query = ad.AnnData(thin_counts(query.X, depth_fraction, np.arange(len(query))), query.obs, query.var)
        layer = annotate_copy(thinned_query, reference=model, abundances="reference")
        metrics = compute_quality(layer, query.obs["cell_type"])
        shares = (f"{get_call_mask(layer, *call).mean():.1%}" for call in (("hybrid", "hybrid"), ("pred", "unknown")))
        yield [f"{depth_fraction:.0%}", metrics["accuracy"], metrics["calibration_error"], *shares]


def measure_withheld_types() -> Rows:
    for name, types in WITHHELD_TYPES.items():
        cells, results = load_dataset(name), []
        for cell_type in types:
            is_withheld = (cells.obs["cell_type"] == cell_type).to_numpy()
            is_unknown = get_call_mask(annotate_copy(cells, reference=cells[~is_withheld].copy()), "pred", "unknown")
            results.append((f"{cell_type} {is_unknown[is_withheld].mean():.0%}", is_unknown[~is_withheld].mean()))
        summaries, false_positive_rates = zip(*results, strict=True)
        yield [name, ", ".join(summaries), f"{max(false_positive_rates):.1%}"]


def measure_domain_shifts() -> Rows:
    kang, packer, blood, marrow, sorted_cells = map(
        load_dataset, ("kang18", "packer19", "pbmc68k", "vangalen19", "zheng17")
    )
    control, healthy = kang[kang.obs["condition"] == "ctrl"], marrow[marrow.obs["condition"] == "healthy"]
    treated, one_laboratory = kang[kang.obs["condition"] == "stim"], packer.obs["batch"].str.startswith("Waterston")
    shared_types = blood.obs["cell_type"].str.contains("Monocyte|CD19|T Reg|Cytotoxic|Memory|Naive")
    shifts = {
        "kang18 control → interferon": (control, treated),
        "kang18 control → both conditions, unnamed": (control, kang),
        "kang18 control → pbmc68k (B, T, monocytes)": (control, blood[shared_types]),
        "zheng17 → kang18 control": (sorted_cells, control),
        "vangalen19 healthy → zheng17": (healthy, sorted_cells),
        "vangalen19 healthy → patients": (healthy, marrow[marrow.obs["condition"] == "AML"]),
        "packer19, one laboratory → the other": (packer[one_laboratory], packer[~one_laboratory]),
        "paul15 → larry": (load_dataset("paul15"), load_dataset("larry")),
    }
    for name, (reference, query) in shifts.items():
        yield [name, f"{get_call_mask(annotate_copy(query, reference=reference.copy()), 'pred', 'unknown').mean():.1%}"]
    layer = annotate_copy(treated, reference=control[control.obs["cell_type"] != "B cells"].copy())
    other_fraction, withheld_fraction = (
        pd.Series(get_call_mask(layer, "pred", "unknown")).groupby(treated.obs["cell_type"].array == "B cells").mean()
    )
    yield [
        "kang18 control without B cells → interferon: B cells; the rest",
        f"{withheld_fraction:.0%}; {other_fraction:.1%}",
    ]


def main() -> None:
    warnings.simplefilter("ignore")
    print_table(
        ["Data", "Accuracy", "Log loss", "Accuracy, outside reference", "Log loss"],
        map(measure_cross_validation, DATASETS),
    )
    header = ["Data", "Another seed, names and order", "Hybrids", "Overlap, a tenth dropped", "Same top type"]
    print_table([*header, "Unknown, worst type"], map(measure_stability, DATASETS))
    print_table(["Depth of paul15", "Accuracy", "Calibration error", "Hybrids", "Unknown"], measure_depth_robustness())
    print_table(
        ["Data", "Withheld type, and its share unknown", "Unknown among the rest, at most"], measure_withheld_types()
    )
    print_table(["Reference → query", "Unknown"], measure_domain_shifts())


if __name__ == "__main__":
    main()

"""The three kinds of perturbation against real experiments, with a no-change prediction as the baseline.

Half of an experiment trains a model of each type in each condition, and gives the signature. In the other half, one
condition's cells are perturbed, and their mean probabilities are compared with those of the other condition's cells.
"""

import warnings
from collections.abc import Iterator
from typing import Any, NamedTuple

import anndata as ad
import numpy as np
import pandas as pd

import cellplasticity as cp
from benchmarks import harness
from cellplasticity.errors import InputError

KINDS = ("No change", "Own counts", "TF network", "Signature")
MIN_CELLS = 10


class Experiment(NamedTuple):
    title: str
    # Has the columns cell_type, side ("start" or "end") and half (True for the training half).
    adata: ad.AnnData
    gene: str
    scale: float = 0.0


def _read_dataset(name: str) -> ad.AnnData:
    return ad.read_h5ad(harness.get_shared_file(f"data/{name}.h5ad"))


def _build_experiment_data(adata: ad.AnnData, is_end: pd.Series, half: Any) -> ad.AnnData:
    obs = {"cell_type": adata.obs.get("cell_type", "all cells"), "side": np.where(is_end, "end", "start"), "half": half}
    return ad.AnnData(adata.X, pd.DataFrame(obs, adata.obs_names), adata.var, obsm=dict(adata.obsm))


def iter_experiments() -> Iterator[Experiment]:
    """Yield each experiment twice, with its training and test halves swapped."""
    trem2, tal1, ifn, screen = map(
        _read_dataset, ("nugent20_trem2_ko", "tal1_chimera", "kang18_ifnb", "papalexi21_crispr")
    )
    for swap in (False, True):
        halves = (np.arange(trem2.n_obs) % 2 == 0) != swap
        yield Experiment(
            "Trem2 knockout", _build_experiment_data(trem2, trem2.obs["genotype"] != "WT", halves), "Trem2"
        )
        halves = tal1.obs["sample"].isin(["1", "3"]) != swap
        yield Experiment("Tal1 knockout", _build_experiment_data(tal1, tal1.obs["condition"] != "WT", halves), "Tal1")
        is_treated, halves = ifn.obs["condition"] == "stim", (ifn.obs["donor"] == "101") != swap
        yield Experiment("Interferon added", _build_experiment_data(ifn, is_treated, halves), "STAT1", 5)
        yield Experiment("Interferon taken away", _build_experiment_data(ifn, ~is_treated, halves), "STAT1")
        for gene in screen.var_names.intersection(screen.obs["target"].unique()):
            cells = screen[screen.obs["target"].isin(["control", gene])].copy()
            halves = (cells.obs["replicate"] == "rep_1") != swap
            yield Experiment("CRISPR screen", _build_experiment_data(cells, cells.obs["target"] == gene, halves), gene)


def compute_predictions(experiment: Experiment) -> dict[str, pd.Series]:
    """Return mean probabilities by state, for the real cells and for each kind of perturbation that can run."""
    adata = experiment.adata
    adata.obs["state"] = adata.obs["cell_type"].astype(str) + "|" + adata.obs["side"]
    training = adata[adata.obs["half"]]
    training = training[training.obs.groupby("state")["state"].transform("size") >= MIN_CELLS].copy()
    model = cp.fit(training, "state")
    start, end = (adata[~adata.obs["half"] & (adata.obs["side"] == side)].copy() for side in ("start", "end"))
    layers = {"Real": cp.annotate(end, reference=model), KINDS[0]: cp.annotate(start, reference=model)}
    factors = [*harness.get_shared_file("data/genesets/tf_list_human.txt").read_text().split(), experiment.gene.upper()]
    perturbation: dict[str, Any] = {"genes": [experiment.gene], "scale": experiment.scale}
    network = {"tfs": list(start.var_names[start.var_names.str.upper().isin(factors)]), "root": start.obs_names[0]}

    def apply_signature() -> cp.Layer:
        de_layer = cp.de(training, label_key="cell_type", condition_key="side", control="start")
        return cp.perturb(start, signature=de_layer, random_sets=0)

    attempts = (
        lambda: cp.perturb(start, **perturbation, random_sets=0),
        lambda: cp.perturb_tf(start, **perturbation, **network, baseline="annotate"),
        apply_signature,
    )
    for kind, attempt in zip(KINDS[1:], attempts, strict=True):
        try:
            layers[kind] = attempt()
        except InputError as error:
            print(f"{experiment.title}, {experiment.gene}, {kind}: {error}")
    return {
        kind: pd.Series(np.nanmean(layer.array("probabilities"), axis=0), model.types) for kind, layer in layers.items()
    }


def main() -> None:
    warnings.simplefilter("ignore")
    rows = []
    for experiment in iter_experiments():
        states = pd.DataFrame(compute_predictions(experiment))
        # A rejected request counts as predicting no change. If the dataset lacks the gene, the result is NaN.
        absent = KINDS[1:3] if experiment.gene not in experiment.adata.var_names else ()
        states = states.assign(**{k: np.nan if k in absent else states[KINDS[0]] for k in KINDS if k not in states})
        types = states.groupby(states.index.str.partition("|").get_level_values(0)).sum(min_count=1)
        for measure, fractions in {"types and conditions": states, "types": types}.items():
            if len(fractions) > 1:
                distances = fractions[list(KINDS)].sub(fractions["Real"], axis=0).abs().sum(min_count=1) / 2
                rows.append({"Experiment": experiment.title, "Distance over": measure, **distances})
    table = pd.DataFrame(rows).groupby(["Experiment", "Distance over"], sort=False).mean().reset_index()
    harness.print_table(list(table), table.to_numpy().tolist())


if __name__ == "__main__":
    main()

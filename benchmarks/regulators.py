"""Pseudotime, regulons and TF knockouts: `python -m benchmarks.regulators [PART ...]`.

The parts are paul15, palantir, arboreto, celloracle and large. CellOracle is licensed for non-commercial academic use
only, so it runs only when it is named.
"""

import subprocess
import sys
from functools import partial
from pathlib import Path
from typing import Any

import anndata as ad
import numpy as np
import pandas as pd
from scipy.stats import spearmanr

import cellplasticity as cp
from benchmarks.harness import (
    COMMAND,
    create_scratch_directory,
    ensure_peer_python,
    get_shared_file,
    measure_call,
    measure_command,
    print_table,
    write_simulated,
)
from cellplasticity.dataset.dataset import Dataset, log_normalise
from cellplasticity.io.readers.priors import load_prior, load_tfs
from cellplasticity.numerics.boosting import compute_boosting_importances

PUBLISHED_FACTORS = ("Gata1", "Sfpi1", "Klf1", "Irf8", "Cebpa", "Cebpe")
SOURCES = {"tfs": "data/genesets/tf_list_mouse.txt", "prior": "data/genesets/dorothea_mouse.tsv.gz"}


def run_paul15_benchmark() -> None:
    """Print run times in Python, and the mean score of each published knockout by cell type."""
    times, directions, types = [], [], ["MEP", "Ery", "GMP", "Mo", "Neu"]
    for kind, file in SOURCES.items():
        adata, source = _read_paul15(), {kind: get_shared_file(file)}
        for gene in PUBLISHED_FACTORS:
            cost = measure_call(partial(cp.perturb_tf, adata, genes=gene, root="MEP", **source))
            times.append([f"{gene} knockout with Phc", kind, cost.seconds])
            means = cost.output.column("score").groupby(adata.obs["cell_type"], observed=True).mean()
            directions.append([gene, kind, *(f"{mean:+.2f}" for mean in means[types])])
        cost = measure_call(partial(cp.perturb_tf, adata))
        times.append(["rank all factors", kind, cost.seconds])
        top_factors = cost.output.tables["ranking"].query("kind == 'lineage' and rank <= 5").groupby("group")["tf"]
        print(f"First in the ranking, from {kind}: {top_factors.agg(', '.join).to_dict()}")
        times.append(["regulons", kind, measure_call(partial(cp.regulons, adata, **source)).seconds])
    print_table(["Work", "From", "Seconds"], times)
    print_table(["Knockout", "From", *types], directions)


def run_palantir_benchmark() -> None:
    python, rows = ensure_peer_python("palantir", ["palantir==1.4.5"]), []
    cp.pseudotime(_read_paul15()[::10].copy(), root="row:0")
    for name, root in {
        "paul15": "MEP",
        "larry_weinreb20_subset": "undiff",
        "packer19_worm_timecourse": "ADL_parent",
    }.items():
        adata = ad.read_h5ad(get_shared_file(f"data/{name}.h5ad"))
        measurement = measure_call(partial(cp.pseudotime, adata, root=root))
        start = adata.obs_names.get_loc(measurement.output.info["root_cell"])
        peer_result = _run_peer(python, "palantir", counts=adata.X.toarray().astype(np.float32), root=start)
        agreement = spearmanr(measurement.output.column(""), peer_result["pseudotime"]).statistic
        rows.append([name, measurement.seconds, float(peer_result["seconds"]), f"{agreement:.3f}"])
    print_table(["Counts to pseudotime and fates", "Seconds", "palantir", "Spearman"], rows)


def run_arboreto_benchmark() -> None:
    """Compare on 128 random targets, because arboreto would take minutes for all genes."""
    data = Dataset.from_anndata(_read_paul15())
    values = log_normalise(data.read_values()).toarray()
    factors = data.match_genes(load_tfs(get_shared_file(SOURCES["tfs"]))).indices
    targets = np.random.default_rng(0).choice(np.setdiff1d(np.arange(data.n_genes), factors), 128, replace=False)
    compute_boosting_importances(values[:50, factors], values[:50, :1], np.array([-1]))
    measurement = measure_call(
        lambda: compute_boosting_importances(values[:, factors], values[:, targets], np.full(len(targets), -1))
    )
    python = ensure_peer_python("arboreto", ["arboreto==0.1.6"], "3.11")
    peer_result = _run_peer(python, "arboreto", factors=values[:, factors], targets=values[:, targets])

    def format_top_five_overlap(weights: np.ndarray) -> str:
        ranks = [
            pd.DataFrame(matrix).rank(ascending=False, method="first") <= 5
            for matrix in (weights, peer_result["weights"])
        ]
        return f"{(ranks[0] & ranks[1]).sum().mean() / 5:.0%}"

    rows = [
        ["cellplasticity", measurement.cpu_seconds, format_top_five_overlap(measurement.output)],
        ["arboreto, another seed", float(peer_result["seconds"]), format_top_five_overlap(peer_result["reseeded"])],
    ]
    print_table(["Boosting 128 targets", "Seconds on one core", "Top five factors shared with arboreto"], rows)


def run_celloracle_benchmark() -> None:
    """Compare on DoRothEA's edges of six factors, because CellOracle would take minutes for the whole prior."""
    python = ensure_peer_python("celloracle", ["numpy==1.26.4", "cython", "setuptools<80", "wheel"], "3.11")
    # velocyto's build imports numpy without declaring it.
    install = [sys.executable, "-m", "pip", "--python", str(python), "install", "--quiet", "--prefer-binary"]
    subprocess.run([*install, "--no-build-isolation", "--no-deps", "velocyto==0.17.17"], check=True)
    subprocess.run([*install, "celloracle==0.20.0"], check=True)
    adata, prior = _read_paul15(), load_prior(get_shared_file(SOURCES["prior"])).replace("Spi1", "Sfpi1")
    prior = prior[prior["tf"].isin(PUBLISHED_FACTORS) & prior["target"].isin(adata.var_names)]
    cp.perturb_tf(adata[::10].copy(), genes="Sfpi1", prior=prior, root="MEP", classify=False)
    cp.pseudotime(adata, root="MEP")
    fit = measure_call(lambda: cp.tf_network(adata, prior=prior))
    knockout = measure_call(lambda: cp.perturb_tf(adata, genes="Sfpi1", classify=False))

    genes, counts = fit.output.arrays["genes"].astype(str), adata.X.toarray()
    inputs = {
        "counts": (1e4 * counts / counts.sum(axis=1, keepdims=True))[:, adata.var_names.get_indexer(genes)],
        "clusters": adata.obs["cell_type"].to_numpy(str),
        **{end: prior[end].to_numpy(str) for end in prior},
    }
    peer_result = _run_peer(python, "celloracle", genes=genes, xy=adata.obsm["X_umap"], gene="Sfpi1", **inputs)
    rows = [
        ["fit", fit.seconds, float(peer_result["fit"])],
        ["knockout", knockout.seconds, float(peer_result["knockout"])],
    ]
    print_table(["Work", "Seconds", "CellOracle"], rows)
    agreement = np.corrcoef(knockout.output.array("flow").ravel(), peer_result["shifts"].ravel())[0, 1]
    print(f"Pearson's r between the cells' shifts: {agreement:.3f}")


def run_large_dataset_benchmark() -> None:
    """Time the command line on 100,000 cells × 20,000 genes with 1,500 factors."""
    with create_scratch_directory() as directory:
        path, factors = write_simulated(directory / "large.h5ad", 100_000), directory / "tfs.txt"
        factors.write_text("\n".join(f"Gene{number}" for number in range(1500)))
        first, second = (f"Gene{number}" for number in np.argsort(-Dataset.open(path).gene_means[:1500])[50:52])
        steps = {
            "pseudotime": ["pseudotime", "--root", "type0", "--condition-key", "condition"],
            "regulons": ["regulons", "--tfs", factors, "--condition-key", "condition", "--sample-key", "sample"],
            "network": ["tf_network", "--tfs", factors],
            "knockout": ["perturb_tf", "--genes", first, "--no-classify"],
            "annotate, then a knockout with Phc": ["perturb_tf", "--genes", second],
            "rank all factors": ["perturb_tf"],
        }
        costs = {name: measure_command(COMMAND, step[0], path, *step[1:]) for name, step in steps.items()}
    rows = [[name, cost.seconds, cost.cpu_seconds, cost.peak_gb] for name, cost in costs.items()]
    print_table(["100,000 cells", "Seconds", "CPU seconds", "Peak GB"], rows)


def _read_paul15() -> ad.AnnData:
    return ad.read_h5ad(get_shared_file("data/paul15.h5ad"))


def _run_peer(python: Path, peer: str, **inputs: Any) -> dict[str, np.ndarray]:
    with create_scratch_directory() as directory:
        np.savez(directory / "in.npz", **inputs)
        measure_command(
            python, Path(__file__).with_name("regulators_peers.py"), peer, directory / "in.npz", directory / "out.npz"
        )
        return dict(np.load(directory / "out.npz"))


if __name__ == "__main__":
    parts = {
        "paul15": run_paul15_benchmark,
        "palantir": run_palantir_benchmark,
        "arboreto": run_arboreto_benchmark,
        "celloracle": run_celloracle_benchmark,
        "large": run_large_dataset_benchmark,
    }
    for name in sys.argv[1:] or [name for name in parts if name != "celloracle"]:
        parts[name]()

"""TOSICA's and Capybara's speed and accuracy, and how many even mixtures each classifier flags.

python -m benchmarks.paper_classifiers [tosica] [capybara] [mixtures]
"""

import json
import sys
from collections.abc import Iterator
from itertools import combinations
from pathlib import Path

import anndata as ad
import numpy as np
import pandas as pd
from scipy import sparse

import cellplasticity as cp
from benchmarks.harness import (
    COMMAND,
    create_scratch_directory,
    get_shared_file,
    measure_call,
    measure_command,
    print_table,
    write_simulated,
)
from cellplasticity.dataset.dataset import Dataset
from cellplasticity.models.scoring import Scorer
from cellplasticity.numerics.thinning import thin_counts

DATASETS = ("paul15", "kang18_ifnb", "packer19_worm_timecourse")
NAMED_PAIRS = (("Mo", "Neu"), ("Baso", "Ery"))
MIXTURES_PER_PAIR, MIN_CELLS = 200, 40


def run_tosica_benchmark() -> None:
    """Train with 300 tokens on paul15. The cost per model includes a fifth of the start-up and calibration."""
    data, sets = get_shared_file("data/paul15.h5ad"), get_shared_file("data/genesets/gobp_mouse.gmt")
    with create_scratch_directory() as directory:
        path = directory / "tosica.model"
        fit = measure_command(COMMAND, "fit", data, "--classifier", "tosica", "--gene-sets", sets, "-o", path)
        model = cp.load_model(path)
    scorer = Scorer(model, Dataset.open(data))
    scorer.score_all(np.arange(50))
    rate = scorer.data.n_cells / measure_call(scorer.score_all).cpu_seconds
    cells = ad.read_h5ad(data)
    layer = cp.annotate(cells, reference=model)
    attention = pd.DataFrame(layer.array("attention"))
    by_type, by_fold = (
        attention.groupby(layer.column(key).to_numpy()).transform("mean").var().sum() / attention.var().sum()
        for key in ("pred", "fold")
    )
    query = ad.read_h5ad(get_shared_file("expected/tosica/query.h5ad"))
    layer = cp.annotate(query, reference=cp.load_model(get_shared_file("expected/tosica")))
    error = np.abs(layer.array("probabilities") - query.obsm["probabilities"][layer.info["types"]].to_numpy()).max()
    rows = [
        ("Tokens", len(model.tokens) + 1),
        ("CPU seconds to train one model", fit.cpu_seconds / model.n_folds),
        ("Seconds for the five folds", fit.seconds),
        ("Peak GB", fit.peak_gb),
        ("Out-of-fold quality", json.dumps(model.quality)),
        ("Cells scored per CPU second", round(rate)),
        ("Share of attention's variance between types; between folds", f"{by_type:.0%}; {by_fold:.0%}"),
        ("Largest difference from the original's probabilities", float(error)),
    ]
    print_table(["TOSICA", "Measured"], rows)


def run_capybara_benchmark() -> None:
    """Time the whole command: start-up, reading, five references, scores, calls, tables and storage."""
    rows = []
    with create_scratch_directory() as directory:
        for n_cells, n_types in ((10_000, 10), (100_000, 10), (10_000, 100)):
            path = write_simulated(directory / f"{n_cells}-{n_types}.h5ad", n_cells, n_types=n_types)
            cost = measure_command(COMMAND, "annotate", path, "--classifier", "capybara")
            rows.append((n_cells, n_types, cost.seconds, cost.cpu_seconds, cost.peak_gb))
    print_table(["Capybara: cells", "Types", "Seconds", "CPU seconds", "Peak GB"], rows)


def run_mixtures_benchmark() -> None:
    """Train on half of the cells, and score even mixtures made from the other half."""
    rows = [row for name in DATASETS for row in _iter_flagged_fractions(get_shared_file(f"data/{name}.h5ad"))]
    header = ["Data", "Flag", "Single cells", "All pairs' mixtures", *(f"{a} + {b}" for a, b in NAMED_PAIRS)]
    print_table(header, rows)


def _iter_flagged_fractions(path: Path) -> Iterator[list[str]]:
    cells = ad.read_h5ad(path)
    cells = cells[cells.obs["cell_type"].notna()]
    is_reference = np.random.default_rng(0).random(cells.n_obs) < 0.5
    query = _append_mixtures(cells[~is_reference])
    source = query.obs["source"].astype(str)
    for classifier in ("default", "tosica", "capybara"):
        model = cp.fit(cells[is_reference].copy(), "cell_type", classifier=classifier)
        layer = cp.annotate(query.copy(), reference=model, doublets="keep")
        for column in ("hybrid", *{"default": ["mixed"], "capybara": ["call"]}.get(classifier, [])):
            is_hybrid = layer.column(column).isin(["hybrid", "mixed"])
            groups = [source == "single", source != "single", *(source == f"{a} + {b}" for a, b in NAMED_PAIRS)]
            fractions = [f"{is_hybrid[group].mean():.0%}" if group.any() else "" for group in groups]
            yield [path.stem, f"{classifier}, `cp_{column}`", *fractions]


def _append_mixtures(cells: ad.AnnData) -> ad.AnnData:
    """Return `cells` and, for each pair of types, sums of two cells thinned to equal numbers of molecules."""
    rng, counts, labels = np.random.default_rng(1), sparse.csr_matrix(cells.X), cells.obs["cell_type"].astype(str)
    totals, sizes = np.asarray(counts.sum(axis=1)).ravel(), labels.value_counts()
    blocks, sources = [counts], ["single"] * cells.n_obs
    for pair in combinations(sorted(sizes.index[sizes >= MIN_CELLS]), 2):
        parents = [rng.choice(np.flatnonzero(labels == name), MIXTURES_PER_PAIR) for name in pair]
        # A mixture has its parents' mean depth, unless the shallower parent has too few molecules.
        molecules_per_parent = np.minimum(totals[parents].mean(axis=0) / 2, totals[parents].min(axis=0))
        a, b = (
            thin_counts(counts[rows], molecules_per_parent / totals[rows], rng.integers(2**62, size=len(rows)))
            for rows in parents
        )
        blocks.append(a + b)
        sources += [" + ".join(pair)] * MIXTURES_PER_PAIR
    obs = pd.DataFrame({"source": sources}, index=[f"query{row}" for row in range(len(sources))])
    return ad.AnnData(sparse.vstack(blocks, format="csr"), obs=obs, var=cells.var)


if __name__ == "__main__":
    parts = {"tosica": run_tosica_benchmark, "capybara": run_capybara_benchmark, "mixtures": run_mixtures_benchmark}
    for name in sys.argv[1:] or parts:
        parts[name]()

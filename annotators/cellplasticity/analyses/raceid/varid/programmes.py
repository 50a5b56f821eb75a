"""Pathway enrichment of the variable genes, and a network of the variable transcription factors."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from cellplasticity.analyses._common.gene_sets import MatchedLibrary, load_dataset_gene_sets, match_gene_sets
from cellplasticity.analyses.raceid.varid import VaridParameters
from cellplasticity.analyses.raceid.varid.neighbourhoods import Neighbourhoods
from cellplasticity.dataset.dataset import Dataset
from cellplasticity.dataset.representation import sample_rows
from cellplasticity.errors import InputError, format_names
from cellplasticity.io.readers.priors import load_tfs
from cellplasticity.numerics.boosting import compute_boosting_importances
from cellplasticity.numerics.enrichment import compute_over_representation
from cellplasticity.numerics.stats import adjust_benjamini_hochberg

_MIN_SET_GENES = 3
_MAX_FACTORS = 100
_MAX_CELLS = 2000
_LINKS_PER_FACTOR = 3


def read_pathways(data: Dataset, source: Any) -> MatchedLibrary:
    return match_gene_sets(data, load_dataset_gene_sets(data, source), _MIN_SET_GENES)


def read_transcription_factors(data: Dataset, source: Any) -> list[str]:
    """Return the transcription factors of `source` that are in the dataset, in the dataset's spelling."""
    names = load_tfs(source, data.species)
    matched_genes = data.match_genes(names).matched
    if len(matched_genes) < 2:
        raise InputError(
            f"{len(matched_genes)} of the transcription factors ({format_names(names, 3)}) are in the dataset, whose "
            f"genes are like {format_names(data.genes[:3])}, and a network needs 2. Check the species."
        )
    return list(matched_genes)


def build_enrichment_table(
    data: Dataset, library: MatchedLibrary, gene_lists: Mapping[str, pd.Series], tested_genes: np.ndarray
) -> pd.DataFrame:
    """Test each gene list for over-representation of each set, with `tested_genes` as the background.

    Pairs with no overlap get no row.
    """
    positions, names = [match.indices for match in library.sets.values()], np.array(list(library.sets), dtype=object)
    all_genes, symbols = np.arange(data.n_genes), np.array(data.genes, dtype=object)
    rows = []
    for group, genes in gene_lists.items():
        is_selected = np.isin(all_genes, data.get_gene_indices(genes))
        test = compute_over_representation(is_selected, positions, np.isin(all_genes, tested_genes))
        p_adjusted = adjust_benjamini_hochberg(np.where(test.size >= _MIN_SET_GENES, test.p_value, np.nan))
        for set_index in np.argsort(test.p_value, kind="stable"):
            if test.overlap[set_index] and test.size[set_index] >= _MIN_SET_GENES:
                overlap_genes = ", ".join(symbols[positions[set_index][is_selected[positions[set_index]]]])
                counts = test.size[set_index], test.overlap[set_index], test.expected[set_index]
                rows.append(
                    (group, names[set_index], *counts, test.p_value[set_index], p_adjusted[set_index], overlap_genes)
                )
    columns = ["group", "gene_set", "n_genes", "overlap", "expected", "p_value", "p_adjusted", "genes"]
    return pd.DataFrame(rows, columns=columns)


def build_network_table(
    data: Dataset,
    factors: list[str],
    gene_lists: Mapping[str, pd.Series],
    neighbourhoods: Neighbourhoods,
    cells: np.ndarray,
    parameters: VaridParameters,
    progress: Callable[[float], None],
) -> pd.DataFrame:
    """Link each variable factor to the factors whose local variability in `cells` best predicts its own."""
    ranked_factors = sorted(
        (rank, gene, group)
        for group, genes in gene_lists.items()
        for rank, gene in enumerate(genes[genes.isin(factors)])
    )
    group_by_factor: dict[str, str] = {}
    for _, gene, group in ranked_factors:
        group_by_factor.setdefault(gene, group)
    names, rows = list(group_by_factor)[:_MAX_FACTORS], []
    if len(names) > 1:
        sample = sample_rows(cells, _MAX_CELLS, seed=parameters.seed)
        genes = data.get_gene_indices(names)
        values = neighbourhoods.compute_gene_variability(data, genes, parameters.variability)[sample]
        values /= values.std(axis=0) + 1e-12
        importance = compute_boosting_importances(
            values, values, np.arange(len(names)), seed=parameters.seed, progress=progress
        )
        correlation = (values - values.mean(axis=0)).T @ values / len(values)
        groups = [group_by_factor[name] for name in names]
        rows = [
            (names[tf], name, groups[tf], groups[target], importance[tf, target], correlation[tf, target])
            for target, name in enumerate(names)
            for tf in np.argsort(-importance[:, target], kind="stable")[:_LINKS_PER_FACTOR]
            if importance[tf, target] > 0
        ]
    columns = ["tf", "target", "tf_group", "target_group", "importance", "correlation"]
    return pd.DataFrame(rows, columns=columns).sort_values("importance", ascending=False, kind="stable")

"""Loading of gene sets and matching to a dataset's genes."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import sparse

from cellplasticity.contract import Notes
from cellplasticity.dataset.dataset import Dataset, log_normalise
from cellplasticity.dataset.genes import GeneMatch
from cellplasticity.errors import InputError, format_names
from cellplasticity.io.readers.gene_sets import GeneSets, GeneSetSource, load_gene_sets, select_gene_sets
from cellplasticity.io.readers.msigdb import find_library_for_set
from cellplasticity.messages import ParameterRef
from cellplasticity.numerics.set_scores import compute_module_weights

MAX_SETS = 50_000


class MatchedLibrary(NamedTuple):
    sets: dict[str, GeneMatch]
    notes: Notes


def load_dataset_gene_sets(data: Dataset, source: GeneSetSource | None, names: Sequence[str] | None = None) -> GeneSets:
    """Return the sets of `source`, limited to `names` if given. MSigDB names like HALLMARK_HYPOXIA need no source."""
    if source is not None:
        sets = load_gene_sets(source, data.species, data.genes)
        if len(sets) > MAX_SETS:
            raise InputError(f"There are {len(sets):,} gene sets, over the limit of {MAX_SETS:,}. Split the library.")
        # A name that contains commas was split by list parsing, so rejoin it.
        requested_names = [", ".join(names)] if names and ", ".join(names) in sets else names
        return select_gene_sets(sets, requested_names) if requested_names else sets
    libraries = {name: find_library_for_set(name) for name in names or ()}
    if not libraries or None in libraries.values():
        message_prefix = f"To find {format_names(libraries)}, give" if libraries else "Give"
        raise InputError(
            t"{message_prefix} {ParameterRef('gene_sets')}: a GMT file, or one of the libraries hallmark, reactome "
            t"and gobp."
        )
    selected_sets = (load_dataset_gene_sets(data, library, [name]) for name, library in libraries.items())
    return {name: genes for sets in selected_sets for name, genes in sets.items()}


def match_gene_sets(data: Dataset, sets: GeneSets, min_genes: int = 1, max_genes: int | None = None) -> MatchedLibrary:
    """Return the sets with `min_genes` to `max_genes` matched genes, and notes on skipped sets and letter case."""
    matches = {name: data.match_genes(genes) for name, genes in sets.items()}
    max_matched = max(len(match.matched) for match in matches.values())
    if not max_matched:
        example = [gene for genes in sets.values() for gene in genes[:3]][:3]
        raise InputError(
            t"No gene of {format_names(sets, 3)} is in the dataset. The sets name genes like {format_names(example)}, "
            t"and the dataset like {format_names(data.genes[:3])}. Check the species, and give "
            t"{ParameterRef('gene_key')} if symbols are in a column."
        )
    size_range = f"{min_genes} to {max_genes:,}" if max_genes else f"{min_genes} or more"
    retained_sets = {
        name: match for name, match in matches.items() if min_genes <= len(match.matched) <= (max_genes or max_matched)
    }
    if not retained_sets:
        raise InputError(
            t"No gene set has {size_range} genes in the dataset; the largest has {max_matched:,}. Check the species "
            t"of the sets, or change {ParameterRef('min_genes')} and {ParameterRef('max_genes')}."
        )
    notes = Notes()
    if skipped := [name for name in sets if name not in retained_sets]:
        notes.add_detail(
            "sets_skipped",
            f"{len(skipped):,} of {len(sets):,} gene sets were skipped for not having {size_range} genes in the data: "
            f"{format_names(skipped, 3)}.",
        )
    input_genes = {gene for genes in sets.values() for gene in genes}
    matched_genes = {gene for match in retained_sets.values() for gene in match.matched}
    inexact_matches = {gene.casefold() for gene in matched_genes - input_genes}
    case_mismatches = inexact_matches & {gene.casefold() for gene in input_genes}
    if 2 * len(case_mismatches) > len(matched_genes):
        notes.add_caution(
            "case_ignored",
            "Most genes matched only when letter case was ignored. If the sets are of another species, orthologues "
            "with different symbols were missed.",
        )
    return MatchedLibrary(retained_sets, notes)


def compute_module_score_weights(data: Dataset, sets: Sequence[np.ndarray], seed: int = 0) -> sparse.csr_matrix:
    """Return genes × sets weights for log-normalised values. Control genes are matched on means over all cells."""
    log_sums = sum(log_normalise(block).T @ np.ones(len(rows)) for rows, block in data.iter_chunks())
    return compute_module_weights(np.asarray(log_sums), sets, seed=seed)

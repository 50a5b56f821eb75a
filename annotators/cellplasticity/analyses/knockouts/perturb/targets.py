"""Validation of a perturb request, and resolution of its target genes."""

from collections.abc import Mapping
from dataclasses import dataclass
from difflib import get_close_matches
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import sparse

from cellplasticity.analyses._common.gene_sets import load_dataset_gene_sets, match_gene_sets
from cellplasticity.analyses.knockouts.experiment import KnockoutExperiment, describe_count_change, validate_baseline
from cellplasticity.analyses.knockouts.perturb import PerturbParameters
from cellplasticity.analyses.knockouts.perturb.signatures import build_signature_change
from cellplasticity.contract import Note, Notes, make_caution
from cellplasticity.contract.layer import Layer
from cellplasticity.dataset.dataset import Dataset
from cellplasticity.dataset.genes import GeneMatch
from cellplasticity.errors import InputError, format_names
from cellplasticity.messages import AnalysisRef, ParameterRef
from cellplasticity.models.knockouts import GeneScaling

# The values of the `genes` table's status column.
MATCHED, MISSING, UNREAD, NOT_EXPRESSED = "found", "missing", "unread", "not expressed"
MAX_GENES = 100_000
# A list this short was probably typed, so a near match is rejected as a typo. A longer list may have missing genes.
_MAX_GENES_FOR_TYPO_CHECK = 5
_TYPO_SIMILARITY = 0.8
# Any increase takes the highest cells past the observed maximum, so only a larger fraction than this gets a caution.
_MAX_EXTRAPOLATED_FRACTION = 0.25


@dataclass(frozen=True)
class Targets:
    match: GeneMatch
    change: GeneScaling
    # For titles, such as "Gata1, Klf1".
    description: str
    # The sentence that accompanies every result.
    what_changed: str
    notes: list[Note]


def validate_request(data: Dataset, parameters: PerturbParameters) -> None:
    data.require_linear("A knockout")
    data.select_cells(parameters.cells)
    if parameters.signature is None:
        _resolve_named_targets(data, parameters)
    elif parameters.genes or parameters.gene_set or parameters.gene_sets is not None or parameters.scale:
        raise InputError(
            t"A signature says which genes change, and by how much. Give it without {ParameterRef('genes')}, "
            t"{ParameterRef('gene_sets')} or {ParameterRef('scale')}."
        )


def validate_dependencies(data: Dataset, parameters: PerturbParameters, layers: Mapping[str, Layer]) -> None:
    validate_baseline(data, parameters, layers)
    if parameters.signature is not None:
        find_targets(data, parameters, layers)


def find_targets(data: Dataset, parameters: PerturbParameters, layers: Mapping[str, Layer]) -> Targets:
    if parameters.signature is None:
        return _resolve_named_targets(data, parameters)
    change, match = build_signature_change(data, parameters, layers, notes := Notes())
    source = parameters.signature.name if isinstance(parameters.signature, Path) else parameters.signature
    signature_name = f"the signature {source}" if isinstance(source, str) else "the signature"
    operation, description = (
        ("divided", f"{signature_name} taken out") if parameters.remove_signature else ("multiplied", signature_name)
    )
    what_changed = (
        f"The counts of {len(match.matched):,} genes were {operation} by their fold changes in {signature_name}, and "
        "a gene that a cell lacks stays at zero."
    )
    return Targets(match, change, description, what_changed, notes)


def _resolve_named_targets(data: Dataset, parameters: PerturbParameters) -> Targets:
    """Resolve `genes`, `gene_set` and `gene_sets`. An empty list of genes is a valid knockout that changes nothing."""
    if parameters.genes is None and not parameters.gene_set and parameters.gene_sets is None:
        raise InputError(
            t"A knockout needs {ParameterRef('genes')}, a {ParameterRef('gene_set')} with the "
            t"{ParameterRef('gene_sets')} that hold it, or a {ParameterRef('signature')}."
        )
    if parameters.remove_signature or parameters.contrast:
        raise InputError(t"{ParameterRef('remove_signature')} and {ParameterRef('contrast')} need a signature.")
    genes = parameters.genes or []
    _reject_typos(data, genes)
    sets, notes = {}, Notes()
    if parameters.gene_set or (parameters.gene_sets is not None and parameters.genes is None):
        sets = load_dataset_gene_sets(data, parameters.gene_sets, parameters.gene_set)
        if len(sets) > 1 and not parameters.gene_set:
            raise InputError(
                t"Choose a {ParameterRef('gene_set')} among {format_names(sets, 8)}. To knock out each in turn, use "
                t"{AnalysisRef('screen')}."
            )
        notes = match_gene_sets(data, sets).notes
    names = [*sets, *genes]
    description = ", ".join(names[:4]) + (f" and {len(names) - 4:,} more" if len(names) > 4 else "")
    match = data.match_genes([*genes, *(gene for members in sets.values() for gene in members)])
    description = description or "no genes"
    change = GeneScaling.from_factor(match.indices, parameters.scale)
    return Targets(match, change, description, describe_count_change(description, parameters.scale), notes)


def build_gene_table(match: GeneMatch, values: sparse.csr_matrix, experiment: KnockoutExperiment) -> pd.DataFrame:
    """Return each gene's status and how many target cells express it. `values` is all cells × matched genes."""
    target_values = values if len(experiment.rows) == values.shape[0] else values[experiment.rows]
    n_cells = np.bincount(target_values.indices, minlength=values.shape[1])
    is_unread = ~experiment.scorer.is_model_gene[match.indices]
    status = np.select([is_unread, n_cells == 0], [UNREAD, NOT_EXPRESSED], MATCHED)
    matched_table = pd.DataFrame({"gene": match.matched, "status": status, "n_cells": n_cells})
    missing_table = pd.DataFrame({"gene": match.missing, "status": MISSING, "n_cells": 0})
    table = pd.concat([matched_table.astype({"gene": object}), missing_table.astype({"gene": object})])
    return table.sort_values("n_cells", ascending=False, kind="stable")


def group_genes_by_status(table: pd.DataFrame) -> dict[str, list[str]]:
    return {
        status: list(table["gene"][table["status"] == status]) for status in (MATCHED, MISSING, UNREAD, NOT_EXPRESSED)
    }


def build_gene_notes(data: Dataset, status_genes: dict[str, list[str]]) -> list[Note]:
    """Return cautions about the requested genes that cannot have an effect."""
    explanations = {
        MISSING: "Not in the dataset, and left out",
        UNREAD: "Not read by the model, so it cannot say what they do",
        NOT_EXPRESSED: "Not detected in these cells, so there was nothing to change",
    }
    total = sum(map(len, status_genes.values()))
    location_hint = data.describe_genes_in_other_matrix(status_genes[MISSING]) if status_genes[MISSING] else ""
    notes = Notes([make_caution("genes_elsewhere", location_hint)] if location_hint else [])
    for status, explanation in explanations.items():
        if genes := status_genes[status]:
            message = f"{explanation} ({len(genes):,} of {total:,} genes): {format_names(genes, 6)}."
            notes.add_caution("genes_without_effect", message)
    return notes


def check_extrapolation(data: Dataset, change: GeneScaling, values: sparse.csr_matrix, rows: np.ndarray) -> list[Note]:
    """Return a caution if many scaled-up values exceed their gene's maximum fraction of counts in any cell."""
    if not (change.factors > 1).any():
        return []
    fractions = sparse.diags(1 / np.maximum(np.nan_to_num(data.cell_totals), 1e-12)) @ values
    target_fractions = fractions[rows]
    factors = change.get_entry_factors(target_fractions, rows, target_fractions.indices)
    max_fractions = fractions.max(axis=0).toarray().ravel()
    ratios_to_max = (factors * target_fractions.data / max_fractions[target_fractions.indices])[factors > 1]
    if (ratios_to_max > 1).sum() <= _MAX_EXTRAPOLATED_FRACTION * len(ratios_to_max):
        return []
    observation = f"{(ratios_to_max > 1).mean():.0%} of the raised values exceed their gene's highest level in any cell"
    advice = "The model has met no such cells, so its calls of them cannot be trusted. Raise the genes less."
    return [make_caution("extrapolated", f"{observation}, by up to {ratios_to_max.max():,.1f} times. {advice}")]


def _reject_typos(data: Dataset, genes: list[str]) -> None:
    """Raise InputError if `genes` is too long, has no match, or is short and has a near match of a dataset gene."""
    if len(genes) > MAX_GENES:
        raise InputError(f"There are {len(genes):,} genes, over the limit of {MAX_GENES:,}.")
    match = data.match_genes(genes)
    if not match.matched:
        data.require_genes(genes)
    if match.missing and len(genes) <= _MAX_GENES_FOR_TYPO_CHECK:
        dataset_genes = [gene.casefold() for gene in data.genes]
        data.require_genes(
            name for name in match.missing if get_close_matches(name.casefold(), dataset_genes, 1, _TYPO_SIMILARITY)
        )

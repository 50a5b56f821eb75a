"""The genes and gene sets that distinguish two types."""

from collections.abc import Iterable, Iterator

import numpy as np
import pandas as pd

from cellplasticity.errors import InputError, format_names
from cellplasticity.models.classifier import AdditiveClassifier
from cellplasticity.models.model import Model

_GENES_PER_TYPE = 15
_GENE_SETS_PER_TYPE = 5
_GENE_COLUMNS = ["type_a", "type_b", "gene", "favours", "contribution", "mean_a", "mean_b"]
_SET_COLUMNS = ["type_a", "type_b", "gene_set", "favours", "contribution", "attention_a", "attention_b"]


def build_driver_tables(model: Model, pairs: Iterable[tuple[str, str]]) -> dict[str, pd.DataFrame]:
    """Return the `driver_genes` and `driver_gene_sets` tables for `pairs` of type names.

    `contribution` is a term of the log odds between the two types' mean cells. It comes from the full model if there is
    one, and is otherwise averaged over the folds. For a classifier that is not additive it is NaN, and rows are ranked
    by the difference in expression or attention.
    """
    gene_rows: list[tuple[object, ...]] = []
    set_rows: list[tuple[object, ...]] = []
    members = model.members if model.full_model_index is None else [model.members[model.full_model_index]]
    additive_members = [member for member in members if isinstance(member, AdditiveClassifier)]
    tokens, means, attention = model.tokens, model.type_means, model.type_attention
    for pair in pairs if len(means) else ():
        if unknown_types := [name for name in pair if name not in model.types]:
            raise InputError(
                f"The model has no type {format_names(unknown_types)}. Its types are {format_names(model.types)}."
            )
        a, b = map(model.types.index, pair)
        gene_difference, set_difference = means[a] - means[b], attention[a] - attention[b]
        by_gene, by_set = np.full(len(gene_difference), np.nan), np.full(len(tokens), np.nan)
        if additive_members:
            contributions = [member.compute_contributions(means, a, b) for member in additive_members]
            by_gene = np.mean(contributions, axis=0) / model.temperature
            membership = (additive_members[0].gene_set_membership != 0).T
            by_set, set_difference = membership @ by_gene, membership @ (np.abs(by_gene) * np.sign(gene_difference))
        gene_strength = by_gene if additive_members else np.abs(gene_difference)
        set_strength = by_set if additive_members else np.abs(set_difference)
        for gene, side in _iter_top_items(gene_strength, gene_difference, _GENES_PER_TYPE):
            gene_rows.append((*pair, model.genes[gene], pair[side], by_gene[gene], means[a, gene], means[b, gene]))
        for token, side in _iter_top_items(set_strength, set_difference, _GENE_SETS_PER_TYPE):
            set_rows.append((*pair, tokens[token], pair[side], by_set[token], attention[a, token], attention[b, token]))
    return {
        "driver_genes": pd.DataFrame(gene_rows, columns=_GENE_COLUMNS),
        "driver_gene_sets": pd.DataFrame(set_rows, columns=_SET_COLUMNS),
    }


def _iter_top_items(strength: np.ndarray, difference: np.ndarray, max_items: int) -> Iterator[tuple[int, int]]:
    """Yield (index, side) of the top items by `strength`: side 0 where `difference` > 0, then side 1 where < 0."""
    for side, is_higher in enumerate((difference > 0, difference < 0)):
        candidates = np.flatnonzero(is_higher & (strength > 0))
        if len(candidates) > max_items:
            candidates = candidates[strength[candidates] >= np.partition(strength[candidates], -max_items)[-max_items]]
        for item in candidates[np.argsort(-strength[candidates], kind="stable")[:max_items]]:
            yield item, side

"""The design of a comparison and its terms in words, for findings and methods text."""

from collections import defaultdict

import pandas as pd

from cellplasticity.contract.guide import format_count, join_names
from cellplasticity.contract.layer import Layer
from cellplasticity.dataset.design_summary import DesignSummary
from cellplasticity.parameters import to_list

_MAX_METHODS_CONTRASTS = 12


def describe_design(layer: Layer) -> str:
    """Return a phrase to follow "was compared", such as "for KO (3 samples) against WT (4), adjusted for sex"."""
    parameters, parts = layer.parameters, []
    summary: DesignSummary | None = layer.info.get("design")
    if factors := " and ".join(factor_keys := to_list(parameters.get("condition_key"))):
        # Older layers have no summary.
        parts.append(_describe_contrasts(summary, _MAX_METHODS_CONTRASTS) if summary else f"the levels of {factors}")
    if len(factor_keys) > 1 and not parameters.get("contrasts"):
        parts = [f"{factors}, each at the other's control level ({parts[0]})", "their interaction"]
    if trend_key := parameters.get("trend_key"):
        size = f" ({format_count(summary['n_units'], summary['unit'])})" if summary else ""
        parts.append(f"a linear trend over {trend_key}{size}")
    text = join_names([f"for {part}" for part in parts])
    if summary and summary["paired"]:
        text += f", paired by {parameters.get('donor_key') or parameters['sample_key']}"
    if covariates := parameters.get("covariates"):
        text += f", adjusted for {join_names(covariates, len(covariates))}"
    return text


def format_comparison_prefix(layer: Layer) -> str:
    """Return a prefix for a finding that names the layer's contrasts and their sizes, or "" without any."""
    summary: DesignSummary | None = layer.info.get("design")
    return f"Comparing {_describe_contrasts(summary, 3)}: " if summary and summary["contrasts"] else ""


def _describe_contrasts(summary: DesignSummary, max_names: int) -> str:
    """Return "A (3 samples) and B (2) against C (4)". Only the first size carries the unit."""
    sizes = {name: f"{size:,}" for name, size in summary["sizes"].items()}
    first_condition = summary["contrasts"][0][0]
    sizes[first_condition] = format_count(summary["sizes"][first_condition], summary["unit"])
    conditions_by_control = defaultdict(list)
    for condition, control in summary["contrasts"]:
        conditions_by_control[control].append(f"{condition} ({sizes[condition]})")
    phrases = [
        f"{join_names(conditions, max_names)} against {control} ({sizes[control]})"
        for control, conditions in conditions_by_control.items()
    ]
    return join_names(phrases, max_names)


def describe_directions(rows: pd.DataFrame, names: pd.Series, is_higher: pd.Series) -> str:
    """Return "A and B are higher in KO than in WT; C is lower in KO than in WT" for `rows` of a table of tests."""
    groups = names.astype(str).groupby([rows["condition"], rows["control"], is_higher], observed=True, sort=False)
    return "; ".join(
        f"{join_names(group.tolist())} {'is' if len(group) == 1 else 'are'} {'higher' if higher else 'lower'} in "
        f"{condition} than in {control}"
        for (condition, control, higher), group in groups
    )


def describe_gene_counts(table: pd.DataFrame, is_significant: pd.Series) -> str:
    """Return a sentence, with a leading space, that counts each term's significant genes, or "" without terms."""
    if "term" not in table:
        return ""
    counts = table["gene"].where(is_significant.to_numpy()).groupby(table["term"].to_numpy()).nunique()
    return f" By term: {join_names([f'{term} ({count:,})' for term, count in counts.items()])}."

"""Infer or import regulons, then score and compare them."""

import numpy as np
import pandas as pd

from cellplasticity.analyses.regulators.factors import find_detected_genes, locate_genes, read_regulators, sort_by_name
from cellplasticity.analyses.regulators.regulons import RegulonsInfo, RegulonsParameters, activity, modules
from cellplasticity.analyses.regulators.regulons.reader import load_regulons
from cellplasticity.contract import Context, Note, Notes, Result, make_caution
from cellplasticity.dataset.dataset import Dataset, log_normalise
from cellplasticity.dataset.design import Design
from cellplasticity.dataset.design_summary import summarise_design
from cellplasticity.dataset.representation import sample_rows
from cellplasticity.dataset.term_model import validate_design
from cellplasticity.errors import InputError, format_names
from cellplasticity.messages import ParameterRef
from cellplasticity.numerics.boosting import compute_boosting_importances
from cellplasticity.numerics.pca import select_variable_genes
from cellplasticity.numerics.set_scores import compute_aucell_max_rank, score_aucell
from cellplasticity.plasticity.equal_depths import thin_to_equal_depths

PURPOSE = "Finding regulons"
MIN_CELLS = 30
MAX_REGULONS = 5000
_MAX_NETWORK_EDGES = 100_000


def validate_request(data: Dataset, parameters: RegulonsParameters) -> None:
    if parameters.regulons is None:
        read_regulators(data, parameters, PURPOSE)
    else:
        _import_regulons(data, parameters)
    Design.from_parameters(data, parameters).validate_columns()
    _get_comparison_design(data, parameters)


def run_regulons(data: Dataset, parameters: RegulonsParameters, context: Context) -> Result[RegulonsInfo]:
    types, design = Design.from_parameters(data, parameters).labels, _get_comparison_design(data, parameters)
    if parameters.regulons is None:
        edges, network, notes = _infer_regulons(data, parameters, types, context)
        tables = {"network": network}
    else:
        (edges, notes), tables = _import_regulons(data, parameters), {}
    if not parameters.repressors:
        edges = edges[edges["sign"] == "+"]
    edges.insert(0, "regulon", edges["tf"] + "(" + edges["sign"] + ")")
    edges = edges.sort_values(["regulon", "weight"], ascending=[True, False], kind="stable")
    summary = edges.groupby(["regulon", "tf", "sign"]).size().rename("n_targets").reset_index()
    names = list(summary["regulon"])
    info: RegulonsInfo = {"regulons": names, "kind": "imported"}
    if parameters.regulons is None:
        info["kind"] = "co-expression" if parameters.prior is None else "pruned"
    tables = {"regulons": edges, "summary": summary, **tables}
    if not names:
        advice = t"Lower {ParameterRef('min_genes')}" if parameters.prior is None else "Use a larger prior, or none"
        notes.insert(0, make_caution("no_regulons", t"No regulon was found. {advice}."))
        return Result(tables=tables, info=info, notes=notes)

    # As in SCENIC, an inferred activating regulon includes its factor.
    gene_sets = {
        name: data.match_genes([*targets, *[tf] * (sign == "+" and parameters.regulons is None)]).indices
        for (name, tf, sign), targets in edges.groupby(["regulon", "tf", "sign"])["target"]
    }
    scores, depth_notes = _score_activity(data, gene_sets, parameters, context)
    notes += depth_notes
    figures = {"on_embedding": "Regulon activity"}
    is_labelled = np.isfinite(scores[:, 0]) & (types.codes >= 0)
    if len(np.unique(types.codes[is_labelled])) > 1:
        tables["specificity"] = _build_specificity_table(scores[is_labelled], names, types[is_labelled])
        figures = {"by_type": "The regulons of each cell type", **figures}
    if design is not None:
        # AUCell ranks detected genes, so without thinning, a shallower condition would differ in every regulon.
        depth_matched = thin_to_equal_depths(design, parameters.seed)
        comparison_scores = (
            scores if depth_matched is data else _score_activity(data, gene_sets, parameters, context, depth_matched)[0]
        )
        tables["differences"], design_notes = activity.compare_conditions(comparison_scores, gene_sets, design)
        notes += design_notes
        info["design"] = summarise_design(design, data.is_usable)
        figures["between_conditions"] = "Regulons that differ between conditions"
    return Result(
        obsm={"activity": scores},
        tables=tables,
        info=info,
        notes=notes,
        figures=figures,
        on_request={"regulon": names},
    )


def _get_comparison_design(data: Dataset, parameters: RegulonsParameters) -> Design | None:
    """Return the validated design if the parameters request a comparison of conditions, and otherwise None."""
    design = Design.from_parameters(data, parameters)
    if not (design.is_comparison or parameters.control or parameters.contrasts or parameters.covariates):
        return None
    return validate_design(design, "Comparing regulons")


def _infer_regulons(
    data: Dataset, parameters: RegulonsParameters, types: pd.Categorical, context: Context
) -> tuple[pd.DataFrame, pd.DataFrame, Notes]:
    """Return the regulons' edges, the highest-weight edges of the unpruned network, and notes."""
    factors, prior_edges, notes = read_regulators(data, parameters, PURPOSE)
    notes = Notes(notes)
    context.progress(0.0, "Reading cells")
    usable_rows = np.flatnonzero(data.is_usable)
    rows = sample_rows(usable_rows, parameters.max_cells, types.codes[usable_rows], parameters.seed)
    if len(rows) < MIN_CELLS:
        raise InputError(f"{PURPOSE} needs at least {MIN_CELLS} cells with values, and found {len(rows)}.")
    values = log_normalise(data.read_values(rows))
    expressed = np.flatnonzero(find_detected_genes(values))
    if not len(factors := sort_by_name(data, np.intersect1d(factors, expressed))):
        raise InputError("None of the transcription factors is detected in 1% of the cells. Give a longer list.")
    variable = expressed[select_variable_genes(values[:, expressed], parameters.max_genes)]
    targets = sort_by_name(data, np.union1d(variable, factors))
    inputs, outputs = values[:, factors].toarray(), values[:, targets].toarray()
    notes.add_detail(
        "sampled",
        f"The network was learned from {len(rows):,} of {len(usable_rows):,} cells, for the {len(factors):,} factors "
        f"and {len(targets):,} of the {len(expressed):,} genes that 1% of them express.",
    )

    weights = compute_boosting_importances(
        inputs,
        outputs,
        pd.Index(factors).get_indexer(targets),
        seed=parameters.seed,
        progress=lambda fraction: context.progress(0.05 + 0.8 * fraction, "Boosting the co-expression network"),
    )
    correlation = modules.compute_correlations(inputs, outputs, mask_zeros=parameters.mask_zeros)
    sign = modules.compute_edge_signs(correlation)
    if prior_edges is None:
        unmasked_correlation = modules.compute_correlations(inputs, outputs) if parameters.mask_zeros else correlation
        edge_signs = modules.select_coexpressed_edges(
            weights, sign, unmasked_correlation, len(rows), parameters.min_genes
        )
        notes.add_caution(
            "no_prior", "Without a prior these are co-expression modules: nothing says that a factor binds its targets."
        )
    else:
        edge_signs = modules.prune_modules(
            weights, sign, prior_edges[factors][:, targets].toarray(), parameters.min_genes
        )

    def build_edge_table(factor: np.ndarray, target: np.ndarray) -> pd.DataFrame:
        names = np.array(data.genes, dtype=object)
        return pd.DataFrame(
            {
                "tf": names[factors[factor]],
                "target": names[targets[target]],
                "sign": np.array(["-", "", "+"], dtype=object)[sign[factor, target] + 1],
                "weight": weights[factor, target],
                "correlation": correlation[factor, target].astype(np.float32),
            }
        )

    top_edges = np.argsort(-weights, axis=None, kind="stable")[: min(_MAX_NETWORK_EDGES, np.count_nonzero(weights))]
    return (
        build_edge_table(*np.nonzero(edge_signs)),
        build_edge_table(*np.unravel_index(top_edges, weights.shape)),
        notes,
    )


def _import_regulons(data: Dataset, parameters: RegulonsParameters) -> tuple[pd.DataFrame, Notes]:
    """Return the edges of the `regulons` parameter whose targets are in the dataset, and notes on their coverage."""
    data.require_linear("Scoring regulons")
    if parameters.tfs is not None or parameters.prior is not None:
        raise InputError(
            t"Imported regulons are scored as they are. Give either {ParameterRef('regulons')}, or "
            t"{ParameterRef('tfs')} and {ParameterRef('prior')}."
        )
    edges = load_regulons(parameters.regulons)
    positions = locate_genes(data, edges["target"])
    coverage = pd.Series(positions >= 0).groupby([edges["tf"], edges["sign"]]).mean()
    if len(coverage) > MAX_REGULONS:
        raise InputError(f"{len(coverage):,} regulons are over the limit of {MAX_REGULONS:,}. Keep those you need.")
    if not coverage.any():
        raise InputError(
            t"No target of the regulons is in the dataset. They are named like {format_names(edges['target'][:3])}, "
            t"and its genes like {format_names(data.genes[:3])}. Check the species, and {ParameterRef('gene_key')}."
        )
    notes = Notes()
    notes.add_detail(
        "genes_found", f"{(positions >= 0).mean():.0%} of the regulons' targets are in the data; the rest are left out."
    )
    if incomplete_regulons := [f"{tf}({sign})" for tf, sign in coverage.index[coverage < 0.8]]:
        notes.add_caution(
            "genes_missing",
            f"{len(incomplete_regulons):,} regulons have under 80% of their targets in the data: "
            f"{format_names(incomplete_regulons, 5)}.",
        )
    edges = edges.assign(target=np.array(data.genes, dtype=object)[positions], weight=np.nan)[positions >= 0]
    return edges.drop_duplicates(), notes


def _score_activity(
    data: Dataset,
    gene_sets: dict[str, np.ndarray],
    parameters: RegulonsParameters,
    context: Context,
    values: Dataset | None = None,
) -> tuple[np.ndarray, list[Note]]:
    """Return cells × regulons AUCell scores of `values` (by default `data`), and a caution about shallow cells."""
    sets = list(gene_sets.values())
    scores = np.empty((data.n_cells, len(sets)), np.float32)
    n_detected = np.empty(data.n_cells, np.int64)
    for rows, block in (values or data).iter_chunks():
        scores[rows] = score_aucell(block, sets, None, "pyscenic", parameters.seed, data.genes)
        n_detected[rows] = np.diff(block.indptr)
        context.progress(0.85 + 0.15 * rows[-1] / data.n_cells, f"Scoring {len(sets):,} regulons")
    scores[n_detected == 0] = np.nan
    n_ranked = compute_aucell_max_rank(data.n_genes) - 1
    n_shallow = int(((n_detected > 0) & (n_detected < n_ranked)).sum())
    message = (
        f"{n_shallow:,} cells detect fewer than the {n_ranked:,} genes that AUCell ranks, so their scores are noisy."
    )
    return scores, [make_caution("shallow", message)] if n_shallow else []


def _build_specificity_table(scores: np.ndarray, names: list[str], types: pd.Categorical) -> pd.DataFrame:
    types = types.remove_unused_categories()
    means = np.array([scores[types.codes == code].mean(axis=0) for code in range(len(types.categories))])
    table = pd.MultiIndex.from_product([types.categories, names], names=["cell_type", "regulon"]).to_frame(index=False)
    table["specificity"] = activity.compute_specificity(scores, types.codes, len(types.categories)).ravel()
    table["mean_activity"] = means.ravel()
    table["z_score"] = ((means - scores.mean(axis=0)) / np.maximum(scores.std(axis=0), 1e-12)).ravel()
    table["rank"] = table.groupby("cell_type")["specificity"].rank(method="first", ascending=False, na_option="bottom")
    return table.astype({"rank": int})

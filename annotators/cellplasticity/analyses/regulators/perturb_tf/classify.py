"""Phc after a TF knockout: propagated changes are applied to each cell's counts and scored by the baseline's model."""

from dataclasses import replace

import numpy as np
from scipy import sparse

from cellplasticity.analyses.regulators.perturb_tf.info import ClassifiedPerturbTfInfo, PerturbTfInfo
from cellplasticity.analyses.regulators.perturb_tf.simulation_embedding import SimulationEmbedding
from cellplasticity.contract import Context, Result, make_caution, make_detail
from cellplasticity.dataset.dataset import Dataset, log_normalise
from cellplasticity.numerics.threads import imap_parallel
from cellplasticity.plasticity import effects
from cellplasticity.plasticity.annotation import Annotation
from cellplasticity.plasticity.info import RescoredInfo
from cellplasticity.plasticity.rescored_calls import Rescoring
from cellplasticity.plasticity.rescoring import build_rescored_result, get_scorer

_FIGURES = {"phc": "Phc before and after", "composition": "Predicted types before and after"}


def add_classification(
    result: Result[PerturbTfInfo], data: Dataset, context: Context, embedding: SimulationEmbedding, change: np.ndarray
) -> Result[PerturbTfInfo]:
    """Return `result` with the calls and tables after `change`, or with a caution if the baseline has no model."""
    baseline = context.get_layer("baseline")
    if "fold" not in baseline.columns:
        note = make_caution("no_model", f"The layer {baseline.name!r} has no model, so there is no Phc.")
        return replace(result, notes=[*result.notes, note])
    before, scorer, folds = Annotation(baseline).get_calls(data), get_scorer(baseline, data), Annotation(baseline).folds
    network, perturbed_genes = embedding.network, data.require_genes(result.info["genes"])
    gene_columns = np.full(data.n_genes, -1, np.int32)
    gene_columns[data.require_genes(network.genes)] = np.arange(len(network.genes))
    representatives = np.full(data.n_cells, -1)
    representatives[embedding.rows] = embedding.representatives
    ratios = 1 + change / np.maximum(network.expression, 1e-12)

    def rescore_chunk(chunk: tuple[np.ndarray, sparse.csr_matrix]) -> tuple[np.ndarray, np.ndarray]:
        rows, counts = chunk
        changed = rescale_counts(counts, representatives[rows], gene_columns, ratios, network.max_expression)
        is_perturbed = np.isin(counts.indices, perturbed_genes)
        changed.data[is_perturbed] = counts.data[is_perturbed] * result.info["scale"]
        is_changed = (changed - counts).getnnz(axis=1) > 0
        # As in `perturb`, library sizes keep their original values.
        cells = scorer.prepare_changed_cells(counts[is_changed], changed[is_changed].data)
        return rows[is_changed], scorer.predict_probabilities(cells, folds[rows[is_changed]])

    parts = []
    for rows, probabilities in imap_parallel(rescore_chunk, data.iter_chunks((representatives >= 0) & (folds >= 0))):
        parts.append((rows, probabilities))
        context.progress(0.6 + 0.35 * rows.max(initial=0) / data.n_cells, "Scoring the propagated expression")
    changed_rows, probabilities = map(np.concatenate, zip(*parts, strict=True))
    rescoring = Rescoring(before, changed_rows, probabilities)

    rescored: Result[RescoredInfo] = build_rescored_result(Annotation(baseline), rescoring)
    tables = {
        **rescored.tables,
        "composition": effects.build_composition_table(rescoring),
        "effects": effects.build_effects_table(effects.choose_measures(before, rescoring.after), rescoring),
    }
    targets = " + ".join(result.info["genes"])
    info: ClassifiedPerturbTfInfo = {**result.info, **rescored.info, "targets": targets, "controls": "none"}
    return replace(
        result,
        obs={**result.obs, **rescored.obs},
        obsm={**result.obsm, **rescored.obsm},
        patch=rescored.patch,
        array_columns=rescored.array_columns,
        tables={**result.tables, **tables},
        arrays=rescored.arrays,
        info=info,
        notes=[
            *result.notes,
            make_detail("untested", "Phc after is the model's reading of the propagated expression, and has no test."),
        ],
        figures={**result.figures, **_FIGURES},
        listed=["score", *(rescored.listed or ())],
        on_request=rescored.on_request,
    )


def rescale_counts(
    counts: sparse.csr_matrix,
    representatives: np.ndarray,
    gene_columns: np.ndarray,
    ratios: np.ndarray,
    max_expression: np.ndarray,
) -> sparse.csr_matrix:
    """Return `counts` with log values multiplied by the `ratios` of each cell's representative.

    Increases are capped at `max_expression`. A neighbourhood's mean log value then changes like the imputed value,
    while zeros stay zero and each cell retains its noise. `gene_columns` is each gene's column in `ratios`, or −1.
    """
    genes = gene_columns[counts.indices]
    ratio = np.where(genes >= 0, ratios[np.repeat(representatives, np.diff(counts.indptr)), genes], 1)
    changed_entries = np.flatnonzero(ratio != 1)
    log_values = log_normalise(counts).data[changed_entries]
    new_log_values = np.clip(
        log_values * ratio[changed_entries], 0, np.maximum(log_values, max_expression[genes[changed_entries]])
    )
    rescaled = counts.copy()
    rescaled.data[changed_entries] *= np.expm1(new_log_values) / np.expm1(log_values)
    return rescaled

"""Run `scores`: score the gene sets chunk by chunk. A large library's columns are computed on request."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np
import pandas as pd
from scipy import sparse

from cellplasticity.analyses._common.gene_sets import (
    MatchedLibrary,
    compute_module_score_weights,
    load_dataset_gene_sets,
    match_gene_sets,
)
from cellplasticity.analyses.expression.scores import ScoresInfo, ScoresParameters
from cellplasticity.contract import Context, Notes, Result
from cellplasticity.contract.layer import Layer
from cellplasticity.dataset.dataset import Dataset, log_normalise
from cellplasticity.dataset.design import Design
from cellplasticity.errors import InputError, NotFoundError
from cellplasticity.messages import ParameterRef
from cellplasticity.numerics import set_scores
from cellplasticity.numerics.stats import divide_or_nan

MAX_STORED_COLUMNS = 100
MAX_LISTED_COLUMNS = 20
METHOD_NAMES = {"ucell": "UCell", "aucell": "AUCell", "module": "Module score"}
# Bounds the cells × sets scores in memory for a library of thousands of sets.
_SCORES_PER_BLOCK = 20_000_000


def validate_request(data: Dataset, parameters: ScoresParameters) -> None:
    if parameters.max_rank and parameters.method == "module":
        raise InputError(
            t"The module score ranks no genes, so {ParameterRef('max_rank')} does not apply. Leave it out, or use "
            t"{ParameterRef('method', 'ucell')}."
        )
    _load_library(data, parameters)
    Design.from_parameters(data, parameters).validate_columns()


def run_scores(data: Dataset, parameters: ScoresParameters, context: Context) -> Result[ScoresInfo]:
    library, types = _load_library(data, parameters), Design.from_parameters(data, parameters).labels
    names, sets = list(library.sets), [match.indices for match in library.sets.values()]
    sizes = [len(match.matched) + len(match.missing) for match in library.sets.values()]
    stores_columns = len(sets) <= MAX_STORED_COLUMNS
    columns = np.full((len(sets) * stores_columns, data.n_cells), np.nan, np.float32)
    sums, detected = np.zeros((len(types.categories), len(sets))), np.zeros(data.n_cells, int)
    for rows, n_detected, scores in _iter_scored_chunks(data, parameters, sets, sizes):
        detected[rows] = n_detected
        sums += (types.codes[rows] == np.arange(len(sums))[:, None]).astype(np.float32) @ scores
        if stores_columns:
            columns[:, rows] = scores.T
        context.progress((rows[-1] + 1) / data.n_cells, f"Scoring {len(sets):,} gene sets")

    means = divide_or_nan(sums, types[detected > 0].value_counts().to_numpy()[:, None])
    by_type = pd.DataFrame(means, pd.Index(types.categories, name="cell_type"), pd.Index(names, name="gene_set"))
    coverage = pd.DataFrame({"gene_set": names, "n_genes": sizes, "n_found": list(map(len, sets))})
    coverage["missing"] = [", ".join(match.missing) for match in library.sets.values()]
    return Result(
        obs=dict(zip(names, columns, strict=False)),
        tables={"scores": by_type.unstack().rename("mean").reset_index(), "gene_sets": coverage},
        arrays={"members": np.array(data.gene_ids)[np.concatenate(sets)]},
        info={"method": METHOD_NAMES[parameters.method]},
        notes=library.notes + _build_notes(data, parameters, coverage, detected),
        figures={"by_type": "Mean score by cell type", "on_embedding": "Scores on the embedding"},
        listed=None if len(sets) <= MAX_LISTED_COLUMNS else [],
        on_request={"gene_set": names} if len(sets) > MAX_LISTED_COLUMNS else {},
    )


def derive_column(layer: Layer[ScoresInfo], data: Dataset, kind: str, key: str) -> np.ndarray:
    """Return every cell's score for the gene set `key`, computing it if the layer does not store it."""
    if key in layer.columns:
        return layer.column(key).to_numpy()
    table = layer.table("gene_sets")
    if not len(rows := np.flatnonzero(table["gene_set"] == key)):
        raise NotFoundError(f"The layer {layer.name!r} has no gene set {key!r}. See its table 'gene_sets'.")
    members = np.split(layer.arrays["members"], table["n_found"].cumsum())[rows[0]]
    parameters = ScoresParameters(**{name: layer.parameters[name] for name in ("method", "max_rank", "seed")})
    sizes, column = [table["n_genes"].iloc[rows[0]]], np.full(data.n_cells, np.nan, np.float32)
    for cells, _, scores in _iter_scored_chunks(data, parameters, [data.require_genes(members)], sizes):
        column[cells] = scores[:, 0]
    return column


def _load_library(data: Dataset, parameters: ScoresParameters) -> MatchedLibrary:
    data.require_linear("Scoring gene sets")
    only_genes = parameters.genes and parameters.gene_sets is None and not parameters.gene_set
    sets = {} if only_genes else load_dataset_gene_sets(data, parameters.gene_sets, parameters.gene_set)
    if parameters.genes and not len(data.match_genes(parameters.genes).indices):
        data.require_genes(parameters.genes)
    return match_gene_sets(data, sets | ({"genes": parameters.genes} if parameters.genes else {}))


def _iter_scored_chunks(
    data: Dataset, parameters: ScoresParameters, sets: Sequence[np.ndarray], sizes: Sequence[int]
) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
    """Yield (rows, detected gene counts, scores) for the non-empty cells of each block."""
    score = _build_scorer(data, parameters, sets, sizes)
    step = max(_SCORES_PER_BLOCK // len(sets), 1)
    for rows, block in data.iter_chunks():
        for start in range(0, len(rows), step):
            sub_block = block if len(rows) <= step else block[start : start + step]
            detected = np.diff(sub_block.indptr)
            if (usable := detected > 0).any():
                yield rows[start : start + step][usable], detected[usable], score(sub_block)[usable]


def _build_scorer(
    data: Dataset, parameters: ScoresParameters, sets: Sequence[np.ndarray], sizes: Sequence[int]
) -> Callable[[sparse.csr_matrix], np.ndarray]:
    if parameters.method == "ucell":
        max_rank = parameters.max_rank or set_scores.UCELL_MAX_RANK
        return lambda block: set_scores.score_ucell(block, sets, max_rank, sizes)
    if parameters.method == "aucell":
        return lambda block: set_scores.score_aucell(
            block, sets, parameters.max_rank, "best", parameters.seed, data.genes
        )
    weights = compute_module_score_weights(data, sets, parameters.seed)
    return lambda block: (log_normalise(block) @ weights).toarray()


def _build_notes(data: Dataset, parameters: ScoresParameters, coverage: pd.DataFrame, detected: np.ndarray) -> Notes:
    notes = Notes()
    if (matched_fraction := coverage["n_found"].sum() / coverage["n_genes"].sum()) < 1:
        treatment = (
            "count as undetected, so compare cells and not sets" if parameters.method == "ucell" else "are left out"
        )
        notes.add_detail(
            "genes_missing", f"{matched_fraction:.0%} of the sets' genes are in the data. The others {treatment}."
        )
    if n_empty := int((detected == 0).sum()):
        notes.add_detail("empty_cells", f"{n_empty:,} cells are empty or hold missing values, and have no score.")
    max_rank = parameters.max_rank or set_scores.compute_aucell_max_rank(data.n_genes, "best")
    if parameters.method == "aucell" and (n_shallow := int(((detected > 0) & (detected < max_rank - 1)).sum())):
        notes.add_caution(
            "shallow",
            t"{n_shallow:,} cells detect fewer than the {max_rank:,} genes that AUCell ranks, so undetected genes add "
            t"noise to their scores. Lower {ParameterRef('max_rank')}, or use UCell.",
        )
    return notes

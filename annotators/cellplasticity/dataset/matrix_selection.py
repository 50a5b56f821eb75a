"""Selection of the matrix to read among X, raw.X and the layers."""

import re
from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from itertools import pairwise

import numpy as np
from scipy import sparse

from cellplasticity.dataset.matrices import Matrix
from cellplasticity.dataset.matrix_scale import KIND_DESCRIPTIONS, MatrixInfo, describe_mixed_scales, detect_scale
from cellplasticity.dataset.sources import RAW, Source
from cellplasticity.errors import InputError, format_names
from cellplasticity.messages import HostText

MAX_SAMPLE_ROWS = 600
_COUNTS_LAYER_PATTERN = re.compile(r"layers/((raw|umi|rna)[\W_]*)?(counts?|raw|umis?)([\W_]*(raw|rna))?", re.IGNORECASE)
# Components or derivatives of expression. Like model estimates, they are selected only as a last resort.
_DERIVED_LAYER_PATTERN = re.compile(
    r"layers/(.*(spliced|ambiguous|velocity|fit_|binar|nascent|mature).*|M[su]+)", re.IGNORECASE
)
_ESTIMATED_LAYER_PATTERN = re.compile(
    r"denois|imput|smooth|scvi|scanvi|totalvi|magic|alra|saver|dca|reconstr", re.IGNORECASE
)
_N_SAMPLE_RUNS = 100
_MIN_UNMEASURED_ROWS, _MIN_UNMEASURED_COLUMNS = 10, 10


def resolve_matrix_name(source: Source, requested_name: str) -> str:
    """Convert a spelling such as "raw" or "adata.layers['counts']" to one of the source's matrix names."""
    names = source.list_matrix_names()
    bare_name = re.sub(r"^(adata)?\.?(layers[/.\[:]['\"]?)?|['\"]?\]$", "", requested_name)
    for spelling in (
        requested_name,
        f"layers/{bare_name}",
        bare_name,
        {"raw": RAW, "raw.x": RAW, "raw/x": RAW, "x": "X"}.get(bare_name.lower()),
    ):
        if spelling in names:
            return str(spelling)
    raise InputError(f"The dataset has no matrix {requested_name!r}. It has {format_names(names)}.")


def choose_matrix(
    source: Source, requested_name: str | None, gene_masks: dict[str, np.ndarray], open_matrix: Callable[[str], Matrix]
) -> MatrixInfo:
    """Return the requested matrix or, by default, the one closest to raw counts, with ties going to most genes.

    `gene_masks` maps each matrix name to the mask of its columns that are genes. `open_matrix` opens one by name.
    """
    names = [resolve_matrix_name(source, requested_name)] if requested_name else source.list_matrix_names()
    names.sort(
        key=lambda name: (-gene_masks[name].sum(), not _COUNTS_LAYER_PATTERN.fullmatch(name), name != "X", name != RAW)
    )
    candidates, scale_errors = [], []
    for name in names:
        sample = _sample_matrix_rows(open_matrix(name))
        if not (info := detect_scale(name, gene_sample := sample[:, gene_masks[name]])):
            continue
        is_derived = bool(_DERIVED_LAYER_PATTERN.fullmatch(name)) or _is_estimated(name, gene_sample, info)
        if mixed_scales_text := describe_mixed_scales(gene_sample):
            scale_errors.append(f"{name} holds {mixed_scales_text}, as when studies on different scales are joined.")
            continue
        nan_counts = np.bincount(sample.indices[np.isnan(sample.data)], minlength=1)
        info = replace(info, blank_columns=tuple(np.flatnonzero(nan_counts == sample.shape[0]).tolist()))
        info = replace(info, unmeasured_columns=_find_unmeasured_columns(sample) if nan_counts.any() else ())
        candidates.append(((is_derived, list(KIND_DESCRIPTIONS).index(info.kind)), info))
        if candidates[-1][0] == (False, 0):
            break
    # A matrix that was scaled or denoised from mixed scales is no usable substitute.
    if scale_errors and not any(not is_derived and info.kind != "scaled" for (is_derived, _), info in candidates):
        prepare = HostText("`prepare`", panel="prepare")
        raise InputError(t"{scale_errors[0]} Join the studies' raw counts instead, which {prepare} does.")
    if not candidates:
        reason = f"{format_names(names)} holds only zeros or missing values" if names else "it has no X, raw.X or layer"
        raise InputError(f"The dataset has no expression values: {reason}.")
    return min(candidates, key=lambda candidate: candidate[0])[1]


def _find_unmeasured_columns(sample: sparse.csr_matrix) -> tuple[int, ...]:
    """Return the columns in which many rows share one pattern of NaN, while they have values in the others."""
    rows = (sample.indices[start:end][np.isnan(sample.data[start:end])] for start, end in pairwise(sample.indptr))
    row_counts = Counter(frozenset(columns.tolist()) for columns in rows)
    blank_columns = frozenset.intersection(*row_counts)
    patterns = (
        columns - blank_columns
        for columns, row_count in row_counts.items()
        if row_count >= _MIN_UNMEASURED_ROWS and _MIN_UNMEASURED_COLUMNS <= len(columns) < sample.shape[1]
    )
    return tuple(sorted(frozenset().union(*patterns)))


def _is_estimated(name: str, sample: sparse.csr_matrix, info: MatrixInfo) -> bool:
    """Return whether a matrix holds model estimates, which unlike measurements rarely include integers or zeros."""
    if np.mean(sample.data == np.rint(sample.data)) > 0.5:
        return False
    is_dense = sample.nnz > 0.9 * sample.shape[0] * sample.shape[1] and info.kind != "scaled"
    return is_dense or bool(_ESTIMATED_LAYER_PATTERN.search(name))


def _sample_matrix_rows(matrix: Matrix) -> sparse.csr_matrix:
    """Read short, evenly spaced runs of rows: concatenated batches may differ, and contiguous rows are fast to read."""
    n_rows, n_columns = matrix.shape
    run_length = max(1, min(MAX_SAMPLE_ROWS, 3_000_000 * n_rows // max(matrix.n_stored, 1)) // _N_SAMPLE_RUNS)
    starts = np.linspace(0, max(n_rows - run_length, 0), _N_SAMPLE_RUNS).astype(int)
    rows = np.unique(np.minimum(starts[:, None] + np.arange(run_length), n_rows - 1))
    return sparse.vstack(list(matrix.iter_row_blocks(rows)), format="csr") if n_columns else sparse.csr_matrix((0, 0))

"""Rearrangement of an annotated copy, in memory, into the layout that CELLxGENE or CAP takes."""

from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from cellplasticity.analyses._common.file_terms import TERM_ID_SUFFIX
from cellplasticity.dataset.cell_identity import make_unique_names
from cellplasticity.dataset.sources import RAW
from cellplasticity.export.cellxgene_schema import BANNED_COLUMNS, BANNED_UNS_KEYS, PORTAL_VAR_COLUMNS
from cellplasticity.export.submission import Submission
from cellplasticity.lazy_modules import anndata

_AUTHOR_PREFIX = "author_"


def apply_schema(adata: anndata.AnnData, submission: Submission) -> tuple[anndata.AnnData, list[str]]:
    """Return `adata` with the fields, counts and gene ids of `submission`, and notes on what was changed."""
    adata.obs_names = make_unique_names(adata.obs_names)
    adata, notes = _convert_matrices(adata, submission)
    obs, uns = _build_fields(submission)
    is_cellxgene = submission.schema == "cellxgene"
    renamed = {}
    for name in list(adata.obs):
        is_replaced = name in obs and (np.asarray(adata.obs[name], str) != np.asarray(obs[name], str)).any()
        if is_replaced or (is_cellxgene and (name in BANNED_COLUMNS or name.startswith("__"))):
            renamed[name] = _AUTHOR_PREFIX + name.lstrip("_")
            while renamed[name] in adata.obs:
                renamed[name] = _AUTHOR_PREFIX + renamed[name]
            if (colours := adata.uns.pop(f"{name}_colors", None)) is not None:
                adata.uns[f"{renamed[name]}_colors"] = colours
    adata.obs = adata.obs.rename(columns=renamed).assign(**obs)
    adata.uns |= uns
    if renamed:
        notes.append(f"The schema reserves {', '.join(renamed)}, so the file's own are {', '.join(renamed.values())}.")
    _convert_embeddings(adata, submission.embedding)
    if is_cellxgene:
        _remove_invalid_elements(adata)
    return adata, notes


def _build_fields(submission: Submission) -> tuple[dict[str, Any], dict[str, str]]:
    """Return the obs columns and uns entries of the fields that have values."""
    is_cap = submission.schema == "cap"
    obs: dict[str, Any] = {} if is_cap else {"cell_type" + TERM_ID_SUFFIX: submission.cell_type_ids}
    uns = {}
    for field in submission.fields:
        if (values := submission.read_field(field.name)) is None or field.name == "algorithm_repo_url":
            continue
        key = field.name + TERM_ID_SUFFIX * field.is_term
        if field.is_per_cell or (is_cap and field.is_term):
            obs[key] = values.to_column() == "true" if key == "is_primary_data" else values.to_column()
        else:
            uns[key] = values.first.value
        if is_cap and field.is_term and all(name for _, name in values.values.values()):
            obs[field.name] = values.to_column("name")
    return obs, uns


def _convert_matrices(adata: anndata.AnnData, submission: Submission) -> tuple[anndata.AnnData, list[str]]:
    """Return `adata` with its counts in raw.X, or else in X, as float32 CSR, and with its genes indexed by id."""
    source, notes = submission.data.matrix_info.source, []
    if source == RAW:
        raw_counts = adata.raw.X
        if not adata.var_names.equals(adata.raw.var_names):
            notes.append("X has other genes than raw.X, so raw.X replaces it and its layers.")
            parts = {part: dict(getattr(adata, part)) for part in ("obsm", "obsp", "uns")}
            adata, raw_counts = anndata.AnnData(raw_counts, adata.obs, adata.raw.var, **parts), None
    else:
        raw_counts = None if source == "X" else adata.layers.pop(source.removeprefix("layers/"))
        if adata.raw is not None:
            notes.append(f"raw.X is replaced, since the values that were read are in {source}.")
    adata.raw = None
    if adata.X is None:
        adata.X, raw_counts = raw_counts, None
    if (ids := submission.gene_ids) is not None:
        has_id = ids.notna().to_numpy()
        if not adata.var_names.equals(pd.Index(ids)):
            adata.var["original_name"] = adata.var_names
        adata, raw_counts = adata[:, has_id].copy(), None if raw_counts is None else raw_counts[:, has_id]
        adata.var_names = pd.Index(ids[has_id].to_numpy(object))
    adata.X = sparse.csr_matrix(adata.X, dtype=np.float32)
    for key in filter(None, adata.layers):
        adata.layers[key] = sparse.csr_matrix(adata.layers[key])
    if raw_counts is not None:
        adata.raw = anndata.AnnData(sparse.csr_matrix(raw_counts, dtype=np.float32), var=adata.var[[]])
    return adata, notes


def _convert_embeddings(adata: anndata.AnnData, embedding: tuple[str, np.ndarray] | None) -> None:
    """Make every obsm entry an array, and add `embedding` unless one with two columns already starts with "X_"."""
    for key, values in list(adata.obsm.items()):
        adata.obsm[key] = values.toarray() if sparse.issparse(values) else np.asarray(values)
    if embedding and not any(key.startswith("X_") and values.shape[1:] == (2,) for key, values in adata.obsm.items()):
        key, coordinates = embedding
        adata.obsm[f"{key}_2d" if key.startswith("X_") else f"X_{key}"] = coordinates


def _remove_invalid_elements(adata: anndata.AnnData) -> None:
    """Remove or convert what CELLxGENE's validator rejects, or its portal adds."""
    adata.var = adata.var.drop(columns=list(PORTAL_VAR_COLUMNS), errors="ignore")
    # A filtered gene is zero in X and not in raw.X.
    adata.var["feature_is_filtered"] = (
        False if adata.raw is None else (adata.X.count_nonzero(axis=0) == 0) & (adata.raw.X.count_nonzero(axis=0) > 0)
    )
    for name, column in adata.obs.select_dtypes("category").items():
        if column.cat.categories.inferred_type in ("boolean", "mixed", "mixed-integer"):
            adata.obs[name] = column.cat.rename_categories(str)
    for key, value in list(adata.uns.items()):
        is_orphaned = key.endswith("_colors") and key.removesuffix("_colors") not in adata.obs.select_dtypes("category")
        if key in BANNED_UNS_KEYS or _is_empty(value) or is_orphaned:
            del adata.uns[key]


def _is_empty(value: Any) -> bool:
    if isinstance(value, dict):
        return all(item is None for item in value.values())
    return not value.size if isinstance(value, np.ndarray) else isinstance(value, str | None) and not value

"""Probabilities in `obsm` from another tool, such as CellTypist, scANVI or CellRank."""

import numpy as np
import pandas as pd
from scipy import sparse

from cellplasticity.analyses.annotate import AnnotateParameters
from cellplasticity.contract import Notes
from cellplasticity.contract.names import UNKNOWN
from cellplasticity.dataset.dataset import Dataset
from cellplasticity.dataset.labels import MAX_TYPES
from cellplasticity.errors import InputError, format_names
from cellplasticity.messages import HostText, Message, ParameterRef

_TOLERANCE = 1e-3


def load_external_probabilities(data: Dataset, parameters: AnnotateParameters) -> tuple[list[str], np.ndarray, Notes]:
    """Return (types, probabilities, notes). Rows are normalised to sum to 1, and empty or non-finite rows are NaN."""
    key = str(parameters.probabilities)
    stored, subject = data.get_obsm(key), _refer_to_matrix(key, article="The")
    try:
        values = np.array(stored.toarray() if sparse.issparse(stored) else stored, dtype=np.float32)
    except ValueError:
        raise InputError(t"{subject} holds text, and probabilities were expected.") from None
    if values.ndim != 2 or not 2 <= values.shape[1] <= MAX_TYPES:
        raise InputError(t"{subject} has the shape {values.shape}, and cells × 2 to {MAX_TYPES:,} types is needed.")
    values[~np.isfinite(values).all(axis=1) | ~values.any(axis=1)] = np.nan
    if np.isnan(values[:, 0]).all():
        raise InputError(t"{subject} has no row of probabilities: all are empty or hold missing values.")
    if (is_out_of_range := ((values < -_TOLERANCE) | (values > 1 + _TOLERANCE)).any(axis=1)).any():
        raise InputError(
            t"{subject} has values from {np.nanmin(values):.3g} to {np.nanmax(values):.3g}, outside 0 to 1 in "
            t"{is_out_of_range.sum():,} cells. Give probabilities, not scores or percentages."
        )
    types, notes = _resolve_type_names(data, parameters, stored, values)
    sums = np.clip(values, 0, 1, out=values).sum(axis=1)
    if (is_unnormalised := np.abs(sums - 1) > _TOLERANCE).any():
        values[is_unnormalised] /= np.maximum(sums[is_unnormalised, None], np.finfo(np.float32).tiny)
        notes.add_detail(
            "renormalised",
            t"{is_unnormalised.sum():,} rows of {_refer_to_matrix(key)} did not sum to one, and were divided by "
            t"their sums.",
        )
    notes.add_detail(
        "given_probabilities",
        "Phc from given probabilities is only sound if they are calibrated and their model never saw these cells.",
    )
    return types, values, notes


def _refer_to_matrix(key: str, article: str = "the") -> HostText:
    return HostText(f"obsm[{key!r}]", panel=f"{article} stored matrix {key!r}")


def _resolve_type_names(
    data: Dataset, parameters: AnnotateParameters, stored: object, values: np.ndarray
) -> tuple[list[str], Notes]:
    """Take the column names from `parameters.types`, then from the stored matrix, then from the labels."""
    key, notes = str(parameters.probabilities), Notes()
    matrix = _refer_to_matrix(key)
    # CellRank's arrays have a `names` attribute, which it saves in uns.
    stored_names = (
        stored.columns if isinstance(stored, pd.DataFrame) else getattr(stored, "names", data.get_uns(f"{key}_names"))
    )
    names = parameters.types if parameters.types or stored_names is None else [str(name) for name in stored_names]
    if names is None:
        names = _infer_names_from_labels(data, parameters, values)
        notes.add_detail(
            "names_matched",
            t"The columns of {matrix} have no names, and were matched to the labels: {format_names(names)}.",
        )
    if len(names) != values.shape[1] or len(set(names)) != len(names):
        raise InputError(
            t"{_refer_to_matrix(key, article='The')} has {values.shape[1]} columns, which need as many distinct "
            t"names: {format_names(names)}."
        )
    if UNKNOWN in names:
        raise InputError(
            t"A column of {matrix} is named {UNKNOWN!r}, which is not a type. Drop it or set {ParameterRef('types')}."
        )
    return list(names), notes


def _infer_names_from_labels(data: Dataset, parameters: AnnotateParameters, values: np.ndarray) -> list[str]:
    """Name each column after the label that scores highest in it, and raise unless that mapping is one-to-one."""
    matrix = _refer_to_matrix(str(parameters.probabilities))
    message = Message(t"The columns of {matrix} have no names. Set {ParameterRef('types')}, or store a DataFrame.")
    try:
        labels = data.get_labels(parameters.label_key)
    except InputError:
        raise InputError(message) from None
    means = pd.DataFrame(values).groupby(labels, observed=False).mean()
    top_columns = means.fillna(0).to_numpy().argmax(axis=1)
    if sorted(top_columns) != list(range(values.shape[1])):
        raise InputError(message)
    return list(means.index[np.argsort(top_columns)])

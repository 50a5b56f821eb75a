"""Conversion of obs columns to categoricals, and detection of the cell type column."""

import re
from collections.abc import Collection, Iterable

import numpy as np
import pandas as pd

from cellplasticity.errors import InputError, format_names
from cellplasticity.io.readers.text import MISSING_TEXTS, normalize_name
from cellplasticity.messages import HostText, Message, ParameterRef

MAX_TYPES = 1_000
# An export marks the cells that curators decided in a column named after the curated one, with this suffix.
REVIEWED_SUFFIX, REVIEWED, NOT_REVIEWED = "_reviewed", "reviewed", "not reviewed"
_UNLABELLED = {"unknown", "unassigned", "unlabeled", "unlabelled", "unannotated", "unclassified", "none", "null", "-1"}
# Matched against the normalized label. A term names no type if only `_QUALIFIERS` surround it,
# so "unknown cells 2" is not a type, and "unknown progenitor" is one.
_NON_TYPE_TERMS = (
    r"(un|not|non)(known|assigned|label+ed|annotated|classified|identified|determined|defined|resolved|specified)"
    r"|no(label|annotation|match|call|(cell)?type)|not(available|applicable)|none|null|missing|tobedetermined"
    r"|ambiguous|uncertain|unclear|unsure|indeterminate|inconclusive|lowconf(idence)?"
    r"|junk|garbage|trash|debris|noise|art[ie]facts?|outliers?|contamina(nts?|tion|ted)|ambient(rna)?|empty"
    r"|dead|dying|damaged|bad|qcfail(ed)?|fail(ed)?(qc)?|highmito(chondrial)?|mito(chondrial)?high"
    r"|lown?(counts?|umis?|genes?|features?|rna|depth)|(tobe|to)?(removed?|excluded?|discard(ed)?|filtered(out)?)"
)
_QUALIFIERS = r"c?\d|cells?|nuclei|droplets?|clusters?|types?|likely|possible|potential|probable|putative|and|or"
_NON_TYPE_LABEL = re.compile(f"({_QUALIFIERS})*({_NON_TYPE_TERMS})({_QUALIFIERS}|{_NON_TYPE_TERMS})*|nd|tbd|unk|lq|dbl")
# Matched anywhere in a label's words: "T/B doublets" and "NK (low quality)" are technical artefacts too.
_ARTEFACT_WORDS = re.compile(r"(?<!non )(?<!not )\b((doub|multip)lets?|(low|poor|bad) ?(qual(ity)?|qc))\b")
_CLUSTER_PATTERN = r".*(cluster|leiden|louvain|snnres).*"
# Matched against the normalized column name, highest priority first.
_LABEL_PATTERNS = (
    r"celltypes?",
    r"(author|final|curated|manual)?(celltypes?|celllabels?|cellontologyclass|annotations?|bulklabels)",
    r".*celltype.*",
    r"(labels?|types?|cellclass|cellstate|state(info)?|population|cellidentity|identity|subclass|class)",
    r".*(annot|label).*",
    r"(active)?idents?|clusternames?|majorityvoting",
    r"(seurat)?clusters?|leiden|louvain",
    _CLUSTER_PATTERN,
)
_N_EXPLICIT_PATTERNS = 3
_CLUSTER_RANKS = (len(_LABEL_PATTERNS) - 2, len(_LABEL_PATTERNS) - 1)
_NON_LABEL_PATTERN = r".*(batch|sample|donor|patient|condition|doublet|score|prob|conf|colou?r|guide|perturb|termid).*"


def to_levels(values: pd.Series) -> pd.Categorical:
    """Convert strings, categories or numbers to the same naturally sorted categorical of strings."""
    codes, unique_values = pd.factorize(values)
    # As a Python float, a float32 dose of 0.1 would read 0.10000000149011612.
    unique_values = unique_array if (unique_array := np.asarray(unique_values)).dtype.kind == "f" else unique_values
    return _build_categorical(codes, [_format_level(value) for value in unique_values], MISSING_TEXTS)


def to_labels(values: pd.Series) -> pd.Categorical:
    """Convert `values` to cell types. Placeholders such as "unknown" and "unassigned" become missing."""
    if values.dtype.kind == "f" and (values.dropna() % 1 != 0).any():
        raise InputError(f"The column {values.name!r} holds measurements, and cell types were expected.")
    levels = to_levels(values)
    labels = _build_categorical(levels.codes, list(levels.categories), _UNLABELLED)
    if len(labels.categories) > MAX_TYPES:
        raise InputError(
            f"The column {values.name!r} has {len(labels.categories):,} values, over the limit of {MAX_TYPES:,} "
            "cell types. Choose a column of types or clusters."
        )
    return labels


def is_non_type_label(label: str) -> bool:
    """Return whether `label` marks undecided cells or a technical artefact, as "Ambiguous" and "low quality" do."""
    words = " ".join(re.findall(r"[^\W\d_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", label))).casefold()
    return (
        label.casefold() in _UNLABELLED
        or set(label) == {"?"}
        or bool(_NON_TYPE_LABEL.fullmatch(normalize_name(label)) or _ARTEFACT_WORDS.search(words))
    )


def remove_non_type_labels(labels: pd.Categorical) -> pd.Categorical:
    """Return a copy of `labels` in which those that satisfy `is_non_type_label` are missing."""
    return labels.remove_categories(list(filter(is_non_type_label, labels.categories))).copy()


def list_label_candidates(obs: pd.DataFrame) -> list[str]:
    """Return the columns that could hold cell types, most likely first."""
    return sorted((column for column in obs if _is_label_candidate(obs[column])), key=_rank_column_name)


def find_label_key(obs: pd.DataFrame) -> str:
    """Return the most likely cell type column among those with a conventional name, or raise InputError.

    The curated column of an exported file precedes them all.
    """
    if (curated_key := find_curated_column(obs)) and _is_label_candidate(obs[curated_key]):
        return curated_key
    candidates = sorted(
        (column for column in obs if _rank_column_name(column) < len(_LABEL_PATTERNS)), key=_rank_column_name
    )
    for column in candidates:
        if _is_label_candidate(obs[column]):
            return column
        # An explicit cell type column with one level must not fall back to clusters within that type.
        if _rank_column_name(column) == 0 and obs[column].nunique() == 1:
            raise InputError(
                t"The column {column!r} has only one cell type, and two are needed. {_format_label_hint(obs)}"
            )
    raise InputError(t"No column of cell type labels was found. {_format_label_hint(obs)}")


def find_curated_column(obs: pd.DataFrame) -> str | None:
    """Return the last column of curated labels that an export added, or None."""
    for column in reversed(obs.columns):
        flags = obs.get(f"{column}{REVIEWED_SUFFIX}")
        if flags is not None and flags.isin([REVIEWED, NOT_REVIEWED]).all() and not str(column).startswith("cp_"):
            return column
    return None


def find_curated_key(obs: pd.DataFrame, key: str) -> str:
    """Return the exported curated column that consists of the column `key` with corrections, or else `key`."""
    if key not in obs or (curated_key := find_curated_column(obs)) is None:
        return key
    original, curated = (pd.Series(to_labels(obs[name]), dtype=object).fillna("") for name in (key, curated_key))
    is_undecided = (obs[curated_key + REVIEWED_SUFFIX] == NOT_REVIEWED).to_numpy()
    return curated_key if (original == curated)[is_undecided].all() else key


def is_cell_type_column(column: str) -> bool:
    """Return whether the name `column` says that it holds cell types, unlike "label" or "ident"."""
    return _rank_column_name(column) < _N_EXPLICIT_PATTERNS


def is_non_label_column(column: str) -> bool:
    """Return whether the name `column` says that it holds something else, such as batches or scores."""
    return _rank_column_name(column) > len(_LABEL_PATTERNS)


def is_cluster_column(column: str) -> bool:
    return bool(re.fullmatch(_CLUSTER_PATTERN, normalize_name(column)))


def find_cluster_key(obs: pd.DataFrame) -> str | None:
    candidates = (
        column for column in obs if _rank_column_name(column) in _CLUSTER_RANKS and _is_label_candidate(obs[column])
    )
    return min(candidates, key=_rank_column_name, default=None)


def to_cluster_labels(clusters: np.ndarray) -> pd.Categorical:
    """Convert the cluster indices 0, 1, ... to the categories "1", "2", ... An index of -1 becomes missing."""
    return pd.Categorical.from_codes(clusters, [str(number + 1) for number in range(clusters.max() + 1)])


def sort_naturally(names: Iterable[str]) -> list[str]:
    """Sort case-insensitively, comparing digit runs as numbers, so that "2" precedes "10"."""

    def get_sort_key(name: str) -> tuple[list[str | int], str]:
        return [int(part) if i % 2 else part.casefold() for i, part in enumerate(re.split(r"(\d{1,18})", name))], name

    return sorted(names, key=get_sort_key)


def _format_label_hint(obs: pd.DataFrame) -> Message:
    if candidates := [column for column in list_label_candidates(obs) if not is_non_label_column(column)]:
        first_option = t"Set {ParameterRef('label_key')} if the types are in one of {format_names(candidates)}"
    else:
        first_option = t"Add labels to {HostText('obs', panel='the dataset')}"
    label_step = HostText("first with `label`", panel="first")
    return Message(t"{first_option}, or give a labelled reference, or name the cells {label_step}.")


def _format_level(value: object) -> str:
    if isinstance(value, bytes):
        value = value.decode()
    return str(int(value)) if isinstance(value, float | np.floating) and value.is_integer() else str(value).strip()


def _build_categorical(codes: np.ndarray, texts: list[str], missing_texts: Collection[str]) -> pd.Categorical:
    categories = sort_naturally({text for text in texts if text.casefold() not in missing_texts})
    new_codes = np.append(pd.Index(categories, dtype=object).get_indexer(texts), -1)
    return pd.Categorical.from_codes(new_codes[codes], pd.Index(categories, dtype=object))


def _is_label_candidate(values: pd.Series) -> bool:
    try:
        if values.iloc[:20_000].nunique() > MAX_TYPES:
            return False
        n_types = len(to_labels(values).categories)
    except InputError, TypeError:  # TypeError: a column of unhashable values, such as lists
        return False
    is_count_column = (
        values.dtype.kind in "iuf" and n_types > 100 and _rank_column_name(str(values.name)) >= len(_LABEL_PATTERNS)
    )
    return 2 <= n_types <= max(2, len(values) // 2) and not is_count_column


def _rank_column_name(column: str) -> int:
    """Return the index of the first matching pattern; `len(_LABEL_PATTERNS)` if none matches; one more if excluded."""
    name = normalize_name(column)
    if str(column).startswith("cp_") or re.fullmatch(_NON_LABEL_PATTERN, name):
        return len(_LABEL_PATTERNS) + 1
    return next(
        (rank for rank, pattern in enumerate(_LABEL_PATTERNS) if re.fullmatch(pattern, name)), len(_LABEL_PATTERNS)
    )

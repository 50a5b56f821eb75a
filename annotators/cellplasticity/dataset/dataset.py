"""`Dataset`, the interface through which annotators read data, independent of storage format and location."""

import copy
import json
import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from cellplasticity.dataset import labels as labelling
from cellplasticity.dataset.cell_selection import select_cells
from cellplasticity.dataset.expression import Chunk, Expression, ExpressionKey, compute_per_10k_factors
from cellplasticity.dataset.generated_columns import Recognisers, find_generated_columns
from cellplasticity.dataset.genes import NOT_A_GENE, GeneIndex, GeneMatch
from cellplasticity.dataset.matrix_scale import MatrixInfo
from cellplasticity.dataset.mitochondrial_genes import find_mitochondrial_genes
from cellplasticity.dataset.part_digests import CELLS, MATRIX, OBS, format_matrix_part, hash_element, hash_names
from cellplasticity.dataset.shape_checks import validate_cell_count
from cellplasticity.dataset.sources import RAW, MemorySource, Source, open_source
from cellplasticity.dataset.species import Species
from cellplasticity.errors import InputError, find_close_matches, format_names
from cellplasticity.io.filesystem.locations import Location
from cellplasticity.io.readers.text import normalize_name
from cellplasticity.lazy_modules import anndata
from cellplasticity.messages import OBS_COLUMN, HostText, Message, ParameterRef
from cellplasticity.numerics.log_transform import compute_scaled_log1p

QUALITY_KEY, PASSED = "qc_verdict", "passed"
_EMBEDDING_PRIORITY = ("x_umap", "umap", "x_tsne", "tsne", "draw_graph", "spring", "fa", "phate", "spatial", "diffmap")
_OBSM_ENTRY = HostText("obsm entry", panel="stored matrix")
_OBSP_ENTRY = HostText("obsp entry", panel="stored matrix")


class Dataset:
    """A read-only, lazily loaded dataset. The `with_*` methods return shallow copies that share loaded matrices."""

    def __init__(self, source: Source, name: str, recognisers: Recognisers) -> None:
        self.source, self.name, self._recognisers = source, name, recognisers
        self._expression_cache: dict[ExpressionKey, Expression] = {}
        self._added_obs: dict[str, Any] = {}
        self._added_obsm: dict[str, np.ndarray] = {}
        self._expression_key = ExpressionKey()
        self._tracked_parts: set[str] | None = None
        validate_cell_count(self.n_cells)

    @classmethod
    def open(cls, path: str | os.PathLike[str], recognisers: Recognisers = ()) -> Dataset:
        """Open a path or URL. `recognisers` identify generated columns, as in `find_generated_columns`."""
        location = Location.from_address(path)
        return cls(open_source(location), location.name, recognisers)

    @classmethod
    def from_anndata(cls, adata: anndata.AnnData, recognisers: Recognisers = ()) -> Dataset:
        return cls(MemorySource(adata), "the AnnData", recognisers)

    @classmethod
    def from_linear_values(cls, values: sparse.csr_matrix, are_counts: bool) -> Dataset:
        """Wrap linear-scale `values` that were read from another dataset, skipping scale detection."""
        data = cls.from_anndata(anndata.AnnData(values))
        data._expression.info = MatrixInfo("X", "counts" if are_counts else "normalised")
        return data

    def __getstate__(self) -> dict[str, Any]:
        """Omit `_obs`, which is rebuilt on demand, and every `Expression` except the selected one."""
        state = {name: value for name, value in vars(self).items() if name != "_obs"}
        cache = {key: expression for key, expression in self._expression_cache.items() if key == self._expression_key}
        return state | {"_expression_cache": cache}

    def with_matrix(self, matrix: str | None = None, gene_key: str | None = None) -> Dataset:
        """Return a copy that reads `matrix`, with gene names from the var column `gene_key`. None detects either."""
        clone = self._clone()
        clone._expression_key = ExpressionKey(matrix, gene_key)
        return clone

    def without_genes(self, names: Iterable[str]) -> Dataset:
        """Return a copy that lacks the unmeasured genes `names`, which are entries of `genes`."""
        clone = self._clone()
        clone._expression_key = self._expression_key._replace(unmeasured_genes=frozenset(names))
        return clone

    def track_reads(self, parts: set[str]) -> Dataset:
        """Return a copy that adds the name of each part read through it, or through its own copies, to `parts`."""
        clone = self._clone()
        clone._tracked_parts = parts
        return clone

    def with_columns(self, columns: pd.DataFrame | Mapping[str, Any]) -> Dataset:
        """Return a copy with additional obs `columns`, which are matched to cells by row order."""
        clone = self._clone()
        clone._added_obs = self._added_obs | {str(name): pd.Series(columns[name]).array for name in columns}
        vars(clone).pop("_obs", None)
        return clone

    def with_obsm(self, arrays: Mapping[str, np.ndarray]) -> Dataset:
        clone = self._clone()
        clone._added_obsm = self._added_obsm | dict(arrays)
        return clone

    def _clone(self) -> Dataset:
        clone = copy.copy(self)
        clone._expression_cache = self._expression_cache
        return clone

    def _record_read(self, part: str) -> None:
        if self._tracked_parts is not None:
            self._tracked_parts.add(part)

    @property
    def _expression(self) -> Expression:
        self._record_read(format_matrix_part(self._expression_key.matrix, self._expression_key.gene_key))
        return self._expression_cache.setdefault(self._expression_key, Expression(self.source, *self._expression_key))

    def read_part(self, part: str) -> Any:
        """Return an obs, obsm, obsp or uns part (see `part_digests`), or None if absent, without tracking."""
        if part == OBS:
            return self.source.obs.drop(columns=list(self.generated_columns), errors="ignore")
        kind, _, key = part.partition("/")
        if kind == OBS:
            obs = self.source.obs
            return next((obs.iloc[:, index] for index, name in enumerate(obs.columns) if str(name) == key), None)
        return self.source.read_element(kind, key) if key in self.source.list_keys(kind) else None

    def compute_digest(self, part: str) -> str:
        """Return the hash of `part`, or an empty string if the dataset lacks it."""
        kind, _, key = part.partition("/")
        if kind == MATRIX:
            try:
                expression = self.with_matrix(*json.loads(key))._expression
                expression.genes  # noqa: B018  (raises InputError if the matrix or `gene_key` does not exist)
            except InputError:
                return ""
            return expression.summary.digest
        if part == CELLS:
            return hash_names(self.cell_names)
        return "" if (element := self.read_part(part)) is None else hash_element(element)

    # Cells

    @property
    def n_cells(self) -> int:
        return len(self.source.obs)

    @property
    def cell_names(self) -> pd.Index:
        return self.source.obs.index

    @property
    def added_columns(self) -> list[str]:
        return list(self._added_obs)

    @cached_property
    def generated_columns(self) -> dict[str, str]:
        """The obs columns and obsm keys written by an earlier run or export, mapped to the layer that wrote them."""
        return find_generated_columns(self.source, self._recognisers)

    @property
    def obs(self) -> pd.DataFrame:
        """The source's obs columns and any added ones, excluding `generated_columns`.

        Reading this makes a layer depend on every column. Prefer `get_column` and `column_names`.
        """
        self._record_read(OBS)
        return self._obs

    @property
    def column_names(self) -> pd.Index:
        return self._obs.columns

    @cached_property
    def _obs(self) -> pd.DataFrame:
        source_obs = self.source.obs
        user_columns = {
            name: source_obs[name].array
            for name in source_obs.columns[~source_obs.columns.duplicated()]
            if name not in self.generated_columns
        }
        return pd.DataFrame(user_columns | self._added_obs, index=source_obs.index, copy=False)

    def get_column(self, key: str) -> pd.Series:
        """Return the obs column `key`, ignoring case and punctuation if there is no exact match."""
        if key in self._obs:
            matches = [key]
        else:
            matches = [name for name in self._obs if normalize_name(name) == normalize_name(key)]
        if len(matches) == 1:
            if matches[0] not in self._added_obs:
                self._record_read(f"{OBS}/{matches[0]}")
            return self._obs[matches[0]]
        if key in self.generated_columns:
            raise InputError(
                f"The column {key!r} is an earlier result of cellplasticity. Copy it under another name to use it."
            )
        suggestions = find_close_matches(key, map(str, self.column_names), max_matches=1)
        hint = f"Did you mean {suggestions[0]!r}? " if suggestions else ""
        raise InputError(
            t"There is no {OBS_COLUMN} {key!r}. {hint}The columns are {format_names(self.column_names, 30)}."
        )

    def get_levels(self, key: str) -> pd.Categorical:
        """Return the column `key` as a categorical of strings."""
        return labelling.to_levels(self.get_column(key))

    def get_labels(self, key: str | None = None) -> pd.Categorical:
        """Return cell types from the column `key`, which is detected if None. Unlabelled cells are missing."""
        return labelling.to_labels(self.get_column(key or self.find_label_key()))

    def find_label_key(self) -> str:
        return labelling.find_label_key(self._obs)

    def resolve_label_key(self, key: str | None = None) -> str | None:
        """Return `key` if it is set, else the detected label column, else None."""
        with suppress(InputError):
            return key or self.find_label_key()
        return None

    def find_curated_key(self, key: str) -> str:
        return labelling.find_curated_key(self._obs, key)

    def find_cluster_key(self) -> str | None:
        return labelling.find_cluster_key(self._obs)

    @property
    def is_low_quality(self) -> np.ndarray:
        """The mask of cells that failed the quality checks of `prepare`."""
        if QUALITY_KEY not in self.column_names:
            return np.zeros(self.n_cells, bool)
        verdicts = self.get_levels(QUALITY_KEY)
        return (verdicts != PASSED) & (PASSED in verdicts.categories)

    def list_label_candidates(self) -> list[str]:
        return labelling.list_label_candidates(self._obs)

    def select_cells(self, cells: Any) -> np.ndarray:
        """Return the mask for a `CellSelection`. None selects every cell."""
        return select_cells(cells, self.cell_names, self.get_levels)

    @property
    def obsm_keys(self) -> list[str]:
        stored_keys = [key for key in self.source.list_keys("obsm") if key not in self.generated_columns]
        return stored_keys + list(self._added_obsm)

    def get_obsm(self, key: str) -> Any:
        """Return `obsm[key]` as stored: an array, a sparse matrix or a DataFrame."""
        if key in self.generated_columns and key not in self._added_obsm:
            raise InputError(
                t"{make_obsm_ref(key, capitalise=True)} is an earlier result of cellplasticity. "
                t"Copy it under another name to use it."
            )
        if key not in self.obsm_keys:
            raise InputError(t"There is no {_OBSM_ENTRY} {key!r}. There are {format_names(self.obsm_keys)}.")
        return self._added_obsm[key] if key in self._added_obsm else self._read_element("obsm", key)

    def get_obsp(self, key: str) -> Any:
        if key not in (keys := self.source.list_keys("obsp")):
            raise InputError(t"There is no {_OBSP_ENTRY} {key!r}. There are {format_names(keys)}.")
        return self._read_element("obsp", key)

    @property
    def layer_keys(self) -> list[str]:
        return [name.removeprefix("layers/") for name in self.source.list_matrix_names() if name.startswith("layers/")]

    def get_layer(self, key: str) -> Any:
        """Return `layers[key]` whole and as stored, for a matrix that is not expression, such as RNA velocity."""
        return self._read_element("layers", key)

    def get_uns(self, key: str) -> Any:
        """Return `uns[key]`, or None if it is absent."""
        return self._read_element("uns", key)

    def _read_element(self, kind: str, key: str) -> Any:
        self._record_read(f"{kind}/{key}")
        return self.read_part(f"{kind}/{key}")

    def find_embedding(self) -> tuple[str, np.ndarray] | None:
        """Return the obsm key and first two columns of the highest-priority embedding, or None if there is none."""

        def get_priority(key: str) -> int:
            priorities = (index for index, keyword in enumerate(_EMBEDDING_PRIORITY) if keyword in key.lower())
            return next(priorities, len(_EMBEDDING_PRIORITY))

        for key in sorted(self.obsm_keys, key=lambda key: (get_priority(key), len(key))):
            if key.startswith("X_") or key in self._added_obsm or key.lower() in _EMBEDDING_PRIORITY:
                points = np.asarray(self.get_obsm(key))
                if points.ndim == 2 and points.shape[1] >= 2 and points.dtype.kind in "iuf":
                    return key, points[:, :2].astype(np.float32)
        return None

    # Genes

    @property
    def genes(self) -> list[str]:
        return self._expression.genes.names

    @property
    def gene_ids(self) -> list[str]:
        return self._expression.genes.ids

    @property
    def gene_key(self) -> str | None:
        return self._expression.genes.key

    @property
    def n_genes(self) -> int:
        return len(self.genes)

    @property
    def n_other_features(self) -> int:
        """The number of matrix columns that are not genes, such as antibodies and peaks."""
        return int((self._expression.genes.column_to_gene == NOT_A_GENE).sum())

    @property
    def species(self) -> Species | None:
        return self._expression.genes.species

    @property
    def mitochondrial_genes(self) -> np.ndarray:
        """The indices in `genes` of the genes of the mitochondrial genome."""
        return find_mitochondrial_genes(self._expression.genes)

    def get_gene_indices(self, names: Iterable[str]) -> np.ndarray:
        """Return each name's index in `genes`, or -1 if it matches none."""
        return self._expression.genes.get_indices(names)

    def match_genes(self, names: Iterable[str]) -> GeneMatch:
        return self._expression.genes.match_names(names)

    def require_genes(self, names: Iterable[str]) -> np.ndarray:
        """Return the distinct indices of `names` in `genes`. Raise InputError if any name matches no gene."""
        return self._expression.genes.require_names(names, self.describe_genes_in_other_matrix)

    def get_gene_index(self, name: str) -> int:
        return self._expression.genes.find_index(name)

    def find_similar_genes(self, name: str) -> list[str]:
        return self._expression.genes.find_similar_names(name)

    def describe_genes_in_other_matrix(self, missing: list[str]) -> str:
        """Return a hint naming the `missing` genes that are unmeasured, or that only X or raw.X has. May be empty."""
        var = self.source.read_var(self.matrix_info.source)
        if (
            genes := GeneIndex.from_var(var, self.gene_key if self.gene_key in var else None)
            .match_names(missing)
            .matched
        ):
            return f"Some samples or conditions did not measure {format_names(genes, 5)}, so it is left out for all."
        other_matrix = "X" if self.matrix_info.source == RAW else RAW
        if other_matrix in self.source.list_matrix_names() and (
            present_genes := GeneIndex.from_var(self.source.read_var(other_matrix)).match_names(missing).matched
        ):
            return Message(
                t"{other_matrix} has {format_names(present_genes, 5)}, but {self.matrix_info.source} was read. "
                t"To use all its genes, annotate with {ParameterRef('matrix', other_matrix)}."
            )
        return ""

    # Values

    @property
    def matrix_info(self) -> MatrixInfo:
        return self._expression.info

    @property
    def cell_totals(self) -> np.ndarray:
        """The sum of each cell's linear-scale values."""
        return self._expression.summary.totals

    @property
    def n_detected_genes(self) -> np.ndarray:
        """The number of nonzero genes in each cell."""
        return self._expression.summary.detected

    @property
    def is_usable(self) -> np.ndarray:
        """The mask of cells that have a nonzero value and no NaN, infinite or invalid negative value."""
        return self.n_detected_genes > 0

    @property
    def gene_means(self) -> np.ndarray:
        """Each gene's mean over usable cells, per 10,000 counts."""
        return self._expression.gene_means

    @property
    def cell_signatures(self) -> np.ndarray:
        """A checksum of each cell's values that is independent of cell order and gene order."""
        return self._expression.summary.signatures

    def iter_chunks(self, rows: np.ndarray | None = None) -> Iterator[Chunk]:
        """Yield (ascending row indices, read-only float32 CSR values). `rows` is a mask or indices; None is all."""
        is_selected = np.full(self.n_cells, rows is None)
        if rows is not None:
            is_selected[_to_row_indices(rows)] = True
        return self._expression.iter_chunks(np.flatnonzero(is_selected))

    def read_values(self, rows: np.ndarray | None = None, genes: np.ndarray | None = None) -> sparse.csr_matrix:
        """Return the linear-scale values of `rows` × `genes`, in the requested order. None selects all."""
        if rows is None and genes is not None:
            return self._expression.read_columns(genes)
        blocks = [block if genes is None else block[:, genes] for _, block in self.iter_chunks(rows)]
        if not blocks:
            return sparse.csr_matrix((0, self.n_genes if genes is None else len(genes)), dtype=np.float32)
        stacked = sparse.vstack(blocks, format="csr")
        if rows is None or (np.diff(rows := _to_row_indices(rows)) > 0).all():
            return stacked
        return stacked[np.unique(rows, return_inverse=True)[1]]

    def count_detections(self, groupings: Iterable[np.ndarray]) -> list[np.ndarray]:
        """Return groups × genes counts of the cells that detect each gene, for each array of per-cell group codes."""
        return self._expression.count_detections(list(groupings))

    def prepare_column_cache(self) -> None:
        """Cache a gene-major copy, if there is space, so that `read_values(genes=...)` reads only those genes."""
        self._expression.prepare_cache()

    def require_counts(self, purpose: str) -> None:
        """Raise InputError unless the matrix holds counts. `purpose` is the subject of the error message."""
        if self.matrix_info.kind != "counts":
            raise InputError(
                t"{purpose} needs counts, and found {self.matrix_info}. Add the counts as a layer or raw.X."
            )

    def require_linear(self, purpose: str) -> None:
        """Raise InputError if the matrix is scaled or centred. `purpose` is the subject of the error message."""
        if self.matrix_info.kind == "scaled":
            raise InputError(
                t"{purpose} needs counts or log-normalised values, with true zeros, and found {self.matrix_info}. "
                t"Add the counts as a layer or raw.X."
            )

    def counts(self, purpose: str) -> sparse.csr_matrix:
        """Return the cells × genes count matrix, after `require_counts(purpose)`."""
        self.require_counts(purpose)
        return self.read_values()


def make_obsm_ref(key: str, *, capitalise: bool = False) -> HostText:
    """Return a message reference to `obsm[key]`. Set `capitalise` where it starts a sentence."""
    return HostText(f"obsm[{key!r}]", panel=f"{'The' if capitalise else 'the'} stored matrix {key!r}")


def log_normalise(block: sparse.csr_matrix) -> sparse.csr_matrix:
    """Return log(1 + counts per 10,000), sharing the index arrays of `block`. Its rows must include all genes."""
    return compute_scaled_log1p(block, compute_per_10k_factors(block))


def _to_row_indices(rows: np.ndarray) -> np.ndarray:
    rows = np.asarray(rows)
    return np.flatnonzero(rows) if rows.dtype == bool else rows.astype(np.int64)

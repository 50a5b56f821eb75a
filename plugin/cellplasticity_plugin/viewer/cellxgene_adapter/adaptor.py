"""cellxgene's AnnData adaptor, extended with the layers' columns and embeddings."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, override

import numpy as np
import pandas as pd
from scipy import sparse
from server.common.colors import convert_color_to_hex_format
from server.common.config.app_config import AppConfig
from server.common.constants import Axis, XApproximateDistribution
from server.common.errors import ColorFormatException, PrepareError
from server.common.fbs.matrix import encode_matrix_fbs
from server.common.utils.data_locator import DataLocator
from server.common.utils.type_conversion_utils import get_schema_type_hint_of_array
from server.data_anndata.anndata_adaptor import AnndataAdaptor

from cellplasticity.contract.colours import MISSING_COLOUR
from cellplasticity.contract.lazy import LazyMapping
from cellplasticity.curation.annotation_directory import AnnotationDirectory
from cellplasticity.dataset.genes import find_symbol_column
from cellplasticity.export.h5ad import require_file_source
from cellplasticity_plugin.viewer.cellxgene_adapter.annotations import SafeAnnotations
from cellplasticity_plugin.viewer.expression_matrix import ExpressionMatrix
from cellplasticity_plugin.viewer.sanitization import (
    INDEX_COLUMN,
    add_gene_symbols,
    can_use_palette,
    is_drawable,
    sanitize_frame,
)
from cellplasticity_plugin.viewer.session import ViewerSession
from cellplasticity_server.columns import ViewerColumn

# Without a "umap", "tsne" or "pca", the client opens the embedding whose name sorts first. This invisible character
# (WORD JOINER) sorts a reference's map after the dataset's own embeddings.
_SORT_LAST_PREFIX = "\u2060"


@dataclass(frozen=True)
class ViewerData:
    """The part of AnnData's interface that cellxgene uses. Importing anndata would take longer than loading this."""

    obs: pd.DataFrame
    var: pd.DataFrame
    obsm: dict[str, np.ndarray]
    uns: Mapping[str, Any]

    @property
    def n_obs(self) -> int:
        return len(self.obs)

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.obs), len(self.var)

    def obsm_keys(self) -> list[str]:
        return list(self.obsm)

    def uns_keys(self) -> list[str]:
        return list(self.uns)


class LayerAdaptor(AnndataAdaptor):
    data: ViewerData

    def __init__(self, locator: DataLocator, config: AppConfig, session: ViewerSession) -> None:
        self.session = session
        super().__init__(locator, config)

    @property
    def _user_annotations(self) -> SafeAnnotations:
        return self.dataset_config.user_annotations

    # Loading

    @override
    def _load_data(self, data_locator: DataLocator) -> None:
        """Load obs, var and embeddings. The matrix stays on disk, with or without --backed."""
        settings, source = self.server_config, self.session.workspace.data.source
        self.matrix = ExpressionMatrix(source)
        var = self.matrix.var
        if settings.single_dataset__var_names is None and (symbols := find_symbol_column(var)):
            var = add_gene_symbols(var, symbols)
            settings.single_dataset__var_names = symbols
        obs = source.obs.drop(columns=self.session.list_superseded_columns(), errors="ignore")
        self.data = ViewerData(
            obs=sanitize_frame(obs, settings.single_dataset__obs_names),
            var=sanitize_frame(var, settings.single_dataset__var_names),
            obsm={},
            uns=LazyMapping({key: partial(source.read_element, "uns", key) for key in source.list_keys("uns")}),
        )
        for key in (key for key in source.list_keys("obsm") if key.startswith("X_")):
            if not sparse.issparse(coordinates := source.read_element("obsm", key)) and np.ndim(coordinates) == 2:
                self.data.obsm[key] = np.asarray(coordinates)[:, :2].copy()

    @override
    def _validate_and_initialize(self) -> None:
        """Initialize as the base method does, but without reading the matrix."""
        self._alias_annotation_names()
        self.cell_count, self.gene_count = self.data.shape
        if self.cell_count * self.gene_count > 5e8:
            self.parameters["diffexp-may-be-slow"] = True
        try:
            file_embeddings = {name: self.data.obsm[f"X_{name}"] for name in super().get_embedding_names()}
        except PrepareError:
            file_embeddings = {}
        file_embeddings = {name: points for name, points in file_embeddings.items() if is_drawable(points)}
        self.embeddings = file_embeddings or self.session.build_fallback_embedding()
        self.exported_reference_embeddings = self.session.read_exported_reference_embeddings()
        self.file_palettes = dict(self._read_file_palettes())
        self.corpora_props = None
        # An unsupported Corpora schema version would prevent the page from loading.
        with suppress(ValueError, KeyError, TypeError):
            self.corpora_props = super().get_corpora_props()
        self.file_schemas = {
            axis: [_build_column_schema(name, values) for name, values in frame.items()]
            for axis, frame in (("obs", self.data.obs), ("var", self.data.var))
        }

    def _read_file_palettes(self) -> Iterator[tuple[str, dict[str, str]]]:
        """Yield (column, palette) for each valid `uns` colour list.

        Unmodified cellxgene fails to start if a list is malformed or belongs to a boolean column.
        """
        for name, column in self.data.obs.items():
            stored_colours: Any = self.data.uns.get(f"{name}_colors")
            if (
                not can_use_palette(column)
                or np.ndim(stored_colours) == 0
                or len(stored_colours) < len(column.cat.categories)
            ):
                continue
            try:
                colours = [convert_color_to_hex_format(_strip_alpha(colour)) for colour in stored_colours]
            except ColorFormatException:
                continue
            yield name, dict(zip(map(str, column.cat.categories), colours, strict=False))

    @override
    def get_corpora_props(self) -> dict[str, Any] | None:
        return self.corpora_props

    # Columns

    def get_curated_labels(self) -> pd.DataFrame:
        """Return the current request's editable annotations, in the dataset's row order."""
        labels = self._user_annotations.read_labels(self)
        return labels.reindex(self.get_obs_index()).reset_index(drop=True)

    def open_annotation_directory(self) -> AnnotationDirectory:
        return AnnotationDirectory(require_file_source(self.session.workspace.data).location.address)

    def get_annotations_path(self) -> Path | None:
        name = self._user_annotations.get_labels_filename(self)
        return Path(name) if name else None

    def list_warnings(self) -> list[str]:
        return self._user_annotations.list_warnings(self)

    def get_gene_names(self) -> pd.Series:
        return self.data.var[self.parameters["var_names"]]

    @override
    def check_new_gene_sets(self, genesets: Any, context: Any = None) -> Any:
        """Translate gene ids in saved gene sets to the symbols that the viewer displays, then validate the sets."""
        if INDEX_COLUMN in self.data.var:
            symbol_by_id = dict(zip(self.data.var[INDEX_COLUMN], self.get_gene_names(), strict=True))
            for gene_set in genesets.values() if isinstance(genesets, dict) else genesets:
                for gene in gene_set.get("genes", ()):
                    gene["gene_symbol"] = symbol_by_id.get(gene["gene_symbol"], gene["gene_symbol"])
        return super().check_new_gene_sets(genesets, context)

    def _get_layer_columns(self) -> dict[str, ViewerColumn]:
        """Return the layer columns whose names no user or curator column has.

        They override previously exported columns.
        """
        user_columns = self.data.obs.columns.difference(list(self.session.workspace.data.generated_columns))
        reserved_names = {*user_columns, *self._user_annotations.read_labels(self)}
        return {name: column for name, column in self.session.get_layer_columns().items() if name not in reserved_names}

    @override
    def get_schema(self) -> dict[str, Any]:
        layer_columns = self._get_layer_columns()
        columns = [column for column in self.file_schemas["obs"] if column["name"] not in layer_columns]
        # The panel reads `layer` to tell which columns are computed, and when their values have changed.
        columns += [
            _build_column_schema(name, layer_column.prototype)
            | {"layer": layer_column.version, "stale": layer_column.stale}
            for name, layer_column in layer_columns.items()
        ]
        entries = self.session.workspace.repository.get_entries()
        versions = {
            _SORT_LAST_PREFIX + key: {"layer": entries[name].id}
            for key, name in self.session.get_reference_embeddings().items()
        }
        layouts = [
            {"name": embedding_name, "type": "float32", "dims": [f"{embedding_name}_0", f"{embedding_name}_1"]}
            | versions.get(embedding_name, {})
            for embedding_name in self.get_embedding_names()
        ]
        return {
            "dataframe": {"nObs": self.cell_count, "nVar": self.gene_count, "type": "float32"},
            "annotations": {
                "obs": {"index": self.parameters["obs_names"], "columns": columns},
                "var": {"index": self.parameters["var_names"], "columns": self.file_schemas["var"]},
            },
            "layout": {"obs": layouts},
            # The page returns `dataset` with every request, and `annotationsRevision` with every save.
            "dataset": self.session.workspace.data.source.fingerprint,
            "annotationsRevision": self._user_annotations.get_revision(self),
        }

    @override
    def annotation_to_fbs_matrix(self, axis: Axis, fields: list[str] | None = None, labels: Any = None) -> bytes:
        if axis != Axis.OBS:
            return super().annotation_to_fbs_matrix(axis, fields, labels)
        editable_columns = [] if labels is None else list(labels)
        names = fields or [*self.get_obs_keys(), *editable_columns]
        curated_labels = self.get_curated_labels() if set(names) & set(editable_columns) else {}
        frame = pd.DataFrame(
            {name: curated_labels[name] if name in editable_columns else self.query_obs_array(name) for name in names}
        )
        return encode_matrix_fbs(frame, col_idx=frame.columns)

    @override
    def get_obs_keys(self) -> list[str]:
        return list(dict.fromkeys([*self.data.obs, *self._get_layer_columns()]))

    @override
    def query_obs_array(self, term_name: str) -> pd.Series:
        layer_column = self._get_layer_columns().get(term_name)
        return layer_column.values if layer_column else self.data.obs[term_name]

    @override
    def get_colors(self) -> Mapping[str, Mapping[str, str]]:
        palettes = self.session.build_palettes(self.file_palettes, self.data.obs, self._get_layer_columns())
        # The client looks up missing labels as "null" or "NaN", and stops drawing if either has no colour.
        return {name: {"null": MISSING_COLOUR, "NaN": MISSING_COLOUR, **palette} for name, palette in palettes.items()}

    # Embeddings

    @override
    def get_embedding_names(self) -> list[str]:
        reference_keys = self.exported_reference_embeddings | self.session.get_reference_embeddings()
        local_names = self.embeddings | self.session.get_stored_embeddings()
        return [*local_names, *(_SORT_LAST_PREFIX + key for key in reference_keys)]

    @override
    def get_embedding_array(self, ename: str, dims: int = 2) -> np.ndarray:
        key = ename.removeprefix(_SORT_LAST_PREFIX)
        if layer := (self.session.get_stored_embeddings() | self.session.get_reference_embeddings()).get(key):
            return self.session.workspace.repository.load_layer(layer).obsm[key][:, :dims]
        return (self.exported_reference_embeddings | self.embeddings)[key][:, :dims]

    # Expression

    @override
    def get_X_array(self, obs_mask: np.ndarray | None = None, var_mask: np.ndarray | None = None) -> Any:
        genes = self.matrix.read_genes(np.arange(self.gene_count) if var_mask is None else np.flatnonzero(var_mask))
        return genes if obs_mask is None else genes[obs_mask]

    @override
    def compute_diffexp_ttest(self, maskA: np.ndarray, maskB: np.ndarray, top_n: int, lfc_cutoff: float) -> Any:
        """Run cellxgene's t-test on means and variances accumulated block by block."""
        from server.common.compute.diffexp_generic import diffexp_ttest_from_mean_var  # imports scipy.stats

        log_transform = self.get_X_approximate_distribution() == XApproximateDistribution.COUNT
        moments_a, moments_b = (
            self.matrix.compute_moments(np.flatnonzero(mask), log_transform) for mask in (maskA, maskB)
        )
        return diffexp_ttest_from_mean_var(*moments_a, *moments_b, top_n, lfc_cutoff)

    @override
    def get_X_approximate_distribution(self) -> str:
        """Return the distribution of X without loading the matrix, which the base method would do."""
        if self.dataset_config.X_approximate_distribution != "auto":
            return self.dataset_config.X_approximate_distribution
        return XApproximateDistribution["COUNT" if self.matrix.has_counts else "NORMAL"]


def _build_column_schema(name: str, values: pd.Series) -> dict[str, Any]:
    return {"name": name, "writable": False, **get_schema_type_hint_of_array(values)}


def _strip_alpha(colour: Any) -> Any:
    if isinstance(colour, str):
        return colour[:7] if colour.startswith("#") else colour
    return np.ravel(colour)[:3].tolist()

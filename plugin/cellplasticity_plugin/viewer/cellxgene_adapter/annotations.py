"""Reading and writing annotation and gene-set files, without the cellxgene defects that lose labels."""

from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn, override

import numpy as np
import pandas as pd
from flask import abort, after_this_request, jsonify, make_response, request
from server.common.annotations.local_file_csv import AnnotationsLocalFile
from server.common.errors import AnnotationsError
from server.common.utils.data_locator import DataLocator

from cellplasticity.curation.annotation_directory import AnnotationDirectory
from cellplasticity.dataset.part_digests import hash_names
from cellplasticity.engine.execution import get_login_name
from cellplasticity.errors import InputError, format_names
from cellplasticity.io.readers.annotation_csv import (
    UNASSIGNED,
    format_annotation_table,
    read_annotation_file,
    to_decided_labels,
)
from cellplasticity.storage.cell_history import CellHistory
from cellplasticity_plugin.viewer.cellxgene_adapter.saving import get_file_signature, lock_for_saving, replace_file
from cellplasticity_plugin.viewer.session import print_status

if TYPE_CHECKING:
    from cellplasticity_plugin.viewer.cellxgene_adapter.adaptor import LayerAdaptor

_USER_NAME = get_login_name() or "curator"
_DAMAGED_FILE_HINT = "Correct it and reload. If you save first, it is kept beside the new file with .damaged added."


class SafeAnnotations(AnnotationsLocalFile):
    last_geneset_tid: int
    last_geneset_fname: str | None

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        # ((filename, signature), all labels, visible labels) of the last file read.
        self._label_cache: tuple[tuple[str, str], pd.DataFrame, pd.DataFrame] | None = None
        self._gene_sets_signature: str | None = None
        self._cells_digest: str | None = None
        self._default_location: tuple[AnnotationDirectory, str] | None = None
        self._writable_directory: Path | None = None
        # Warnings by filename, and the filenames that could not be parsed.
        self._warnings_by_file: dict[str | None, list[str]] = {}
        self._unreadable_files: set[str] = set()

    # File locations

    @override
    def get_collection(self) -> str | None:
        """Return a fixed collection name, so that the page prompts for one only when `output_dir` is set."""
        return super().get_collection() if self.output_dir else "annotations"

    @override
    def _get_filename(self, data_adaptor: LayerAdaptor, anno_name: str) -> str | None:
        """Derive the default filename from the dataset and login name, not the browser session or working directory."""
        if self.output_dir:
            return super()._get_filename(data_adaptor, anno_name)
        if self._default_location is None:
            directory = data_adaptor.open_annotation_directory()
            self._default_location = directory, directory.find_name_for_user(_USER_NAME)
        directory, name = self._default_location
        # Permissions can change while the viewer runs, and the files then have to follow.
        if (writable_directory := directory.directories[0]) != self._writable_directory:
            if name in directory.list_names():
                directory.ensure_editable(name)
            self._writable_directory = writable_directory
        return str(
            directory.get_labels_path(name) if anno_name == "cell-labels" else directory.get_gene_sets_path(name)
        )

    def _claim_file(self, filename: str) -> None:
        if self._default_location and Path(filename).parent == self._default_location[0].directories[0]:
            directory, name = self._default_location
            directory.ensure_editable(name)
            directory.assign_owner(name, _USER_NAME)

    def get_labels_filename(self, adaptor: LayerAdaptor) -> str | None:
        """Return the current user's labels filename, or None if annotations are disabled or not yet named."""
        return self._get_celllabels_filename(adaptor) if self.user_annotations_enabled() else None

    def list_warnings(self, adaptor: LayerAdaptor) -> list[str]:
        self.read_labels(adaptor)
        filenames = (self.get_labels_filename(adaptor), self._get_genesets_filename(adaptor))
        warnings = [warning for filename in filenames for warning in self._warnings_by_file.get(filename, ())]
        return warnings + self._list_notices()

    def _list_notices(self) -> list[str]:
        if self._default_location and self.user_annotations_enabled() and not self.label_output_file:
            directory, name = self._default_location
            return directory.list_notices(name)
        return []

    def _record_warnings(self, filename: str, warnings: list[str], is_unreadable: bool = False) -> None:
        for warning in set(warnings) - set(self._warnings_by_file.get(filename, ())):
            print_status(warning)
        self._warnings_by_file[filename] = warnings
        (self._unreadable_files.add if is_unreadable else self._unreadable_files.discard)(filename)

    # Labels

    def get_revision(self, adaptor: LayerAdaptor) -> str:
        """Return a token that changes with the labels file and with the cells, because the page saves by row."""
        if self._cells_digest is None:
            history = _find_cell_history(adaptor) if self.user_annotations_enabled() else None
            self._cells_digest = f"{hash_names(adaptor.get_obs_index())}{history and history.version}"
        return f"{self._cells_digest}-{get_file_signature(self.get_labels_filename(adaptor))}"

    @override
    def read_labels(self, data_adaptor: LayerAdaptor) -> pd.DataFrame:
        """Return the visible labels. The base method treats any # as a comment, and misses edits by other programs."""
        return self._load_labels(data_adaptor)[1]

    def _load_labels(self, adaptor: LayerAdaptor) -> tuple[pd.DataFrame, pd.DataFrame]:
        """Return (all labels, visible labels), rereading the file if its signature has changed."""
        filename = self.get_labels_filename(adaptor)
        with self.label_lock:
            if filename is None or not (locator := DataLocator(filename)).exists() or locator.size() == 0:
                self._warnings_by_file.pop(filename, None)
                return pd.DataFrame(), pd.DataFrame()
            signature = get_file_signature(filename)
            if self._label_cache is None or self._label_cache[0] != (filename, signature):
                try:
                    with locator.local_handle() as local_path:
                        labels = read_annotation_file(Path(local_path))
                    if history := _find_cell_history(adaptor):
                        labels = history.update_table(labels)
                    labels = _deduplicate_rows(labels, Path(filename).name)
                    self._cache_labels(filename, signature, labels, adaptor)
                except InputError as error:
                    self._label_cache = (filename, signature), pd.DataFrame(), pd.DataFrame()
                    warning = f"{error} Its labels are not shown. {_DAMAGED_FILE_HINT}"
                    self._record_warnings(filename, [warning], is_unreadable=True)
            assert self._label_cache
            return self._label_cache[1:]

    def _cache_labels(self, filename: str, signature: str, labels: pd.DataFrame, adaptor: LayerAdaptor) -> None:
        basename, warnings = Path(filename).name, []
        if n_absent := len(_select_absent_cells(labels, adaptor.get_obs_index())):
            warnings.append(f"{basename} labels {n_absent:,} cells that this dataset lacks. They stay in the file.")
        if len(conflicting_columns := labels.columns.intersection(adaptor.get_obs_columns())):
            warnings.append(
                f"The dataset now has its own column {format_names(conflicting_columns)}. "
                f"The column of that name in {basename} is preserved but not shown."
            )
        if labels.index.equals(adaptor.get_obs_index()):
            # All curators' labels then share one copy of the cell names.
            labels = labels.set_axis(adaptor.get_obs_index())
        visible_labels = labels.drop(columns=conflicting_columns)
        if not adaptor.get_obs_index().isin(labels.index).all():
            unlabelled_cells = adaptor.get_obs_index().difference(labels.index)
            new_rows = pd.DataFrame(UNASSIGNED, unlabelled_cells, visible_labels.columns)
            visible_labels = pd.concat([visible_labels.astype(object), new_rows]).astype("category")
        self._label_cache = (filename, signature), labels, visible_labels
        self._record_warnings(filename, warnings)

    @override
    def write_labels(self, df: pd.DataFrame, data_adaptor: LayerAdaptor) -> None:
        """Save the labels, or respond with 409 if the request's `revision` is outdated.

        The page saves whole columns, so an outdated page would erase labels that it never loaded.
        """
        filename = self.get_labels_filename(data_adaptor)
        if filename is None:
            raise ValueError("The annotations have no name to be saved under.")
        with self.label_lock, lock_for_saving(filename, partial(self._claim_file, filename)) as path:
            if (page_revision := request.args.get("revision")) not in (None, self.get_revision(data_adaptor)):
                has_same_cells = str(page_revision).startswith(str(self._cells_digest))
                _abort_with_conflict(
                    "These annotations were changed in another tab or program"
                    if has_same_cells
                    else "This dataset has changed"
                )
            all_labels, visible_labels = self._load_labels(data_adaptor)
            df = _append_absent_cells(df, visible_labels)
            if len(hidden_columns := all_labels.columns.difference(visible_labels.columns)):
                df = (
                    df.astype(object)
                    .join(all_labels[hidden_columns].astype(object), how="outer")
                    .fillna(UNASSIGNED)
                    .astype("category")
                )
            names, versions = df.index, list[str]()
            if history := _find_cell_history(data_adaptor):
                history.save_version()
                names, versions = history.shorten_names(names)
            if path:
                content = "" if df.empty else format_annotation_table(df.set_axis(names), versions)
                replace_file(path, "Annotations", content, filename in self._unreadable_files)
            else:
                super().write_labels(df, data_adaptor)
            self._cache_labels(filename, get_file_signature(filename), df, data_adaptor)
            revision = self.get_revision(data_adaptor)
        after_this_request(lambda _: jsonify(status="OK", revision=revision))

    # Gene sets

    @override
    def read_gene_sets(self, data_adaptor: LayerAdaptor, context: Any = None) -> tuple[Any, int]:
        """Return (gene sets, tid). An external write increments `tid`, so that outdated pages cannot save."""
        filename = self._get_genesets_filename(data_adaptor)
        with self.gene_sets_lock:
            if (signature := get_file_signature(filename)) != self._gene_sets_signature:
                self.last_geneset_tid += self._gene_sets_signature is not None
                self._gene_sets_signature, self.last_geneset_fname = signature, None
            try:
                gene_sets_and_tid = super().read_gene_sets(data_adaptor, context)
            except (ValueError, KeyError, AnnotationsError) as error:
                reason = f"The gene sets in {Path(filename).name!r} cannot be read ({error})."
                self._record_warnings(filename, [f"{reason} {_DAMAGED_FILE_HINT}"], is_unreadable=True)
                return {}, self.last_geneset_tid
            self._record_warnings(filename, [])
            return gene_sets_and_tid

    @override
    def write_gene_sets(self, gene_sets: Any, tid: Any, data_adaptor: LayerAdaptor) -> None:
        """Validate as the base method does, but write atomically. The base method empties the file on a full disk."""
        self.check_gene_sets_save_enabled()
        filename = self._get_genesets_filename(data_adaptor)
        if filename is None:
            raise ValueError("The gene sets have no name to be saved under.")
        with self.gene_sets_lock, lock_for_saving(filename, partial(self._claim_file, filename)) as path:
            if path is None:
                super().write_gene_sets(gene_sets, tid, data_adaptor)
                return
            if type(tid) is not int or tid < 0:
                raise ValueError("tid must be a positive integer")
            validated_gene_sets = data_adaptor.check_new_gene_sets(gene_sets)
            if tid <= self.read_gene_sets(data_adaptor)[1]:
                _abort_with_conflict("These gene sets were changed in another tab or program")
            content = self.gene_sets_to_csv(validated_gene_sets)
            replace_file(path, "Gene set", content, filename in self._unreadable_files)
            self.last_geneset_tid, self.last_geneset_fname = tid, None
            self._gene_sets_signature = get_file_signature(filename)
            self._record_warnings(filename, [])


def _find_cell_history(adaptor: LayerAdaptor) -> CellHistory | None:
    """Return the history of the dataset's own cell names, or None if --obs-names gives the cells others."""
    return (
        None if adaptor.server_config.single_dataset__obs_names else adaptor.session.workspace.repository.cell_history
    )


def _abort_with_conflict(reason: str) -> NoReturn:
    abort(make_response(jsonify(message=f"{reason} since the page was loaded. Reload it."), 409))


def _deduplicate_rows(labels: pd.DataFrame, basename: str) -> pd.DataFrame:
    """Drop exact duplicate rows. Raise InputError if a cell has conflicting rows."""
    if labels.index.has_duplicates:
        labels = labels[~pd.DataFrame(labels.to_numpy()).assign(cell=labels.index).duplicated().to_numpy()]
    if len(duplicate_cells := labels.index[labels.index.duplicated()]):
        raise InputError(f"The annotation file {basename!r} gives two labels to {format_names(duplicate_cells, 3)}.")
    return labels


def _select_absent_cells(labels: pd.DataFrame, cells: pd.Index) -> pd.DataFrame:
    """Return the rows of `labels` that have an assigned label and are not in `cells`."""
    absent_rows = labels[~labels.index.isin(cells.astype(str))]
    has_label = np.zeros(len(absent_rows), bool)
    for name in absent_rows:
        has_label |= ~to_decided_labels(absent_rows[name]).isna()
    return absent_rows[has_label]


def _append_absent_cells(new_labels: pd.DataFrame, previous_labels: pd.DataFrame) -> pd.DataFrame:
    """Append the previous labels of cells that are no longer in the dataset, for the columns that remain."""
    if new_labels.empty or (absent_rows := _select_absent_cells(previous_labels, new_labels.index)).empty:
        return new_labels
    removed_columns = absent_rows.columns.difference(new_labels.columns)
    added_columns = new_labels.columns.difference(absent_rows.columns)
    # One removed and one added column is a rename.
    if len(removed_columns) == len(added_columns) == 1:
        absent_rows = absent_rows.rename(columns={removed_columns[0]: added_columns[0]})
    absent_rows = absent_rows.reindex(columns=new_labels.columns, fill_value=UNASSIGNED)
    absent_rows = absent_rows.rename_axis(new_labels.index.name)
    return pd.concat([new_labels.astype(object), absent_rows.astype(object)]).astype("category")

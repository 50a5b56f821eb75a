"""cellxgene's annotation CSV: comment lines, a header, then one row of labels per cell."""

import csv
import io
import re
from collections.abc import Iterable, Sequence
from itertools import takewhile
from pathlib import Path

import numpy as np
import pandas as pd

from cellplasticity.errors import InputError, format_names
from cellplasticity.io.readers.h5ad import make_index_unique
from cellplasticity.io.readers.text import (
    HEADER_SEARCH_ROWS,
    MISSING_TEXTS,
    detect_separator,
    normalize_name,
    read_lines,
)

# cellxgene's label for a cell that the curator has not labelled.
UNASSIGNED = "unassigned"
# The keys in a table's `attrs`: the dataset versions that its cell names refer to, and its file's modification time.
VERSIONS_ATTRIBUTE, MODIFIED_ATTRIBUTE = "cell_versions", "modified"
# In the viewer every other text is a decision, even "NA".
_UNDECIDED_TEXTS = ("", UNASSIGNED, "nan")
_VIEWER_COMMENT, _VERSIONS_COMMENT = "# Annotations generated on", "# Cell versions:"
_CELL_HEADINGS = ("", "index", "cell", "cells", "cellid", "cellname", "barcode", "barcodes", "name0")


def parse_annotation_lines(lines: Iterable[str], name: str = "") -> pd.DataFrame:
    """Return labels indexed by cell name. Unlike cellxgene's parser, this preserves "#" inside names and labels."""
    nonblank_lines = [line.rstrip("\r\n") for line in lines if line.strip(",; \t\r\n")]
    comments = list(takewhile(lambda line: line.lstrip('"').startswith("#"), nonblank_lines))
    if not (table_lines := nonblank_lines[len(comments) :]):
        return pd.DataFrame()
    separator = detect_separator(table_lines[:HEADER_SEARCH_ROWS]).replace(" ", ",")
    table_lines = table_lines[_find_header_index(table_lines[:HEADER_SEARCH_ROWS], separator) :]
    try:
        # With header=None, pandas rejects a row with extra fields instead of shifting the columns.
        rows = pd.read_csv(io.StringIO("\n".join(table_lines)), sep=separator, dtype=str, header=None, na_filter=False)
    except pd.errors.ParserError as error:
        raise InputError(
            f"The annotation file {name!r} is not a header and one row for each cell: {str(error).strip()}."
        ) from error
    header = pd.Index(rows.iloc[0].to_numpy()).str.strip()
    labels = rows.iloc[1:].set_axis(header, axis=1).set_axis(pd.Index(rows.iloc[1:, 0], name=header[0]))
    labels = labels.iloc[:, 1:].loc[:, header[1:] != ""]
    if labels.columns.has_duplicates:
        raise InputError(f"The annotation file {name!r} repeats a column: {format_names(labels.columns)}. Rename one.")
    if not any(_VIEWER_COMMENT in comment for comment in comments):
        labels = labels.apply(_unassign_missing_texts)
    labels = labels.astype("category")
    versions_text = " ".join(comment for comment in comments if _VERSIONS_COMMENT in comment)
    labels.attrs[VERSIONS_ATTRIBUTE] = re.findall(r"\b[0-9a-f]{16}\b", versions_text)
    return labels


def format_annotation_table(labels: pd.DataFrame, versions: Sequence[str]) -> str:
    """Return `labels` as CSV, after a comment with the dataset `versions` that its cell names refer to, if any."""
    return (f"{_VERSIONS_COMMENT} {' '.join(versions)}\n" if versions else "") + labels.to_csv()


def _unassign_missing_texts(texts: pd.Series) -> pd.Series:
    """Replace the texts with which R, pandas and spreadsheets write a missing value."""
    return texts.mask(texts.isin([t for t in texts.unique() if t.strip().casefold() in MISSING_TEXTS]), UNASSIGNED)


def _find_header_index(first_lines: list[str], separator: str) -> int:
    """Return the header's line index, skipping titles: single-field lines, or lines above a known cell heading."""
    rows = [next(csv.reader([line], delimiter=separator), []) for line in first_lines]
    multi_column_indices = [
        index for index, cells in enumerate(rows) if any(map(str.strip, cells[1:])) and not cells[0].startswith("sep=")
    ]
    header_indices = [index for index in multi_column_indices[:3] if normalize_name(rows[index][0]) in _CELL_HEADINGS]
    return (header_indices or multi_column_indices or [0])[0]


def to_decided_labels(values: pd.Series) -> pd.Categorical:
    """Convert an annotation column to labels, missing where it is blank or `UNASSIGNED`. "unknown" is a label."""
    codes, unique_values = pd.factorize(values)
    texts = [str(value).strip() for value in unique_values]
    labels = pd.Categorical([None if text.casefold() in _UNDECIDED_TEXTS else text for text in [*texts, ""]])
    return labels[codes]


def check_cells_match(file_cells: pd.Index, cells: pd.Index, origin: str) -> None:
    """Raise InputError unless a file from elsewhere is for `cells`. Barcodes recur by chance, so half must match."""
    file_cells, cells = file_cells.astype(str), cells.astype(str)
    if cells.has_duplicates and len(file_cells) != len(cells):
        duplicated_names = format_names(cells[cells.duplicated()], 3)
        raise InputError(f"{origin} cannot be matched to the cells, since names repeat: {duplicated_names}.")
    absent_cells = file_cells[~file_cells.isin(make_index_unique(cells))]
    if 2 * (len(file_cells) - len(absent_cells)) < min(len(file_cells), len(cells)):
        raise InputError(
            f"{origin} names {len(absent_cells):,} cells that this dataset lacks: {format_names(absent_cells, 3)}. "
            "It was made for another dataset, or another version of this one."
        )


def align_labels_to_cells(values: pd.Series, cells: pd.Index, origin: str) -> pd.Categorical:
    """Return the labels in `values` in the order of `cells`, missing for cells that `values` omits.

    Names that are not in `cells` are ignored: the viewer retains the rows of cells that were since removed.
    """
    labels, file_cells, cells = to_decided_labels(values), values.index.astype(str), cells.astype(str)
    if file_cells.equals(cells):
        return labels
    if len(duplicated_names := file_cells[file_cells.duplicated()]):
        raise InputError(
            f"{origin} cannot be matched to the cells, since names repeat: {format_names(duplicated_names, 3)}."
        )
    # cellxgene disambiguates duplicate cell names in the same way.
    rows = make_index_unique(cells).get_indexer(file_cells)
    codes = np.full(len(cells), -1)
    codes[rows[rows >= 0]] = labels.codes[rows >= 0]
    return pd.Categorical.from_codes(codes, labels.categories)


def read_annotation_file(path: Path) -> pd.DataFrame:
    # cellxgene truncates the file when its last column is deleted.
    is_empty = path.is_file() and not path.stat().st_size
    labels = pd.DataFrame() if is_empty else parse_annotation_lines(read_lines(path, "annotation file"), path.name)
    labels.attrs[MODIFIED_ATTRIBUTE] = path.expanduser().stat().st_mtime
    return labels

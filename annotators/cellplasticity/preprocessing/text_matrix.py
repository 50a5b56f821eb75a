"""Reader for a matrix in a delimited text file, with genes in its rows or in its columns."""

import codecs
import gzip
import re
import zlib
from itertools import islice
from pathlib import Path
from typing import TextIO

import numpy as np
import pandas as pd
from scipy import sparse

from cellplasticity.contract import Notes
from cellplasticity.dataset.orientation import BARCODE, score_gene_likeness
from cellplasticity.errors import InputError, format_names
from cellplasticity.io.readers.decimals import reject_grouped_thousands
from cellplasticity.io.readers.formats import NoMatrixError
from cellplasticity.io.readers.text import HEADER_SEARCH_ROWS, MISSING_TEXTS, detect_separator, normalize_name
from cellplasticity.lazy_modules import anndata
from cellplasticity.preprocessing.non_counts import find_gene_attributes

_VALUES_PER_CHUNK = 20_000_000
# Tables of metrics, coordinates and metadata seldom have this many whole numbers in a row.
_MIN_MATRIX_COLUMNS = 20
_WHOLE_NUMBER = re.compile(r"\d+([.,]0*)?")
# Numeric columns that describe a gene or a cell, and are not counts.
_METADATA_COLUMNS = (
    *("length", "genelength", "start", "end", "entrez", "entrezid", "geneid", "width", "chr", "chromosome"),
    *("cluster", "clusters", "seuratclusters", "leiden", "louvain", "batch", "ncountrna", "nfeaturerna", "percentmt"),
)
# Spreadsheet totals, and HTSeq's counts of reads that map to no gene.
_SUMMARY_NAME_PATTERN = r"(?i)(grand )?totals?|sum|__\w+"


def has_matrix_rows(path: Path, min_columns: int = _MIN_MATRIX_COLUMNS) -> bool:
    """Return whether the first lines of a text file are wide rows of numbers, of which most are whole or zero."""
    try:
        with _open_text(path) as file:
            lines = list(islice(file, HEADER_SEARCH_ROWS))
    except OSError, EOFError, zlib.error:
        return False
    separator = detect_separator(lines)
    rows = [[cell.strip('" \r\n') for cell in line.split(separator, 1000)] for line in lines]
    n_numeric_rows = sum(
        sum(bool(_WHOLE_NUMBER.fullmatch(cell)) for cell in cells) >= max(min_columns, len(cells) / 2) for cells in rows
    )
    return 2 * n_numeric_rows > len(rows)


def _open_text(path: Path) -> TextIO:
    open_file = gzip.open if path.suffix.lower() == ".gz" else open
    with open_file(path, "rb") as binary_file:
        encoding = "utf-16" if binary_file.read(2) in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE) else "utf-8-sig"
    return open_file(path, "rt", encoding=encoding, errors="replace")


def read_text_matrix(path: Path, notes: Notes) -> anndata.AnnData:
    """Return cells × features. Columns that describe genes are left out, and named in `notes`."""
    with _open_text(path) as file:
        first_lines, encoding = list(islice(file, HEADER_SEARCH_ROWS)), file.encoding
    separator = detect_separator(first_lines)
    widths = [len(line.rstrip(f"\r\n{separator}").split(separator)) for line in first_lines]
    # Skip title lines. The header may be one field short, since R writes no heading above row names.
    min_width = max(np.median(widths or [0]) - 1, 2)
    header = next(
        (index for index, width in enumerate(widths) if width >= min_width and first_lines[index][0] not in "#!"), None
    )
    if header is None:
        raise NoMatrixError(f"{path.name!r} should hold numbers under a row of names, and has none.")
    if separator != ",":
        with _open_text(path) as file:
            reject_grouped_thousands(islice(file, header + 1, None), separator, repr(path.name))
    options = {
        "sep": separator,
        "skiprows": header,
        "decimal": "," if separator != "," and re.search(r"\d,\d", "".join(first_lines[header + 1 :])) else ".",
        "encoding": encoding,
        # Drosophila has a gene named "nan".
        "keep_default_na": False,
        "na_values": [""],
        "encoding_errors": "replace",
    }
    blocks: list[sparse.csr_matrix] = []
    metadata_blocks = []
    for chunk in pd.read_csv(path, chunksize=max(_VALUES_PER_CHUNK // max(widths), 1), low_memory=False, **options):
        values, metadata = _split_counts_and_metadata(chunk.dropna(how="all"), path.name)
        if not blocks:
            has_genes_in_rows = _has_genes_in_rows(rows := _name_rows(metadata), values.columns, path.name)
            if has_genes_in_rows and _is_table_about_genes(values, rows.index):
                raise NoMatrixError(f"{path.name!r} has {format_names(values.columns, 4)} for its genes, and no cells.")
        _reject_invalid_values(values, path.name)
        blocks.append(sparse.csr_matrix(values.to_numpy(np.float32)))
        metadata_blocks.append(metadata)
    row_metadata = _name_rows(pd.concat(metadata_blocks))
    table = anndata.AnnData(sparse.vstack(blocks, "csr"), row_metadata, pd.DataFrame(index=values.columns.str.strip()))
    table = table[
        ~table.obs_names.str.fullmatch(_SUMMARY_NAME_PATTERN), ~table.var_names.str.fullmatch(_SUMMARY_NAME_PATTERN)
    ].copy()
    if not has_genes_in_rows:
        return table
    table = table.T
    table.X = sparse.csr_matrix(table.X)
    if not (is_attribute := find_gene_attributes(table)).any():
        return table
    notes.add_detail(
        "gene_attributes",
        f"In {path.name!r}, {format_names(table.obs_names[is_attribute])} hold no counts of a cell, and are left out.",
    )
    return table[~is_attribute].copy()


def _split_counts_and_metadata(chunk: pd.DataFrame, file_name: str) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Split a chunk of rows into (count columns, metadata columns), both indexed by row name."""
    if chunk.index.inferred_type == "integer":
        if BARCODE.search(str(chunk.columns[0])):
            raise InputError(f"{file_name!r} needs the names of its rows in its first column.")
        chunk = chunk.set_index(chunk.columns[0])
    if chunk.index.hasnans:
        raise InputError(f"{file_name!r} has a row without a name in its first column. Name it, or delete it.")
    chunk = chunk.set_axis(chunk.index.astype(str).str.strip().rename(None))
    chunk = chunk.drop(columns=[name for name in chunk if name.startswith("Unnamed") and chunk[name].isna().all()])
    metadata_columns = [
        name
        for name, dtype in chunk.dtypes.items()
        if normalize_name(name) in _METADATA_COLUMNS or (dtype.kind not in "iuf" and _is_text_column(chunk[name]))
    ]
    if (values := chunk.drop(columns=metadata_columns)).empty:
        raise NoMatrixError(f"{file_name!r} should hold numbers under a row of names, and has none.")
    return values, chunk[metadata_columns]


def _reject_invalid_values(values: pd.DataFrame, file_name: str) -> None:
    """Reject blanks, which may be zeros or lost data, and stray text, which would otherwise drop its column."""
    non_numeric_columns = [name for name, dtype in values.dtypes.items() if dtype.kind not in "iuf"]
    invalid_columns = non_numeric_columns or values.columns[values.isna().any()]
    if len(invalid_columns):
        row = pd.to_numeric(values[invalid_columns[0]], errors="coerce").isna().idxmax()
        raise InputError(
            f"In {file_name!r}, the value of {row!r} under {invalid_columns[0]!r} is missing or is not a number."
        )


def _is_text_column(column: pd.Series) -> bool:
    present = column[~column.astype(str).str.casefold().isin(MISSING_TEXTS)]
    return pd.to_numeric(present, errors="coerce").isna().mean() > 0.5


def _has_genes_in_rows(rows: pd.DataFrame, columns: pd.Index, file_name: str) -> bool:
    row_score, column_score = score_gene_likeness(rows), score_gene_likeness(pd.DataFrame(index=columns))
    if row_score == column_score:
        row_score, column_score = (
            np.mean(names.str.contains("(?i)^gene") * 1 - names.str.contains("(?i)^cell"))
            for names in (rows.index, columns)
        )
    # A table of cells' metadata has barcodes on one axis too, but few names on the other.
    if row_score == column_score or (row_score < 0 == column_score and len(columns) < _MIN_MATRIX_COLUMNS):
        raise NoMatrixError(
            f"In {file_name!r}, neither the rows ({format_names(rows.index[:3])}) nor the columns "
            f"({format_names(columns[:3])}) are plainly genes. "
            "If it is a matrix, read it with scanpy.read_csv, and pass the result to prepare."
        )
    return row_score > column_score


def _is_table_about_genes(values: pd.DataFrame, genes: pd.Index) -> bool:
    """Return whether a few columns hold statistics of `genes`, or the positions of their single molecules."""
    if values.shape[1] >= _MIN_MATRIX_COLUMNS or values.columns.str.contains(BARCODE).any():
        return False
    numbers = values.select_dtypes("number")
    return bool(((numbers % 1 > 0) | (numbers < 0)).any().mean() > 0.5 or genes.duplicated().mean() > 0.5)


def _name_rows(rows: pd.DataFrame) -> pd.DataFrame:
    """Replace an index that names neither genes nor barcodes, such as row numbers, with a text column that does."""
    scores = {
        name: abs(score_gene_likeness(rows.set_index(name))) for name in rows if rows[name].dtype.kind not in "iuf"
    }
    if not any(scores.values()) or score_gene_likeness(rows):
        return rows
    names = rows[column := max(scores, key=scores.__getitem__)]
    return rows.drop(columns=column).set_axis(np.where(names.isna(), rows.index, names.astype(str)))

"""The Ensembl id of each column of a matrix, by which CELLxGENE and CAP identify genes."""

from pathlib import Path

import numpy as np
import pandas as pd

from cellplasticity.dataset.genes import find_symbol_column
from cellplasticity.io.readers.tables import read_table

_ID_PATTERN = r"^(ENS[A-Z]{0,7}G\d{6,}|WBGene\d+|FBgn\d+|ERCC-\d{5})(?:\.\d+)?$"
_TABLE_COLUMNS = {
    "ensembl_id": ("gene_id", "ensembl_gene_id", "gene stable id", "ensembl", "id"),
    "symbol": ("gene_symbol", "gene_name", "gene", "name"),
}


def find_gene_ids(var: pd.DataFrame, table_path: Path | None) -> pd.Series:
    """Return each column's id without its version, missing if it has none or repeats an earlier one.

    Ids come from the part of `var` that has most. A table of ids and symbols restricts them to its own, and gives one
    to each other gene whose symbol it has exactly once.
    """
    ids = max((_extract_ids(texts) for texts in (var.index, *(texts for _, texts in var.items()))), key=pd.Series.count)
    if table_path:
        table = read_table(table_path, _TABLE_COLUMNS, description="table of gene ids", optional=["symbol"])
        table = table.assign(ensembl_id=_extract_ids(table["ensembl_id"]).array).drop_duplicates()
        ids = ids.where(ids.isin(table["ensembl_id"]))
        if "symbol" in table:
            symbols = var[key] if (key := find_symbol_column(var)) else var.index
            ids_by_symbol = table.drop_duplicates("symbol", keep=False).set_index("symbol")["ensembl_id"]
            symbol_ids = pd.Series(np.asarray(symbols, str)).map(ids_by_symbol)
            ids = ids.fillna(symbol_ids.mask(symbol_ids.isin(ids)))
    return ids.mask(ids.duplicated())


def _extract_ids(texts: pd.Series | pd.Index) -> pd.Series:
    return pd.Series(np.asarray(texts, str)).str.extract(_ID_PATTERN, expand=False)

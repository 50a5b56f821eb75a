"""Reader for gene lists."""

import re
from collections.abc import Iterable
from pathlib import Path

from cellplasticity.errors import InputError
from cellplasticity.io.readers.tables import find_header, select_columns
from cellplasticity.io.readers.text import read_lines
from cellplasticity.parameters import split_genes

GENE_HEADINGS = (
    *("gene symbol", "symbol", "gene name", "genes", "symbols", "gene symbols", "gene names", "hgnc symbol"),
    *("mgi symbol", "feature name", "tf", "tfs", "transcription factor", "names", "name", "gene id", "ensembl id", "x"),
)
_MONTH = "(?:mar|sep|sept|oct|dec|feb|apr|nov)"
_DATE = re.compile(rf"\d{{1,2}}[-. ]+{_MONTH}(?:-\d+)?|{_MONTH}-\d\d|\d{{1,4}}([-/.])\d\d?\1\d{{1,4}}", re.IGNORECASE)


def find_spreadsheet_dates(genes: Iterable[str]) -> list[str]:
    """Return the `genes` that look like dates, as March1 and Sept2 do after a spreadsheet converts them."""
    return [gene for gene in genes if _DATE.fullmatch(gene)]


def read_gene_list(path: str | Path, description: str = "gene list") -> list[str]:
    """Read genes from a file with one or several per line, or from the gene column of a table."""
    return parse_gene_list(read_lines(path, description), f"The {description} {Path(path).name!r}")


def parse_gene_list(lines: list[str], origin: str) -> list[str]:
    columns = {"gene": GENE_HEADINGS}
    if header_match := find_header(lines, columns, ["gene"], origin):
        _, header, rows = header_match
        if len(header) == 1:
            genes = split_genes(cell for row in rows for cell in row.cells)
        else:
            genes = split_genes(select_columns(header, rows, columns, [], origin)["gene"])
    else:
        entries = [line.partition("#")[0] for line in lines]
        genes = split_genes(entry for entry in entries if not _is_title(entry))
    if dates := find_spreadsheet_dates(genes):
        raise InputError(
            f"{origin} holds {dates[0]!r}, a gene name that a spreadsheet turned into a date. "
            "Format the column as text and enter the name again."
        )
    if not genes:
        raise InputError(f"{origin} holds no genes. Write one gene per line.")
    return genes


def _is_title(line: str) -> bool:
    """Return whether `line` is prose such as "Genes from the screen", or Excel's "sep=" directive."""
    for cell in re.split(r"[\t,;|]", line):
        tokens = cell.strip(' "').split()
        if len(tokens) > 1 and any(token.endswith(":") or (token.isalpha() and token.islower()) for token in tokens):
            # A line that is entirely lower case is a list of symbols.
            return not cell.islower()
    return line.startswith("sep=")

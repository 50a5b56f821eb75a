"""Reader of precomputed regulons: pySCENIC's output, a table of edges, or a mapping."""

import json
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import pandas as pd

from cellplasticity.errors import InputError
from cellplasticity.io.readers.gene_sets import load_gene_sets, read_gene_sets
from cellplasticity.io.readers.priors import read_edges
from cellplasticity.io.readers.tables import find_header
from cellplasticity.io.readers.text import HEADER_SEARCH_ROWS, normalize_name, read_lines

_SIGNED_NAME = re.compile(r"(.+?)(?:_extended)?[\s_]*(?:\(([+-])\))?[\s_]*(?:\(\d+g\))?")
_SCORED_GENE = re.compile(r"\('([^']+)',")


def load_regulons(source: Any) -> pd.DataFrame:
    """Return `tf`, `sign` and `target` columns from pySCENIC's motif table, GMT, JSON, an edge table or a mapping."""
    if isinstance(source, str | Path):
        source = _read_regulons(Path(source))
    if isinstance(source, pd.DataFrame):
        source = _group_edges(source)
    if not isinstance(source, Mapping):
        raise InputError(f"The regulons are a {type(source).__name__}. Give a file, or a mapping of TFs to targets.")
    rows = []
    for name, genes in load_gene_sets(source).items():
        parts = _SIGNED_NAME.fullmatch(name)
        rows += [(parts[1], parts[2] or "+", gene) for gene in genes] if parts else []
    return pd.DataFrame(rows, columns=["tf", "sign", "target"]).drop_duplicates(ignore_index=True)


def _group_edges(source: Path | pd.DataFrame) -> dict[str, list[str]]:
    """Return the targets of each regulon in an edge table. Repressing edges form a regulon with the suffix "(-)"."""
    edges = read_edges(source, "table of regulons", sign=("mor", "mode", "regulation"))
    is_repressing = edges.get("sign", pd.Series("", edges.index)).str.contains("^[-−]|^'-|^repress", case=False)
    names = edges["tf"].mask(is_repressing & ~edges["tf"].str.endswith(")"), edges["tf"] + "(-)")
    return {str(name): list(targets) for name, targets in edges["target"].groupby(names, sort=False)}


def _read_regulons(path: Path) -> Any:
    name, lines = path.name.lower(), read_lines(path, "regulon file")
    if ".json" in name:
        try:
            content = json.loads("\n".join(lines))
        except ValueError as error:
            raise InputError(f"The regulon file {path.name!r} is not JSON: {error}.") from error
        if not isinstance(content, dict) or not all(isinstance(genes, list | dict) for genes in content.values()):
            raise InputError(f'The regulon file {path.name!r} should look like {{"Gata1(+)": ["Klf1", "Car1"]}}.')
        return content
    if ".gmt" in name:
        return read_gene_sets(path)
    if not any("motifid" in normalize_name(line) for line in lines[:HEADER_SEARCH_ROWS]):
        return _group_edges(path)
    return _read_motif_table(lines, f"The regulon file {path.name!r}")


def _read_motif_table(lines: list[str], origin: str) -> dict[str, list[str]]:
    """Parse the output of `pyscenic ctx`: three header rows, then a row per TF and motif with Python list literals."""
    _, header, rows = find_header(lines, {"tf": (), "motif id": ()}, ["tf", "motif id"], origin) or ("", [], [])
    regulons: dict[str, list[str]] = {}
    for line, cells in rows:
        text = " ".join(cells)
        if genes := _SCORED_GENE.findall(text):
            if "activating" not in text and "repressing" not in text:
                raise InputError(
                    f"{origin}, line {line}: no Context says 'activating' or 'repressing'. Keep that column."
                )
            tf = cells[list(map(normalize_name, header)).index("tf")]
            regulons.setdefault(tf + ("(-)" if "repressing" in text else "(+)"), []).extend(genes)
    if not regulons:
        raise InputError(f"{origin} has no TargetGenes. Give the output of `pyscenic ctx`.")
    return regulons

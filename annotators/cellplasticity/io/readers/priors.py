"""Loading of transcription factor lists and prior TF-target networks, by name, from files or from objects."""

import os
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import pandas as pd

from cellplasticity.errors import InputError, format_names
from cellplasticity.io.filesystem.downloads import SUPPLY_FILE_HINT, download_cached
from cellplasticity.io.readers.gene_lists import find_spreadsheet_dates, read_gene_list
from cellplasticity.io.readers.gene_sets import load_gene_sets, read_gene_sets
from cellplasticity.io.readers.species import require_species, split_species
from cellplasticity.io.readers.tables import read_table
from cellplasticity.io.readers.text import normalize_name
from cellplasticity.parameters import split_genes

_OMNIPATH_URL = "https://omnipathdb.org/interactions?genesymbols=1&datasets="
_URLS = {
    "scenic_human": "https://resources.aertslab.org/cistarget/tf_lists/allTFs_hg38.txt",
    "scenic_mouse": "https://resources.aertslab.org/cistarget/tf_lists/allTFs_mm.txt",
    "collectri_human": f"{_OMNIPATH_URL}collectri&organisms=9606",
    "collectri_mouse": f"{_OMNIPATH_URL}collectri&organisms=10090",
    "dorothea_human": f"{_OMNIPATH_URL}dorothea&dorothea_levels=A,B,C&organisms=9606",
    "dorothea_mouse": f"{_OMNIPATH_URL}dorothea&dorothea_levels=A,B,C&organisms=10090",
    "trrust_human": "https://www.grnpedia.org/trrust/data/trrust_rawdata.human.tsv",
    "trrust_mouse": "https://www.grnpedia.org/trrust/data/trrust_rawdata.mouse.tsv",
}
_COMPLEXES = {
    "ap1": ["JUN", "JUNB", "JUND", "FOS", "FOSB", "FOSL1", "FOSL2"],
    "nfkb": ["NFKB1", "NFKB2", "REL", "RELA", "RELB"],
}
TF_LIST_NAMES = ("scenic",)
PRIOR_NAMES = ("collectri", "dorothea", "trrust", "gtrd")

# OmniPath's `source` and `target` columns hold protein accessions, so its symbol columns take priority.
_EDGE_COLUMNS = {
    "tf": ("transcription factor", "regulator", "source genesymbol", "source", "tf name", "tf symbol", "regulon"),
    "target gene": ("target genesymbol", "target", "gene", "targets", "target genes", "target symbol"),
}


def load_tfs(source: str | Path | Iterable[str], species: str | None = None) -> list[str]:
    """Return transcription factors from a named list, a file, or the symbols themselves."""
    if not isinstance(source, str | Path):
        return split_genes(source)
    if isinstance(source, str) and "," in source and not Path(source).is_file():
        return split_genes(source)
    return read_gene_list(_resolve_source_path(source, species, TF_LIST_NAMES, "TF list"), "TF list")


def load_prior(source: Any, species: str | None = None) -> pd.DataFrame:
    """Return distinct (`tf`, `target`) rows from a named prior, an edge table, a GMT file or a mapping."""
    if (
        isinstance(source, str | Path)
        and split_species(normalize_name(source))[0] == "gtrd"
        and not Path(source).is_file()
    ):
        source = load_gene_sets(str(source), species)
    if isinstance(source, str | Path):
        source = _resolve_source_path(source, species, PRIOR_NAMES, "prior")
        if ".gmt" in source.name.lower():
            source = read_gene_sets(source)
    if isinstance(source, Mapping):
        # Libraries name their sets as in "GATA1_TARGET_GENES" and "GATA1 ENCODE".
        sets = load_gene_sets(source).items()
        edges = pd.DataFrame([(re.split(r"[\s_(]", name)[0], gene) for name, genes in sets for gene in genes])
    elif isinstance(source, Path | pd.DataFrame):
        edges = read_edges(source, "prior")
    else:
        raise InputError(f"The prior is a {type(source).__name__}. Give a file, a data frame or a mapping of TFs.")
    edges = edges.set_axis(["tf", "target"], axis=1)
    members = {name: _split_complex(name) for name in edges["tf"].unique()}
    return edges.assign(tf=edges["tf"].map(members)).explode("tf").drop_duplicates(ignore_index=True)


def _split_complex(factor: str) -> list[str]:
    """Return the members of a TF complex, or `[factor]`. OmniPath writes FOS_JUN; CollecTRI uses AP1 and NFKB."""
    parts = factor.removeprefix("COMPLEX:").split("_")
    is_complex = len(parts) > 1 and all(re.fullmatch(r"(?!ENS[A-Z]*G\d)[A-Z][A-Za-z0-9-]{1,9}", part) for part in parts)
    return parts if is_complex else _COMPLEXES.get(normalize_name(factor), [factor])


def read_edges(source: Path | pd.DataFrame, description: str, **optional: tuple[str, ...]) -> pd.DataFrame:
    """Read the columns `tf` and `target`. `optional` maps further column names to their accepted headings."""
    edges = read_table(source, _EDGE_COLUMNS | optional, description=description, optional=optional, headerless=True)
    edges = edges.rename(columns={"target gene": "target"})
    if dates := find_spreadsheet_dates(edges["tf"].unique()):
        raise InputError(
            f"The {description} has the TF {dates[0]!r}, a name that a spreadsheet turned into a date. Correct it."
        )
    return edges


def _resolve_source_path(source: str | Path, species: str | None, names: tuple[str, ...], description: str) -> Path:
    """Return `source` if it is a path. If it is one of `names`, return its cached download."""
    path = Path(source).expanduser()
    if path.suffix or path.exists():
        return path
    name, named_species = split_species(normalize_name(source))
    if name not in names:
        raise InputError(
            f"{path.name!r} is neither a file nor the name of a {description}. The names are {format_names(names)}."
        )
    key = f"{name}_{require_species(named_species or species, name, description)}"
    mirror = os.environ.get("CELLPLASTICITY_PRIORS_URL")
    return download_cached(
        f"{key}.tsv",
        f"{mirror.rstrip('/')}/{key}.tsv" if mirror else _URLS[key],
        lambda content: content.count(b"\n") >= 20,
        description=f"{description} {key}",
        offline_hint=t"Save {_URLS[key]} on a computer that is online, and {SUPPLY_FILE_HINT}.",
    )

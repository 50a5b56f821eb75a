"""Download of MSigDB collections by name."""

import os
import re
from pathlib import Path

from cellplasticity.errors import InputError
from cellplasticity.io.filesystem.downloads import SUPPLY_FILE_HINT, download_cached
from cellplasticity.io.readers.species import require_species, split_species

_MSIGDB_URL = "https://data.broadinstitute.org/gsea-msigdb/msigdb/release"
RELEASE = "2024.1"
_SPECIES_CODES = {"human": "Hs", "mouse": "Mm"}
_COLLECTIONS = {
    "hallmark": {"human": "h.all", "mouse": "mh.all"},
    "reactome": {"human": "c2.cp.reactome", "mouse": "m2.cp.reactome"},
    "gobp": {"human": "c5.go.bp", "mouse": "m5.go.bp"},
    "gomf": {"human": "c5.go.mf", "mouse": "m5.go.mf"},
    "gtrd": {"human": "c3.tft.gtrd", "mouse": "m3.gtrd"},
}
_COLLECTION_ALIASES = {
    "hallmarks": "hallmark",
    "go": "gobp",
    "gobiologicalprocess": "gobp",
    "gomolecularfunction": "gomf",
}
LIBRARY_NAMES = tuple(f"{collection}_{species}" for collection in _COLLECTIONS for species in _SPECIES_CODES)


def _parse_library_name(name: str) -> tuple[str, str | None] | None:
    collection, species = split_species(re.sub(r"[\s_:()-]+", "", name.casefold()))
    collection = _COLLECTION_ALIASES.get(collection, collection)
    return (collection, species) if collection in _COLLECTIONS else None


def is_library_name(name: object) -> bool:
    """Return whether `name` is a library, such as "hallmark", "reactome_mouse" or "GO biological process (human)"."""
    return _parse_library_name(str(name)) is not None


def find_library_for_set(set_name: str) -> str | None:
    """Return the collection that prefixes a set name such as "HALLMARK_HYPOXIA", or None."""
    prefix, _, rest = set_name.casefold().partition("_")
    return prefix if rest and prefix in _COLLECTIONS else None


def download_library(name: str, species: str | None = None) -> Path:
    """Return the library's GMT file, downloading it on first use. `species` applies if `name` includes none."""
    parsed = _parse_library_name(name)
    if parsed is None:
        raise InputError(f"{name!r} is not a gene-set library. The libraries are {', '.join(LIBRARY_NAMES)}.")
    collection, species = parsed[0], require_species(parsed[1] or species, parsed[0], "gene-set library")
    category, version = _COLLECTIONS[collection][species], f"{RELEASE}.{_SPECIES_CODES[species]}"
    file_name = f"{category}.v{version}.symbols.gmt"
    return download_cached(
        file_name,
        f"{os.environ.get('CELLPLASTICITY_MSIGDB_URL', _MSIGDB_URL).rstrip('/')}/{version}/{file_name}",
        lambda content: all(line.count(b"\t") >= 2 for line in content.strip().splitlines() or [b""]),
        description=f"gene-set library {collection}_{species}",
        offline_hint=t"Get {file_name} from gsea-msigdb.org on a computer that is online, and {SUPPLY_FILE_HINT}.",
    )

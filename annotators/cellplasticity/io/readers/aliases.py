"""Gene aliases: bundled former symbols and protein names, plus an optional table supplied by the user."""

import os
import re
from collections import defaultdict
from collections.abc import Iterable
from functools import lru_cache
from pathlib import Path

from cellplasticity.io.readers.tables import read_table

ALIAS_TABLE_VARIABLE = "CELLPLASTICITY_GENE_ALIASES"
# The headings that HGNC, MGI and NCBI use.
_COLUMNS = {
    "symbol": ("approved symbol", "marker symbol", "gene symbol", "gene"),
    "previous": ("prev symbol", "previous symbols", "previous symbol", "old symbol"),
    "alias": ("alias symbol", "alias symbols", "aliases", "synonyms", "marker synonyms"),
}
_RENAMED_FAMILIES: dict[str, Iterable[object]] = {
    "SEPTIN{}=SEPT{}": (*range(1, 13), 14),
    "SRSF{}=SFRS{}": (1, 2, 3, 4, 5, 6, 7, 9, 11),
    "MARCHF{}=MARCH{}": range(1, 12),
    "MTARC{}=MARC{}": (1, 2),
    "ATP5MC{}=ATP5G{}": (1, 2, 3),
    "ADGRE{}=EMR{}": (1, 2, 3),
    "ADGRL{}=LPHN{}": (1, 2, 3),
    "NECTIN{}=PVRL{}": (1, 2, 3, 4),
    "SELENO{}=SEL{}": "KMOT",
    "{}ARS1={}ARS": "ACDGHIKLMNQRSTVWY",
}


def get_aliases(symbol: str) -> set[str]:
    """Return the lower-case aliases of the lower-case `symbol`."""
    return _load_aliases(os.environ.get(ALIAS_TABLE_VARIABLE)).get(symbol, set())


@lru_cache(1)
def _load_aliases(user_table_path: str | None) -> dict[str, set[str]]:
    bundled_lines = Path(__file__).with_name("aliases.txt").read_text().splitlines()
    groups = [line.split() for line in bundled_lines if line and not line.startswith("#")]
    groups += [
        template.format(member, member).split("=")
        for template, members in _RENAMED_FAMILIES.items()
        for member in members
    ]
    if user_table_path:
        table = read_table(
            Path(user_table_path), _COLUMNS, description="table of gene aliases", optional=("previous", "alias")
        )
        groups += [
            [name for name in re.split(r"[\s|,;]+", " ".join(row)) if name.strip("-")] for row in table.to_numpy()
        ]
    current_symbols = {group[0].casefold() for group in groups}
    aliases: dict[str, set[str]] = defaultdict(set)
    for current_symbol, *other_symbols in ([name.casefold() for name in group] for group in groups):
        # An alias that is now the current symbol of another gene is dropped.
        names = {current_symbol, *(name for name in other_symbols if name not in current_symbols)}
        for name in names:
            aliases[name] |= names - {name}
    return dict(aliases)

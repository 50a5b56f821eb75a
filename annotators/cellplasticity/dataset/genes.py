"""A dataset's genes: feature filtering, names and ids, and matching of user-supplied names."""

import re
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import NamedTuple

import numpy as np
import pandas as pd

from cellplasticity.dataset.species import Species, infer_species
from cellplasticity.errors import InputError, find_close_matches, format_names
from cellplasticity.io.readers.aliases import get_aliases
from cellplasticity.io.readers.text import normalize_name
from cellplasticity.messages import VAR_COLUMN

# The values of `GeneIndex.column_to_gene` for an antibody, peak or guide, and for a gene that is left out.
NOT_A_GENE, _UNMEASURED = -1, -2
_ID = r"(ENS[A-Z]{0,7}G\d{6,}|WBGene\d+|FBgn\d+)(?:\.\d+)?"
_STABLE_ID = re.compile(f"(?i){_ID}")
_SYMBOL_COLUMNS = (
    *("featurename", "genesymbols", "genesymbol", "symbol", "symbols", "genename", "genenames", "geneshortname"),
    *("hgncsymbol", "mgisymbol", "externalgenename", "gene", "genes", "features", "name", "index"),
)
_MISSING_NAMES = {"nan", "NA", "<NA>", "None"}
_TYPE_COLUMNS = ("featuretypes", "featuretype", "modality", "assay", "featurebiotype")
_NON_GENE_TYPES = r"(?i)antibody.*|adt|hto|protein|prot|peaks?|atac|crispr.*|multiplexing.*|antigen.*|custom|spike.?in"
_NON_GENE_NAMES = "(?i)" + "|".join(
    (
        # Peaks
        r"chr[0-9a-z_.]+[:_-]\d+[-_]\d+|[0-9XY]+:\d+-\d+",
        # Antibodies
        r".*[_.-]total.?seq.?[abc]?(?:[_.-].*)?|(?:adt|prot|protein|ab|cite)[_:].*|(?:adt|anti)[.-].*|(?:hu|ms|humsrt)\..+",
        r".+[_.-](?:adt|prot|protein|cite|citeseq)|.+_ab|.*\|pabo",
        r".*isotype.*|.*igg\d?[a-z]?[_. -]*(?:k[_. -]*)?(?:control|ctrl).*",
        # Hashtags
        r"(?:hto|hashtag|hash)(?:[_:.-].*|\d+.*)|.+[_.-](?:hto|hashtag)[_.-]?\d*|cmo\d{3}|sample.?tag.?\d+.*",
        # Spike-ins, and the control probes of imaging platforms
        r"ercc[_.-]\d{5}.*|sirv\d+|(?:negcontrol(?:probe|codeword)|(?:unassigned|deprecated)codeword|antisense)[_.-].*",
        r"blank[_.-]?\d+|(?:negprb|negative|falsecode|systemcontrol)\d+",
    )
)
# A symbol joined with an id or a chromosome, which is how some tools disambiguate duplicate symbols.
_COMPOUND_NAME = re.compile(rf"(?i)(.+?)[_|:;. -]+{_ID}|{_ID}[_|:;. -]+(.*[a-z].*)|(.+)__chr\w+")
_MAX_SIMPLE_NAME_LENGTH = 7
_MAX_CACHED_GENE_LISTS = 4
# A reference of several genomes starts each name with its genome, as in "GRCh38_CD4" and "mm10___Cd4".
_PREFIX = re.compile(r"[A-Za-z][A-Za-z0-9.]+(?:_+|-+)(?=[A-Za-z])")
_MIN_PREFIX_FRACTION, _MIN_PREFIX_GENES = 0.2, 30
# R's make.names turns punctuation into periods and puts "X" before a leading digit. Seurat turns "_" into "-".
_PUNCTUATION, _R_PREFIX = re.compile(r"[._:/ ]"), re.compile(r"^x(?=\d{4})")


class GeneMatch(NamedTuple):
    """The distinct gene `indices`, the dataset's names for them (`matched`), and the unmatched input names."""

    indices: np.ndarray
    matched: list[str]
    missing: list[str]


@dataclass(frozen=True)
class GeneIndex:
    """The distinct genes of a matrix, with lookup by symbol, id or alias."""

    names: list[str]
    # Ensembl ids without versions, or the names where there are none.
    ids: list[str]
    # Each stored column's gene index, which is negative if it has none. Columns with one name share an index.
    column_to_gene: np.ndarray
    # The var column that the names came from; None for var's index.
    key: str | None
    _aliases: dict[str, int]

    @classmethod
    def from_var(
        cls,
        var: pd.DataFrame,
        key: str | None = None,
        unmeasured_genes: Collection[str] = (),
        unmeasured_columns: Sequence[int] = (),
    ) -> GeneIndex:
        """Build the index with gene names from the column `key`, which is detected if None."""
        index = _to_strings(var.index)
        if key is not None and key not in var and key != var.index.name:
            raise InputError(t"There is no {VAR_COLUMN} {key!r} for gene names. There are {format_names(var.columns)}.")
        key = (key if key in var else None) if key else find_symbol_column(var)
        symbols = index if key is None else _to_strings(var[key])
        id_column = next(filter(_has_gene_ids, (var.index, *(var[column_name] for column_name in var))), None)
        ids = None if id_column is None else _to_strings(id_column)
        is_gene = find_gene_features(var).tobytes()
        return _build_index(index, symbols, ids, key, is_gene, frozenset(unmeasured_genes), tuple(unmeasured_columns))

    def get_indices(self, names: Iterable[str]) -> np.ndarray:
        """Return each name's gene index, or -1.

        Matches are tried in this order: exact name or id, case-insensitive, part of a compound name, any of
        `spellings`, known alias.
        """
        exact = self._lookups[0]
        return np.array(
            [exact[name] if name in exact else self.find_index(str(name).strip()) for name in names], dtype=np.int64
        )

    def match_names(self, names: Iterable[str]) -> GeneMatch:
        names = list(dict.fromkeys(names))
        indices = self.get_indices(names)
        unique_indices = pd.unique(indices[indices >= 0])
        missing = [name for name, index in zip(names, indices, strict=True) if index < 0]
        return GeneMatch(unique_indices, [self.names[index] for index in unique_indices], missing)

    def require_names(
        self, names: Iterable[str], describe_missing: Callable[[list[str]], str] = lambda missing: ""
    ) -> np.ndarray:
        """Return the distinct indices of `names`. Raise InputError for missing ones; `describe_missing` adds a hint."""
        match = self.match_names(names)
        if match.missing:
            suggestions = [gene for name in match.missing[:3] for gene in self.find_similar_names(name)]
            hint = (
                f"Did you mean {format_names(suggestions)}?"
                if suggestions
                else f"Its genes are named like {format_names(self.names[:3])}."
            )
            raise InputError(
                t"The dataset has no gene {format_names(match.missing, 8)}. {describe_missing(match.missing) or hint}"
            )
        return match.indices

    @cached_property
    def species(self) -> Species | None:
        return infer_species(self.unprefixed_names, self.ids)

    @cached_property
    def spellings(self) -> list[str]:
        """Each gene's symbol in lower case, with hyphens for punctuation, and without a genome prefix or an id."""
        return [_normalize_spelling((_split_compound_name(name) or [name])[-1]) for name in self.unprefixed_names]

    @cached_property
    def unprefixed_names(self) -> list[str]:
        prefixes = [match[0] if (match := _PREFIX.match(name)) else "" for name in self.names]
        counts, min_count = Counter(prefixes), max(_MIN_PREFIX_FRACTION * len(prefixes), _MIN_PREFIX_GENES)
        return [
            name.removeprefix(prefix) if counts[prefix] >= min_count else name
            for name, prefix in zip(self.names, prefixes, strict=True)
        ]

    @cached_property
    def _index_by_spelling(self) -> dict[str, int]:
        """Gene indices by entry of `spellings`. One that several genes share maps to -1."""
        index_by_spelling: dict[str, int] = {}
        for index, spelling in enumerate(self.spellings):
            index_by_spelling[spelling] = -1 if spelling in index_by_spelling else index
        return index_by_spelling

    @cached_property
    def _lookups(self) -> tuple[dict[str, int], dict[str, int]]:
        exact = self._aliases | {name: index for index, name in enumerate(self.names)}
        case_insensitive: dict[str, int] = {}
        for name, index in exact.items():
            # Genes that differ only in case, as in Drosophila, require an exact match.
            case_insensitive[name.casefold()] = index if case_insensitive.get(name.casefold(), index) == index else -1
        return exact, case_insensitive

    def find_index(self, name: str) -> int:
        exact, case_insensitive = self._lookups
        if name in exact:
            return exact[name]
        lower = _strip_version(name).casefold()
        for spelling in (lower, *_split_compound_name(lower)):
            if (index := case_insensitive.get(spelling, self._index_by_name_part.get(spelling))) is not None:
                return index
        if (index := self._index_by_spelling.get(_normalize_spelling(lower))) is not None:
            return index
        alias_indices = {
            case_insensitive.get(alias, self._index_by_spelling.get(_normalize_spelling(alias), -1))
            for alias in get_aliases(lower)
        } - {-1}
        return alias_indices.pop() if len(alias_indices) == 1 else -1

    @cached_property
    def _index_by_name_part(self) -> dict[str, int]:
        """Gene indices by each part of a compound name. A part that several genes share maps to -1."""
        index_by_part: dict[str, int] = {}
        for index, name in enumerate(self.names):
            for part in _split_compound_name(name.casefold()):
                index_by_part[part] = index if index_by_part.get(part, index) == index else -1
        return index_by_part

    def find_similar_names(self, name: str) -> list[str]:
        """Return gene names to suggest for a `name` that matched none."""
        compound_matches = [gene for gene in self.names if name.casefold() in _split_compound_name(gene.casefold())]
        return compound_matches or find_close_matches(name, self.names)


@lru_cache(_MAX_CACHED_GENE_LISTS)
def _build_index(
    index: tuple[str, ...],
    symbols: tuple[str, ...],
    versioned_ids: tuple[str, ...] | None,
    key: str | None,
    gene_mask: bytes,
    unmeasured_genes: frozenset[str],
    unmeasured_columns: tuple[int, ...],
) -> GeneIndex:
    """Build the result of `GeneIndex.from_var`. Analyses of the same genes share it, with its lookup tables."""
    names = _merge_r_spellings([_strip_version(symbol or label) for symbol, label in zip(symbols, index, strict=True)])
    ids = names if versioned_ids is None else [_strip_version(gene_id) for gene_id in versioned_ids]
    is_gene = np.frombuffer(gene_mask, bool)
    is_measured = np.array([name not in unmeasured_genes for name in names], bool)
    is_measured[list(unmeasured_columns)] = False
    gene_columns = np.flatnonzero(is_gene & is_measured)
    column_to_gene = np.where(is_gene, _UNMEASURED, NOT_A_GENE)
    column_to_gene[gene_columns], unique_names = pd.factorize(np.array(names, dtype=object)[gene_columns])
    first_columns = gene_columns[np.unique(column_to_gene[gene_columns], return_index=True)[1]]
    # An index of row numbers must not become a set of aliases.
    alias_lists = [ids] if key is not None and all(map(str.isdigit, index)) else [list(index), ids]
    genes = column_to_gene.tolist()
    aliases = {
        alias: gene
        for alias_list in alias_lists
        if alias_list != names
        for alias, gene in zip(alias_list, genes, strict=True)
        if gene >= 0
    }
    return GeneIndex(list(unique_names), [ids[column] for column in first_columns], column_to_gene, key, aliases)


def _normalize_spelling(name: str) -> str:
    return _R_PREFIX.sub("", _PUNCTUATION.sub("-", name.casefold()))


def _merge_r_spellings(names: list[str]) -> list[str]:
    """Rename "MT.CO1" to "MT-CO1" if `names` has both, as after an outer join with a table that R has read."""
    # A numeric suffix, as in "TBCE-1" and "TBCE.1", may instead mark two different duplicates of a name.
    originals = {
        name.replace("-", "."): name for name in names if "-" in name and not name.rpartition("-")[2].isdigit()
    }
    return [originals.get(name, name) for name in names]


def _split_compound_name(name: str) -> list[str]:
    """Return the id and then the symbol of a compound name, or an empty list for any other name."""
    match = _COMPOUND_NAME.fullmatch(name) if len(name) > _MAX_SIMPLE_NAME_LENGTH else None
    return [part for part in match.group(2, 3, 1, 4, 5) if part] if match else []


def find_gene_features(var: pd.DataFrame) -> np.ndarray:
    """Return the mask of features that are genes. If none is, the data are of another modality and all are selected."""
    is_non_gene = _find_non_gene_names(_to_strings(var.index))
    for column in var:
        if normalize_name(column) in _TYPE_COLUMNS:
            is_non_gene = is_non_gene | _match_pattern(_NON_GENE_TYPES, var[column])
    return np.ones(len(var), bool) if is_non_gene.all() else ~is_non_gene


@lru_cache(_MAX_CACHED_GENE_LISTS)
def _find_non_gene_names(names: tuple[str, ...]) -> np.ndarray:
    return _match_pattern(_NON_GENE_NAMES, names)


def _to_strings(values: Iterable[object]) -> tuple[str, ...]:
    """Return stripped strings, empty for missing names. This avoids pandas' string methods, which would dominate the
    run time on a small dataset.
    """
    texts = map(str.strip, map(str, np.asarray(values, dtype=object).tolist()))
    return tuple(["" if text in _MISSING_NAMES else text for text in texts])


def _match_pattern(pattern: str | re.Pattern[str], values: Iterable[object]) -> np.ndarray:
    return np.fromiter(map(bool, map(re.compile(pattern).fullmatch, _to_strings(values))), bool)


def _has_gene_ids(values: pd.Index | pd.Series) -> bool:
    sample = values.to_numpy()[:: len(values) // 500 + 1]
    return len(sample) > 0 and sample.dtype.kind not in "biuf" and _match_pattern(_STABLE_ID, sample).mean() > 0.5


def _strip_version(name: str) -> str:
    return match[1] if "." in name and (match := _STABLE_ID.fullmatch(name)) else name


def find_symbol_column(var: pd.DataFrame) -> str | None:
    """Return the column of gene symbols if the index holds ids or row numbers, else None."""
    if not _has_gene_ids(var.index) and not all(map(str.isdigit, _to_strings(var.index))):
        return None
    columns = {normalize_name(column): column for column in var if var[column].dtype.kind not in "biuf"}
    candidates = [columns[name] for name in _SYMBOL_COLUMNS if name in columns]
    for candidate in candidates:
        if not _has_gene_ids(var[candidate]) and var[candidate].nunique() > 0.3 * len(var):
            return candidate
    return None

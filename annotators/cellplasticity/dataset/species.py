"""Inference of the species from gene ids, species-specific symbols and letter case."""

import re
from collections import Counter
from collections.abc import Sequence
from typing import Literal

Species = Literal["human", "mouse"]

# In both patterns, the name of the matching group is the species.
_ID_PATTERN = re.compile(
    r"(?P<human>ENSG\d{6})|(?P<mouse>ENSMUSG\d{6})|(?P<other>ENS[A-Z]{1,7}G\d{6}|WBGENE\d|FBGN\d)",
)
# Clone names such as AC113508.1 occur in both species. ZFP106, ZFP112 and ZFP161 are also former human symbols.
_SYMBOL_PATTERN = re.compile(
    r"(?P<human>C[\dXY]+ORF\d+|ZNF\d+[A-Z]?|HLA-.+|LINC\d+|RP(1|3|4|5|11|13)-\d.*|KIAA\d+|.+-AS\d|TP53.*|FCGR[123]A"
    r"|CXCL8|IL8|IL32|GNLY|GZMH|LYZ|FCN1|S100A12|CD1[ABCE]|HB[ABDG]\d?|MT[12][A-HMX]|CA[1-9]|KIR2D[LS]\d)"
    r"|(?P<mouse>\w+RIK|GM\d{3,}|H2-.+|ZFP(?!106|112|161)\d{3}[A-Z]?|OLFR\d+|VMN[12]R\d+|RP2[34]-\d.*|TRP53.*"
    r"|(AI|AW|BC)\d{6}|LY6[AC]\d?|CAR[1-9]|HB[AB]-.+|LYZ[12]|SERPIN[AB]\d[A-N]|SIGLEC[EFGH]|RETNL[AG]|CHIL\d|INS[12])"
    r"|(?P<other>(RT1|SLA|BOLA|DLA|MAMU|MAFA|PATR)-(?!AS\d).+|RGD\d{6,}|AABR\d+\.\d+|C[GR]\d{4,5}|AT[1-5]G\d{5})"
)
# A species needs `_MIN_VOTES`, and more than `_MIN_VOTE_RATIO` times the votes of all others. One id is sufficient.
_MIN_VOTES, _MIN_VOTE_RATIO = 3, 3
# One conversion changes the letter case of all symbols, so its votes are capped. Mouse symbols are often upper-cased.
_MAX_TITLE_CASE_VOTES, _UPPER_CASE_VOTES = 5, 1


def infer_species(names: Sequence[str], ids: Sequence[str]) -> Species | None:
    """Return the species of the genes, or None if the evidence is weak, conflicting, or for another species.

    Each gene votes by its entry of `ids` if that contains a stable id, and otherwise by its entry of `names`.
    """
    votes: Counter[str | None] = Counter()
    symbols = []
    for name, gene_id in zip(names, ids, strict=True):
        if match := _ID_PATTERN.search(gene_id.upper()):
            votes[match.lastgroup] += _MIN_VOTES
        else:
            symbols.append(name)
    votes.update(match.lastgroup for symbol in symbols if (match := _SYMBOL_PATTERN.fullmatch(symbol.upper())))
    votes.update(_count_letter_case_votes(symbols))
    candidate: Species = "human" if votes["human"] > votes["mouse"] else "mouse"
    vote_count = votes[candidate]
    is_decisive = vote_count >= _MIN_VOTES and vote_count > _MIN_VOTE_RATIO * (votes.total() - vote_count)
    return candidate if is_decisive else None


def _count_letter_case_votes(symbols: Sequence[str]) -> dict[str | None, int]:
    """Return the votes of the prevailing convention: "Gata1" in mouse, "gata1a" in zebrafish, "GATA1" in human."""
    title_case_count = sum(symbol[:1].isupper() and symbol[1:2].islower() for symbol in symbols)
    lower_case_count = sum(symbol[:1].islower() for symbol in symbols)
    if title_case_count > len(symbols) / 2:
        return {"mouse": min(title_case_count, _MAX_TITLE_CASE_VOTES)}
    if lower_case_count > len(symbols) / 4:
        return {"other": lower_case_count}
    return {"human": _UPPER_CASE_VOTES} if sum(map(str.isupper, symbols)) > len(symbols) / 2 else {}

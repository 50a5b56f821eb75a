"""The sentences that lead an annotate layer."""

import pandas as pd

from cellplasticity.analyses._common.design_text import format_comparison_prefix
from cellplasticity.contract.guide import Finding, format_count, join_names
from cellplasticity.contract.layer import Layer
from cellplasticity.numerics.stats import SIGNIFICANCE_LEVEL
from cellplasticity.plasticity.info import AnnotateInfo
from cellplasticity.plasticity.phc import is_headline_candidate, is_mostly_unknown
from cellplasticity.plasticity.verdicts import Verdict

# From this fraction of unknown cells, the finding starts with them.
_LARGE_UNKNOWN_FRACTION = 0.1
_N_FINDING_MARKERS, _N_FINDING_NAMES, _N_FINDING_GROUPS = 3, 3, 4
# A smaller type may be absent from a condition by chance.
_MIN_ABSENT_CELLS = 20
_CHANGED = [Verdict.MORE_PLASTIC, Verdict.LESS_PLASTIC]


def describe_finding(layer: Layer[AnnotateInfo]) -> Finding:
    """Report the leading pair, absent types, a large fraction of unknown cells, and the largest novel group."""
    finding, group_sentence = _describe_leading_pair(layer), _describe_largest_novel_group(layer)
    unknown_fraction = layer.info["n_unknown"] / layer.info["n_cells"]
    sentences = [finding.sentence, group_sentence]
    if len(absent_types := _select_absent_types(layer)):
        sentences.insert(1, _describe_absent_types(absent_types))
        # A bias would leave these cells grey. A type that the control lacks has no prediction of its own.
        is_unlearned = absent_types["absent_from"].iloc[0] == layer.info["control"] and layer.info["source"] == "labels"
        finding = finding._replace(colour={"column": "in_phc" if is_unlearned else "pred"}, figure="types")
    if unknown_fraction >= _LARGE_UNKNOWN_FRACTION:
        sentences = [f"{unknown_fraction:.0%} of the cells fit no known type.", *reversed(sentences)]
    if group_sentence and unknown_fraction > 0.5:
        finding = finding._replace(colour={"column": "novel_group"}, figure="types")
    return finding._replace(sentence=" ".join(filter(None, sentences)))


def _describe_largest_novel_group(layer: Layer) -> str:
    if "novel_groups" not in layer.table_names or (groups := layer.table("novel_groups")).empty:
        return ""
    group = groups.iloc[0]
    subject = "One novel group" if len(groups) == 1 else f"The largest of {len(groups)} novel groups"
    markers = ", ".join(group["markers"].split(", ")[:_N_FINDING_MARKERS])
    marker_clause = f", marked by {markers}" if markers else ""
    return f"{subject} ({group['group']}) has {format_count(group['n_cells'], 'cell')}{marker_clause}."


def _select_absent_types(layer: Layer) -> pd.DataFrame:
    """Return a row of `absent_types` for each type that one side lacks, for the side that lacks the largest."""
    if "absent_types" not in layer.table_names:
        return pd.DataFrame()
    table = layer.table("absent_types").sort_values("n_cells", ascending=False, kind="stable")
    table = table[table["n_cells"] >= _MIN_ABSENT_CELLS]
    return table[table["absent_from"].isin(table["absent_from"][:1])].drop_duplicates("type")


def _describe_absent_types(rows: pd.DataFrame) -> str:
    side = rows["absent_from"].iloc[0]
    names, cell_count = join_names(list(rows["type"]), _N_FINDING_NAMES), format_count(rows["n_cells"].sum(), "cell")
    return f"{names} ({cell_count}) {'is' if len(rows) == 1 else 'are'} absent from {side}, and compared in no pair."


def _describe_leading_pair(layer: Layer[AnnotateInfo]) -> Finding:
    """Report the headline candidate with most hybrids and, with a comparison, the most significant change."""
    phc = layer.table("phc")
    pairs = phc[is_headline_candidate(phc)].groupby(["type_a", "type_b"], observed=True)
    totals = pairs[["n_hybrid", "n_cells"]].sum().sort_values(["n_hybrid", "n_cells"], ascending=False, kind="stable")
    omitted_totals = phc[is_mostly_unknown(phc)].groupby(["type_a", "type_b"], observed=True)["n_hybrid"].sum()
    pair = totals.index[0] if len(totals) and totals["n_hybrid"].iloc[0] else None
    if pair is None:
        exception = ", except on transitions whose cells are mostly unknown" * bool(omitted_totals.any())
        sentences = [f"No cell is a hybrid between two types that the model tells apart{exception}."]
    else:
        subject = "Among well-matched types, the" if (omitted_totals > totals["n_hybrid"].iloc[0]).any() else "The"
        figures = _describe_phc(pairs.get_group(pair), layer.info["control"])
        sentences = [f"{subject} most hybrids lie between {pair[0]} and {pair[1]}: {figures}."]
    if "comparison" in layer.table_names:
        comparison = layer.table("comparison")
        sentences.append(format_comparison_prefix(layer) + describe_tested_pairs(comparison))
        comparison = comparison[pd.MultiIndex.from_frame(comparison[["type_a", "type_b"]]).isin(totals.index)]
        sentences += [_describe_changes(comparison, len(omitted_totals) > 0), _describe_overall_test(layer)]
        if len(changed := comparison[comparison["verdict"].isin(_CHANGED)]):
            pair = tuple(changed.loc[changed["p_adjusted"].idxmin(), ["type_a", "type_b"]])
    sentence = " ".join(filter(None, sentences))
    if pair is None:
        return Finding(sentence, {"column": "pred"}, "types")
    return Finding(sentence, {"kind": "bias", "pair": list(pair)}, "phc")


def _describe_phc(rows: pd.DataFrame, control: str | None) -> str:
    """Quote one pair's `rows` of the Phc table: the control's, and the other condition's if there is only one."""
    is_control = rows["condition"] == control
    quoted = pd.concat([rows[is_control], rows[~is_control][: 1 if len(rows) <= 2 else 0]])
    return " and ".join(
        f"{row.n_hybrid:,} of {row.n_cells:,} cells"
        + (f" ({row.n_hybrid / row.n_cells:.1%})" if row.n_cells else "")
        + (f" in {row.condition}" if len(rows) > 1 else "")
        for row in quoted.itertuples()
    )


def describe_tested_pairs(comparison: pd.DataFrame) -> str:
    """Return a sentence that counts the tested rows of the table `comparison`."""
    n_tested = (comparison["verdict"] != Verdict.NOT_TESTED).sum()
    if len(comparison[["condition", "control"]].drop_duplicates()) > 1:
        return f"Over all comparisons, {n_tested:,} of {len(comparison):,} tests of a pair of types could be made."
    return f"{n_tested:,} of {format_count(len(comparison), 'pair')} of types could be tested."


def _describe_changes(comparison: pd.DataFrame, has_omitted_pairs: bool) -> str:
    """Name the changed pairs by comparison and direction, starting with the most significant."""
    changed = comparison[comparison["verdict"].isin(_CHANGED)].sort_values("p_adjusted", kind="stable")
    if changed.empty:
        rows = comparison[comparison["verdict"] == Verdict.UNLIKE]
        pairs = list(dict.fromkeys(f"{row.type_a} vs {row.type_b}" for row in rows.itertuples()))
        unlike = f" For {join_names(pairs, _N_FINDING_NAMES)}, each side is merely unlike the other." if pairs else ""
        subject = "No pair of well-matched types" if has_omitted_pairs else "No pair"
        return f"{subject} is shown to be more or less plastic.{unlike}"
    groups = list(changed.groupby(["verdict", "condition", "control"], observed=True, sort=False))
    sentences = []
    for (verdict, condition, control), rows in groups[:_N_FINDING_GROUPS]:
        pairs = [f"{row['type_a']} vs {row['type_b']} ({_describe_evidence(row)})" for _, row in rows.iterrows()]
        sentences.append(
            f"{str(verdict).capitalize()} in {condition} than in {control}: {join_names(pairs, _N_FINDING_NAMES)}."
        )
    if n_omitted := sum(len(rows) for _, rows in groups[_N_FINDING_GROUPS:]):
        sentences.append(f"Other comparisons have {format_count(n_omitted, 'more change')}.")
    return " ".join(sentences)


def _describe_overall_test(layer: Layer) -> str:
    """Report the first change in plasticity in the table `overall` or, in a ranking without any, its first row."""
    if "overall" not in layer.table_names:
        return ""
    table = layer.table("overall")
    if not (is_changed := table["verdict"].isin(_CHANGED)).any():
        first = table.iloc[0]
        if len(table) == 1 or not first["type_shift_p_adjusted"] < SIGNIFICANCE_LEVEL:
            return ""
        return f"Of {len(table)} comparisons, {first['condition']} shifts the shares of the types most."
    count = f", the clearest of {is_changed.sum()} changes in {len(table)} comparisons" * (len(table) > 1)
    row = table[is_changed].iloc[0]
    change = f"{row['verdict']} in {row['condition']} than in {row['control']} ({_describe_evidence(row)})"
    return f"Over all pairs, cells are {change}{count}."


def _describe_evidence(row: pd.Series) -> str:
    return "by the mixed share, " * (row.get("measure") == "mixed") + f"adjusted p = {row['p_adjusted']:.2g}"

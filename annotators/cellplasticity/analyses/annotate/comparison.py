"""Tests of the design's terms: the tables `comparison` and `overall`, and the p-values of `proportions`."""

from collections import defaultdict
from collections.abc import Iterator

import numpy as np
import pandas as pd

from cellplasticity.analyses._common.replicates import build_design_cautions
from cellplasticity.analyses.annotate import AnnotateParameters
from cellplasticity.analyses.annotate.depths import bin_depths, get_detected_genes
from cellplasticity.analyses.annotate.exclusions import get_counted_types
from cellplasticity.analyses.annotate.pair_tests import compare_all_pairs, compare_pairs, compare_proportions
from cellplasticity.analyses.annotate.sample_index import build_samples_table, measure_ambiguity
from cellplasticity.analyses.annotate.side_scoring import SideCalls, SideScorer
from cellplasticity.analyses.annotate.sides import TermCells, find_absent_types, select_term_cells
from cellplasticity.analyses.annotate.significance import add_verdicts, rank_overall_tests
from cellplasticity.analyses.annotate.sources import SourceOutputs
from cellplasticity.contract import Note, Notes, Progress, make_caution, make_detail
from cellplasticity.dataset.design import Design
from cellplasticity.dataset.labels import remove_non_type_labels
from cellplasticity.errors import format_names

_UNEVEN_DEPTH_RATIO = 1.2


def compare_conditions(
    source: SourceOutputs,
    design: Design,
    parameters: AnnotateParameters,
    labels: pd.Categorical | None,
    progress: Progress,
) -> tuple[dict[str, pd.DataFrame], Notes]:
    """Test each of the design's terms, and return the tables and notes.

    The tables are `comparison`, `comparison_<level>`, `overall`, `proportions`, `shared_programme`, `absent_types`
    and, with samples, `samples`.
    """
    calls, labels = source.calls, None if labels is None else remove_non_type_labels(labels)
    scorer, notes = SideScorer(source, design, parameters, labels), build_design_cautions(design, calls.fates.is_scored)
    level_calls = {level: calls.aggregate_to_level(level) for level in (None, *calls.levels)}
    tests: dict[str, list[pd.DataFrame]] = defaultdict(list)
    summaries: dict[str, list[pd.DataFrame]] = defaultdict(list)
    ambiguities: list[pd.DataFrame] = []
    is_measured = np.zeros(design.data.n_cells, bool)
    for index, term in enumerate(design.terms):
        progress(index / len(design.terms), f"Comparing {term.condition} with {term.control}")
        cells = select_term_cells(design, term, calls, has_matrix=source.scorer is not None)
        scored = scorer.score_term(cells)
        if design.sample is not None and not is_measured[cells.rows].all():
            ambiguities.append(measure_ambiguity(design, cells.rows, scored))
            is_measured[cells.rows] = True
        depth = None if scored.is_thinned else get_detected_genes(design.data, cells.rows)
        keys = {"term": term.name} if design.has_terms else {}
        keys |= {"condition": term.condition, "control": term.control}
        columns = keys | {"depth_matched": scored.is_thinned, "uneven_depth": _is_depth_uneven(depth, cells)}
        depth_bins = bin_depths(depth, len(cells.rows))
        for level, named in level_calls.items():
            table = compare_pairs(cells, scored, level, named.get_pair_names(named.pairs), depth_bins)
            tests["comparison" if level is None else f"comparison_{level}"].append(table.assign(**columns))
        tests["overall"].append(compare_all_pairs(cells, scored, depth_bins).assign(**columns))
        summaries["proportions"].append(
            compare_proportions(cells, _get_matched_types(cells, scored, labels)).assign(**keys)
        )
        programme = pd.Series(dtype=float) if scored.programme is None else scored.programme
        shifts = {"gene": programme.index.to_numpy(object), **keys, "log2_fold_change": programme.to_numpy()}
        summaries["shared_programme"].append(pd.DataFrame(shifts))
        summaries["absent_types"].append((absent_types := find_absent_types(cells, labels)).assign(**keys))
        notes += _iter_term_notes(cells, scored, list(programme.index), absent_types)
    tables = {name: add_verdicts(pd.concat(parts, ignore_index=True)) for name, parts in tests.items()}
    tables |= {name: pd.concat(parts, ignore_index=True) for name, parts in summaries.items()}
    if ambiguities:
        tables["samples"] = build_samples_table(source, design, ambiguities)
    return tables | {"overall": rank_overall_tests(tables["overall"], tables["proportions"])}, notes


def _get_matched_types(cells: TermCells, scored: SideCalls, labels: pd.Categorical | None) -> pd.Categorical:
    """Return the types that the control's model gives at matched depths, since confounders change predictions too."""
    term, names = cells.term, [side.name for side in cells.sides]
    index = names.index(term.added[-1] if term.kind == "interaction" else term.control) if scored.calls[1:] else 0
    return get_counted_types(scored.calls[index], None if labels is None else labels[cells.rows])


def _is_depth_uneven(depth: np.ndarray | None, cells: TermCells) -> bool:
    if depth is None:
        return False
    medians = [np.median(depth[cells.side_codes == index]) for index in range(len(cells.sides))]
    return bool(max(medians) > _UNEVEN_DEPTH_RATIO * min(medians))


def _iter_term_notes(
    cells: TermCells, scored: SideCalls, programme: list[str], absent_types: pd.DataFrame
) -> Iterator[Note]:
    subject = f"{cells.term.condition} against {cells.term.control}"
    if not cells.has_replicates:
        limitation = "The p-values describe these cells, and say nothing of how samples vary."
        yield make_caution(
            "no_replicates", f"there are no replicate samples, so only cells could be used. {limitation}", subject
        )
    if not scored.is_thinned:
        yield make_caution(
            "depth_unmatched", "depth could not be matched by thinning, which needs counts and a model.", subject
        )
    if scored.unmodelled_sides:
        message = f"a model needs two types with two cells each, and {format_names(scored.unmodelled_sides)} has fewer."
        yield make_caution("too_few_types", f"{message} Plasticity is not tested.", subject)
    for side, rows in absent_types.groupby("absent_from", sort=False):
        message = f"{side} lacks {format_names(rows['type'], 5)}. Cells with those labels are compared in no pair."
        yield make_caution("absent_types", message, subject)
    if programme:
        message = f"{len(programme):,} genes shift in every type ({format_names(programme, 5)}). That is no plasticity"
        yield make_detail("shared_programme", f"{message}, so the comparison leaves them out on both sides.", subject)
    if cells.is_subsampled:
        yield make_detail("sampled", f"the comparison uses a random {len(cells.rows):,} of the cells.", subject)

"""What is estimated from a query as a whole: its platform's effect, and its groups that match no known type."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.sparse.csgraph import connected_components

from cellplasticity.models.adaptation import fit_adaptation, scale_genes
from cellplasticity.models.calibration import softmax
from cellplasticity.models.cell_groups import (
    MIN_GROUP_CELLS,
    PROFILE_TOTAL,
    CellGrouping,
    compute_group_profiles,
)
from cellplasticity.models.classifier import Cells
from cellplasticity.models.expression import with_cached_log1p
from cellplasticity.models.group_matching import GroupMatches, Profiles, match_groups, select_informative_genes
from cellplasticity.models.model import Model
from cellplasticity.models.novelty import compute_distances
from cellplasticity.models.parents import build_parent_features
from cellplasticity.models.query_mixing import QueryMixing
from cellplasticity.models.scores import GroupNovelty
from cellplasticity.numerics.groups import count_combinations, encode_one_hot, rank_within_groups, split_rows_by_group

# The correction has half of its full strength at this shift. Below the minimum strength, none is made.
_HALF_STRENGTH_SHIFT, _MIN_STRENGTH = 0.4, 0.05
# In counts per `PROFILE_TOTAL`. It keeps the factor of a barely expressed gene near 1.
_FACTOR_PSEUDOCOUNT = 0.1
# At full strength, a cell's target logits weigh its group's similarities and its own logits by these.
_GROUP_WEIGHT, _CELL_WEIGHT = 28.0, 0.6
# Without a shift, a group's novelty is scaled down if its median cell is nearer to its type than this z-score.
_MIN_CELL_DISTANCE = 2.5
# Below this ratio of detected genes to the reference's, the distribution of pure cells is estimated from the query.
_MIN_RELATIVE_DEPTH = 0.85


@dataclass(frozen=True)
class GroupedSample:
    """A sample of a query, with its groups matched to the types of `model`."""

    model: Model
    cells: Cells
    grouping: CellGrouping
    groups: np.ndarray
    # On the genes that both the model and the query have, with zeros for the other genes.
    type_profiles: Profiles
    group_profiles: Profiles
    matches: GroupMatches
    # See `_estimate_shift`.
    shift: float

    @property
    def known_rows(self) -> np.ndarray:
        """The cells in groups that are large enough to judge, and are not novel."""
        is_known = (self.matches.novelty <= 1) & (self.group_profiles.sizes >= MIN_GROUP_CELLS)
        return np.flatnonzero(is_known[self.groups])

    def find_novel_groups(self) -> GroupNovelty:
        """Number the novel groups, joining those that are more similar to each other than to any type."""
        is_novel = self.matches.novelty > 1
        novel_indices = np.full(len(is_novel), -1)
        _, novel_indices[is_novel] = connected_components(self.matches.is_similar[np.ix_(is_novel, is_novel)])
        return GroupNovelty(self.grouping, self.matches.novelty, self.matches.nearest_types, novel_indices)


def group_sample(model: Model, cells: Cells, conditions: np.ndarray, is_measured: np.ndarray) -> GroupedSample | None:
    """Group `cells`, which must be sorted by content, and match the groups. Return None if all are too small.

    `conditions` has each cell's code. `is_measured` marks the model's genes that the query has.
    """
    if len(cells) < MIN_GROUP_CELLS:
        return None
    grouping, groups = CellGrouping.fit(cells)
    group_profiles = Profiles(*compute_group_profiles(cells, groups, grouping.n_groups))
    if group_profiles.sizes.max() < MIN_GROUP_CELLS:
        return None
    type_means, type_sizes = model.get_multinomial(model.default_member).compute_type_profiles()
    type_means = type_means * is_measured
    type_profiles = Profiles(
        PROFILE_TOTAL * type_means / np.maximum(type_means.sum(axis=1, keepdims=True), 1e-12), type_sizes
    )
    batches = encode_batches(conditions, cells.training_indices >= 0)
    counts = count_combinations((groups, batches), (grouping.n_groups, batches.max() + 1))
    main_batches = counts.argmax(axis=1)
    batch_masks = [main_batches == batch for batch in np.unique(main_batches)] if np.ptp(main_batches) else []
    # Values that are not counts can sum to less than the number of detected genes.
    molecules = np.bincount(groups, np.maximum(cells.totals, cells.detected), grouping.n_groups)
    matches = match_groups(type_profiles, group_profiles, molecules / np.maximum(group_profiles.sizes, 1), batch_masks)

    cells = with_cached_log1p(cells, model.depth)
    logits = model.predict(cells, model.default_member).logits
    predicted = (logits + model.equal_prior_offsets).argmax(axis=1)
    shift = _estimate_shift(type_profiles, cells, np.where(matches.novelty[groups] <= 1, predicted, -1))
    if model.novelty:
        # On the reference's own platform, its cells show how much a type varies, and so what is only a substate.
        residuals = model.compute_residuals(cells, model.default_member, logits)
        distances = compute_distances(model.novelty.standardise(residuals, logits.argmax(axis=1)))
        medians = [np.median(distances[rows]) if len(rows) else 0 for rows in split_rows_by_group(groups, len(counts))]
        min_distance = _MIN_CELL_DISTANCE * (1 - _compute_strength(shift))
        matches = replace(matches, novelty=matches.novelty * np.minimum(np.divide(medians, min_distance), 1) ** 2)
    return GroupedSample(model, cells, grouping, groups, type_profiles, group_profiles, matches, shift)


def encode_batches(conditions: np.ndarray, is_training_cell: np.ndarray) -> np.ndarray:
    """Return codes for the sets of cells that may each have their own offset: conditions, and the training cells."""
    return np.where(is_training_cell, 0, conditions.astype(np.intp) + 1)


def _estimate_blend_frequencies(sample: GroupedSample) -> Model:
    """Return the sample's model with the frequencies of blends in the sample, and with no correction."""
    model, rows = sample.model, sample.known_rows
    if not model.parent_model or not len(rows):
        return model
    parent_model, member, cells = model.parent_model, model.default_member, sample.cells.take(rows)
    prediction = model.predict(cells, member)
    features = build_parent_features(model.compute_mixing_scores(cells, member, prediction), prediction.logits)
    predicted = prediction.logits.argmax(axis=1)
    # In shallow cells the features are noisier and nearer to zero, which the reference's distribution takes for blends.
    if np.median(np.log(cells.detected) - model.mixings[member].depths[predicted]) < np.log(_MIN_RELATIVE_DEPTH):
        parent_model = parent_model.with_query_distribution(features, predicted)
    return replace(model, query_parent_model=parent_model.with_query_frequencies(features))


def adapt_model(sample: GroupedSample, prior_offsets: np.ndarray) -> Model:
    """Return the sample's model, adapted to it. `prior_offsets` are added to the logits to give probabilities."""
    model, matches, strength = sample.model, sample.matches, _compute_strength(sample.shift)
    cells, groups = sample.cells.take(sample.known_rows), sample.groups[sample.known_rows]
    matched_types = np.unique(matches.nearest_types[groups])
    if strength < _MIN_STRENGTH or len(matched_types) < 2:
        return _estimate_blend_frequencies(sample)

    query_means, _ = compute_group_profiles(cells, matches.nearest_types[groups], len(model.types))
    reference_mean, query_mean = (
        means[matched_types].mean(axis=0) + _FACTOR_PSEUDOCOUNT for means in (sample.type_profiles.means, query_means)
    )
    gene_factors = ((reference_mean / query_mean) ** strength).astype(np.float32)
    corrected, member = scale_genes(cells, gene_factors), model.default_member
    prediction = model.predict(corrected, member)
    logits = prediction.logits + prior_offsets
    # A group of several types, such as stressed cells, says little about the type of any one of its cells.
    group_strength = strength * _compute_coherence(softmax(logits), groups)[groups, None] ** 2
    cell_weight = 1 - group_strength * (1 - _CELL_WEIGHT)
    targets = softmax(group_strength * _GROUP_WEIGHT * matches.similarity[groups] + cell_weight * logits)
    adaptation = fit_adaptation(
        sample.shift, gene_factors, matched_types, sample.grouping.space, cells, logits, targets
    )
    labels, mixing_scores = targets.argmax(axis=1), model.compute_mixing_scores(corrected, member, prediction)
    is_pure = model.mixings[member].find_pure_cells(mixing_scores, labels, cells.detected)
    if parent_model := model.parent_model:
        features = build_parent_features(mixing_scores, prediction.logits)
        parent_model = parent_model.with_query_distribution(features, labels).with_query_frequencies(features)
    model = replace(model, adaptation=adaptation, query_parent_model=parent_model)
    rows = np.flatnonzero(is_pure & (np.bincount(labels, is_pure)[labels] >= MIN_GROUP_CELLS))
    if not len(rows):
        return model
    cell_hashes, multinomial = model.training_index.hash_cells(cells)[rows], model.get_multinomial(member)
    query_mixing = QueryMixing.fit(corrected.take(rows), cell_hashes, labels[rows], multinomial, model.mixings[member])
    return replace(model, query_mixing=query_mixing)


def _compute_coherence(probabilities: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Return, for each group, the chance that two of its cells draw the same type, relative to two draws from one cell.

    It is 1 if all cells have the same probabilities, however uncertain, and 1/k if they are sure of k types.
    """
    membership = encode_one_hot(groups).T
    within_cells = membership.getnnz(axis=1) * (membership @ np.square(probabilities)).sum(axis=1)
    return np.square(membership @ probabilities).sum(axis=1) / np.maximum(within_cells, 1e-12)


def _compute_strength(shift: float) -> float:
    """Return the weight of the query's own evidence, which rises steeply from 0 to 1 with `shift`."""
    return shift**4 / (shift**4 + _HALF_STRENGTH_SHIFT**4)


def _estimate_shift(types: Profiles, cells: Cells, predicted: np.ndarray) -> float:
    """Return the difference from the reference that the predicted types share, relative to the types' spread.

    It is the mean inner product between different types' differences, to which noise and substates add nothing.
    """
    query = Profiles(*compute_group_profiles(cells, predicted, len(types.sizes)))
    is_compared = np.minimum(types.sizes, query.sizes) >= MIN_GROUP_CELLS
    if is_compared.sum() < 2:
        return 0.0
    genes = select_informative_genes(types, Profiles(query.means[is_compared], query.sizes[is_compared]))
    type_logs, query_logs = np.log1p(types.means[:, genes]), np.log1p(query.means[is_compared][:, genes])
    # The log of a mean of n cells is too low by about c / n in every type. Two halves of the query give c.
    halves = np.where(predicted < 0, -1, 2 * predicted + rank_within_groups(predicted + 1) % 2)
    half_means, _ = compute_group_profiles(cells, halves, 2 * len(types.sizes))
    half_logs = np.log1p(half_means[:, genes]).reshape(len(types.sizes), 2, -1).mean(axis=1)[is_compared]
    bias = (half_logs - query_logs) * (1 - query.sizes / types.sizes)[is_compared, None].clip(-1)
    differences = query_logs - type_logs[is_compared] - bias
    shared = (differences @ differences.T)[np.triu_indices(len(differences), 1)].mean()
    return float(np.sqrt(max(shared, 0) / max(type_logs.var(axis=0).sum(), 1e-12)))

"""Per-cell calls from type probabilities, computed in the same way for a baseline and for its knockouts."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache
from itertools import combinations, compress
from typing import Any

import numpy as np
import pandas as pd

from cellplasticity.contract.names import HYBRID, NOT_HYBRID, UNKNOWN, format_pair_name, make_hdf5_names
from cellplasticity.dataset.design import Design
from cellplasticity.errors import InputError, NotFoundError, format_names
from cellplasticity.models.boundaries import Boundaries
from cellplasticity.models.levels import encode_parent_types, sum_by_parent
from cellplasticity.numerics.groups import count_combinations
from cellplasticity.plasticity.fates import (
    COUNTED,
    EXCLUSIONS,
    IS_UNKNOWN,
    FateProbabilities,
    HybridThresholds,
    encode_pair,
)
from cellplasticity.plasticity.kernels import compute_normalised_entropy

# Two indices into the types. The bias is towards the first.
Pair = tuple[int, int]
_PAIR_COLUMN_KINDS = ("bias", "hybrid", "lean")
MAX_LISTED_TYPES, MAX_LISTED_PAIRS, _MAX_SUGGESTED_PAIRS = 20, 5, 1000


@dataclass(frozen=True)
class Calls:
    """Each cell's type probabilities, with the thresholds and design from which its calls and Phc follow."""

    types: list[str]
    # Cells × types, float32, NaN for an unscored cell.
    probabilities: np.ndarray
    fit: np.ndarray
    # Each cell's index in `EXCLUSIONS`.
    excluded: np.ndarray
    thresholds: HybridThresholds
    # Has the single category "all" if there are no conditions.
    conditions: pd.Categorical
    samples: pd.Categorical | None = None
    # None means all pairs.
    requested_pairs: list[Pair] | None = None
    # The `encode_pair` code of each mixed cell, and -1 for other cells.
    mixed: np.ndarray | None = None
    drops_doublets: bool = False
    # For each coarser level, the parent of each of `types`.
    levels: Mapping[str, Sequence[str]] = field(default_factory=dict)
    # For the finest types, and then for each of `levels`.
    boundaries: Sequence[Boundaries] = ()

    @classmethod
    def from_probabilities(
        cls, types: list[str], probabilities: np.ndarray, fit: np.ndarray, excluded: np.ndarray, design: Design
    ) -> Calls:
        """Build calls. `design` must come from annotate's parameters, which also give the thresholds and pairs."""
        parameters = design.parameters
        bounds = (parameters["hybrid_low"], parameters["hybrid_high"])
        thresholds = HybridThresholds(bounds, parameters["transition"], parameters["bias_scaling"] == "authors")
        return cls(
            types,
            probabilities,
            fit,
            excluded,
            thresholds,
            conditions=design.condition,
            samples=design.sample,
            requested_pairs=find_pairs(parameters["pairs"] or (), types) or None,
            drops_doublets=parameters.get("doublets") == "drop",
        )

    def with_probabilities(self, probabilities: np.ndarray) -> Calls:
        """Return a copy with new `probabilities`. `excluded` is retained, and `mixed` is reset to None."""
        return replace(self, probabilities=probabilities, mixed=None)

    def take(self, rows: np.ndarray) -> Calls:
        """Return the calls of the cells at the integer indices `rows`."""
        names = ("probabilities", "fit", "excluded", "conditions", "samples", "mixed")
        per_cell = {name: values for name in names if (values := getattr(self, name)) is not None}
        return replace(self, **{name: values.take(rows, axis=0) for name, values in per_cell.items()})

    def aggregate_to_level(self, level: str | None) -> Calls:
        """Return the same cells' calls among the types of a coarser `level`, or `self` if it is None."""
        if level is None:
            return self
        if level not in self.levels:
            raise NotFoundError(f"There is no level {level!r}. The coarser levels are {format_names(self.levels)}.")
        types, parent_codes = encode_parent_types(self.levels[level])
        mixed, level_index = self.mixed, list(self.levels).index(level) + 1
        if mixed is not None:
            a, b = (parent_codes[side] for side in np.divmod(np.maximum(mixed, 0), len(self.types)))
            mixed = np.where((mixed >= 0) & (a != b), encode_pair(a, b, len(types)), -1)
        return replace(
            self,
            types=types,
            probabilities=sum_by_parent(self.probabilities, parent_codes),
            mixed=mixed,
            requested_pairs=None,
            levels={},
            boundaries=self.boundaries[level_index : level_index + 1],
        )

    @cached_property
    def unknown(self) -> np.ndarray:
        return self.excluded == IS_UNKNOWN

    @cached_property
    def fates(self) -> FateProbabilities:
        return FateProbabilities(self.probabilities, self.excluded, self.thresholds, self.conditions.codes, self.mixed)

    @cached_property
    def predicted_codes(self) -> np.ndarray:
        """Each cell's most probable type, or -1. With levels, the choice is made top-down through the hierarchy."""
        if not self.levels:
            return self.fates.top_two_types[0]
        probabilities = self.probabilities
        for _, parent_codes in sorted(map(encode_parent_types, self.levels.values()), key=lambda level: len(level[0])):
            top_parents = sum_by_parent(probabilities, parent_codes).argmax(axis=1)
            probabilities = probabilities * (parent_codes == top_parents[:, None])
        return np.where(self.fates.is_scored, probabilities.argmax(axis=1), -1)

    @cached_property
    def pairs(self) -> list[Pair]:
        """The pairs that tables report."""
        return self.requested_pairs or _list_all_pairs(len(self.types))

    @cached_property
    def safe_types(self) -> list[str]:
        """The type names as escaped for column names."""
        return list(make_hdf5_names(self.types).values())

    def format_pair_key(self, pair: Pair) -> str:
        return format_pair_name(self.safe_types[pair[0]], self.safe_types[pair[1]])

    def get_pair_names(self, pairs: Iterable[Pair]) -> list[tuple[str, str]]:
        return [(self.types[a], self.types[b]) for a, b in pairs]

    @cached_property
    def predicted(self) -> pd.Categorical:
        """The predicted types. The categories are all of `types` and then "unknown", including unused ones."""
        codes = np.where(self.unknown, len(self.types), self.predicted_codes)
        return pd.Categorical.from_codes(codes, [*self.types, UNKNOWN], validate=False)

    @cached_property
    def composition(self) -> np.ndarray:
        """Cell counts as categories of `predicted` × conditions."""
        shape = (len(self.types) + 1, len(self.conditions.categories))
        return count_combinations((self.predicted.codes, self.conditions.codes), shape)

    @property
    def hybrid_or_missing(self) -> np.ndarray:
        """1 for a hybrid, 0 for another counted cell, and NaN for a cell that is excluded from Phc."""
        return np.where((self.excluded == COUNTED) & self.fates.is_scored, self.fates.is_hybrid, np.nan)

    def compute_bias(self, pair: Pair) -> np.ndarray:
        """Return each cell's bias for `pair`, or NaN if it is not on the transition or is excluded from Phc."""
        rows, transition_bias, _ = self.fates.find_transition(*pair)
        bias = np.full(len(self.unknown), np.nan, np.float32)
        bias[rows] = transition_bias
        return bias

    def compute_transition_masks(self, pair: Pair) -> tuple[np.ndarray, np.ndarray]:
        """Return the masks (is_on_transition, is_hybrid) for `pair`."""
        rows, bias, _ = self.fates.find_transition(*pair)
        is_on_transition, is_hybrid = np.zeros((2, len(self.unknown)), bool)
        is_on_transition[rows], is_hybrid[rows] = True, self.thresholds.is_hybrid(bias)
        return is_on_transition, is_hybrid

    def build_hybrid_flags(self, is_hybrid: np.ndarray) -> pd.Categorical:
        codes = np.where(self.fates.is_scored, ~is_hybrid, np.int8(-1))
        return pd.Categorical.from_codes(codes, [HYBRID, NOT_HYBRID], validate=False)

    def build_columns(self, pairs: Sequence[Pair]) -> dict[str, Any]:
        """Return the layer's per-cell columns by short name, with bias and hybrid columns for `pairs`."""
        first, second = self.fates.top_two_types
        columns = {
            "pred": _build_categorical(self.predicted.codes, [*self.types, UNKNOWN]),
            "runner_up": _build_categorical(np.where(self.predicted_codes == first, second, first), self.types),
            "confidence": self.probabilities[np.arange(len(self.unknown)), self.predicted_codes],
            "entropy": compute_normalised_entropy(self.fates.probabilities),
            "fit": self.fit,
            "hybrid": self.build_hybrid_flags(self.fates.is_hybrid),
            "hybrid_pair": self._build_hybrid_pair_column(),
            "in_phc": _build_categorical(np.where(self.fates.is_scored, self.excluded, -1), EXCLUSIONS),
        }
        for level, parents in self.levels.items():
            parent_types, parent_codes = encode_parent_types(parents)
            coarse_codes = np.select(
                [self.predicted_codes < 0, self.unknown], [-1, len(parent_types)], parent_codes[self.predicted_codes]
            )
            coarse_columns = self.aggregate_to_level(level).build_columns([])
            coarse_columns["pred"] = _build_categorical(coarse_codes, [*parent_types, UNKNOWN])
            columns |= {
                f"{level}_{name}": values
                for name, values in coarse_columns.items()
                if name.startswith(("pred", "hybrid", "prob_"))
            }
        columns |= dict(zip(self.array_columns["probabilities"], self.fates.by_type, strict=True))
        for pair in pairs:
            rows, transition_bias, _ = self.fates.find_transition(*pair)
            bias, is_hybrid = np.full(len(self.unknown), np.nan, np.float32), np.zeros(len(self.unknown), bool)
            bias[rows], is_hybrid[rows] = transition_bias, self.thresholds.is_hybrid(transition_bias)
            columns |= {
                f"bias_{self.format_pair_key(pair)}": bias,
                f"hybrid_{self.format_pair_key(pair)}": self.build_hybrid_flags(is_hybrid),
            }
        return columns

    @property
    def array_columns(self) -> dict[str, list[str]]:
        """The value of `Result.array_columns`."""
        return {"probabilities": [f"prob_{name}" for name in self.safe_types]}

    def list_sidebar_columns(self, pairs: Sequence[Pair]) -> list[str]:
        """Return the columns that the viewer lists by default. `pairs` must be in descending order of importance."""
        sizes = count_combinations((self.predicted.codes,), (len(self.types) + 1,))[:-1]
        largest_types = np.sort(np.argsort(-sizes, kind="stable")[:MAX_LISTED_TYPES])
        return [
            *("pred", "hybrid", "hybrid_pair", "confidence", "fit"),
            *(f"{level}_{name}" for level in self.levels for name in ("pred", "hybrid_pair")),
            *(f"prob_{self.safe_types[position]}" for position in largest_types),
            *(f"bias_{self.format_pair_key(pair)}" for pair in pairs[:MAX_LISTED_PAIRS]),
        ]

    def list_derivable_columns(self) -> dict[str, list[str]]:
        """Return the value of `Result.on_request`: the keys that `derive_column` accepts, by kind."""
        keys = [self.format_pair_key(pair) for pair in self.pairs]
        coarse = {level: self.aggregate_to_level(level).list_derivable_columns() for level in self.levels}
        by_level = {f"{level}_{kind}": kinds[kind] for level, kinds in coarse.items() for kind in _PAIR_COLUMN_KINDS}
        return (
            dict.fromkeys(_PAIR_COLUMN_KINDS, keys)
            | {"lean": keys[:_MAX_SUGGESTED_PAIRS], "prob": self.safe_types}
            | by_level
        )

    def derive_column(self, kind: str, key: str) -> Any:
        """Compute a pair's column of `list_derivable_columns`. Probability columns are stored, so never derived."""
        if kind not in _PAIR_COLUMN_KINDS:
            level, _, kind = kind.rpartition("_")
            return self.aggregate_to_level(level).derive_column(kind, key)
        (pair,) = find_pairs([self._split_pair_key(key)], self.types)
        if kind == "lean":
            p_a, p_b = np.maximum(self.probabilities[:, pair].T, np.finfo(np.float32).tiny)
            return p_a / (p_a + p_b)
        if kind == "bias":
            return self.compute_bias(pair)
        return self.build_hybrid_flags(self.compute_transition_masks(pair)[1])

    def _split_pair_key(self, key: str) -> list[str]:
        """Split `key` into two type names. A name may contain the separator, so an exact match is preferred."""
        separator = format_pair_name("", "")
        splits = [[key[: match.start()], key[match.end() :]] for match in re.finditer(separator, key)]
        if not splits:
            raise InputError(f"{key!r:.80} does not name two types. Write them as {format_pair_name('A', 'B')}.")
        return next((sides for sides in splits if set(sides) <= set(self.safe_types)), splits[0])

    def _build_hybrid_pair_column(self) -> pd.Categorical:
        is_hybrid, n_types = self.fates.is_hybrid, len(self.types)
        pair_codes, pair_indices = np.unique(self.fates.hybrid_pair_codes, return_inverse=True)
        pairs = [divmod(int(code), n_types) for code in pair_codes]
        oriented_pairs = [pair[::-1] if pair[::-1] in (self.requested_pairs or ()) else pair for pair in pairs]
        codes = np.where(self.fates.is_scored, len(pair_codes), -1)
        codes[is_hybrid] = pair_indices
        names = [f"{a} vs {b}" for a, b in self.get_pair_names(oriented_pairs)]
        return pd.Categorical.from_codes(codes, [*names, NOT_HYBRID])


@lru_cache(8)
def _list_all_pairs(n_types: int) -> list[Pair]:
    return list(combinations(range(n_types), 2))


def _build_categorical(codes: np.ndarray, names: Sequence[str]) -> pd.Categorical:
    """Return a categorical from `codes`, with only those of `names` that occur."""
    is_used = count_combinations((codes,), (len(names),)) > 0
    return pd.Categorical.from_codes(np.append(np.cumsum(is_used) - 1, -1)[codes], list(compress(names, is_used)))


def find_pairs(name_pairs: Iterable[Sequence[str]], types: Sequence[str]) -> list[Pair]:
    """Convert `name_pairs` to indices in `types`. A repeated pair keeps the orientation of its first occurrence."""

    def find_type_index(name: str) -> int:
        if name in types:
            return types.index(name)
        spellings = zip(types, make_hdf5_names(types).values(), strict=True)
        matches = [i for i, spelling in enumerate(spellings) if name.casefold() in map(str.casefold, spelling)]
        if len(matches) != 1:
            raise InputError(f"There is no type {name!r} to make a pair of. The types are {format_names(types, 30)}.")
        return matches[0]

    pairs: dict[frozenset[int], Pair] = {}
    for a, b in name_pairs:
        pair = find_type_index(a), find_type_index(b)
        if pair[0] == pair[1]:
            raise InputError(f"A pair needs two different types, and {a!r} was given twice.")
        pairs.setdefault(frozenset(pair), pair)
    return list(pairs.values())

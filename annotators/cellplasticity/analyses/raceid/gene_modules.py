"""Find modules of genes with correlated profiles along an ordering of cells."""

import numpy as np
import pandas as pd
from scipy import special

from cellplasticity.analyses.raceid.som import fit_self_organising_map, merge_nodes
from cellplasticity.errors import InputError
from cellplasticity.numerics.groups import encode_one_hot
from cellplasticity.numerics.smoothing import fit_smoothing_splines
from cellplasticity.numerics.stats import adjust_benjamini_hochberg, divide_or_nan

_MIN_CELLS = 20
_MIN_DISTINCT_TIMES = 4
_MAX_BINS = 30
_MAX_GENES = 1000
_MAX_NODES = 100
_MIN_MODULE_GENES = 5
_MERGE_CORRELATION = 0.85
_FDR = 0.05


def can_bin_by_time(time: np.ndarray) -> bool:
    finite_times = time[np.isfinite(time)]
    return len(finite_times) >= _MIN_CELLS and len(np.unique(finite_times)) >= _MIN_DISTINCT_TIMES


class TimeBins:
    """Bins of approximately equal cell count along `time`. Cells whose time is not finite belong to no bin."""

    def __init__(self, time: np.ndarray) -> None:
        has_time = np.isfinite(time)
        self.n_cells = int(has_time.sum())
        if not can_bin_by_time(time):
            raise InputError(
                f"The trajectory has {self.n_cells} cells at {len(np.unique(time[has_time]))} distinct times, and "
                f"modules need {_MIN_CELLS} cells at {_MIN_DISTINCT_TIMES} times. Follow more groups, or give a finer "
                "pseudotime."
            )
        # Tied times share a bin. Otherwise row order could appear as a trend.
        ranks = pd.Series(time[has_time]).rank().to_numpy()
        n_bins = np.clip(self.n_cells // 10, 5, _MAX_BINS)
        bins = np.full(len(time), -1)
        bins[has_time] = np.unique((ranks - 0.5) * n_bins // self.n_cells, return_inverse=True)[1]
        self.membership = encode_one_hot(bins)
        self.sizes = self.membership.getnnz(axis=0)
        self.times = self.membership.T @ np.nan_to_num(time) / self.sizes

    def summarise_bins(self, sums: np.ndarray, squared_sums: np.ndarray) -> np.ndarray:
        """Return (bins + 1) × genes: the bin means, then the fraction of variance that lies between bins.

        `sums` and `squared_sums` are bins × genes.
        """
        means = sums / self.sizes[:, None]
        mean_correction = sums.sum(axis=0) ** 2 / self.n_cells
        between_bins_ss = self.sizes @ means**2 - mean_correction
        total_ss = squared_sums.sum(axis=0) - mean_correction
        variance_explained = np.where(total_ss > 1e-6 * mean_correction, divide_or_nan(between_bins_ss, total_ss), 0)
        return np.vstack([means, variance_explained.clip(0, 1)])

    def build_module_tables(self, summary: np.ndarray, genes: list[str]) -> dict[str, pd.DataFrame]:
        """Build the tables `modules` and `module_profiles` from the output of `summarise_bins`.

        Only genes that differ between bins by an F test are used, up to `_MAX_GENES` by variance explained.
        """
        means, variance_explained, n_bins = summary[:-1], summary[-1], len(self.sizes)
        p_values = special.betainc((self.n_cells - n_bins) / 2, (n_bins - 1) / 2, 1 - variance_explained)
        significant_genes = np.flatnonzero(adjust_benjamini_hochberg(p_values) < _FDR)
        order = np.argsort(-variance_explained[significant_genes], kind="stable")
        significant_genes = significant_genes[order[:_MAX_GENES]]
        grid = np.arange(n_bins, dtype=float)
        profiles = fit_smoothing_splines(grid, means[:, significant_genes], grid)[0].T
        profiles = (profiles - profiles.mean(axis=1, keepdims=True)) / (profiles.std(axis=1, keepdims=True) + 1e-12)
        modules = np.zeros(len(significant_genes), dtype=np.int64)
        if len(significant_genes) >= _MIN_MODULE_GENES:
            n_nodes = int(np.clip(len(significant_genes) // _MIN_MODULE_GENES, 2, _MAX_NODES))
            nodes = fit_self_organising_map(profiles, n_nodes)
            modules = merge_nodes(profiles, nodes, _MERGE_CORRELATION, _MIN_MODULE_GENES)
        module_genes = pd.DataFrame(
            {
                "module": modules,
                "gene": np.array(genes, dtype=object)[significant_genes],
                "peak_time": self.times[profiles.argmax(axis=1)],
                "variance_explained": variance_explained[significant_genes],
            }
        )
        module_ids = np.arange(1, modules.max(initial=0) + 1)
        profile_columns = {
            "module": np.repeat(module_ids, n_bins),
            "time": np.tile(self.times, len(module_ids)),
            "z_score": np.ravel([profiles[modules == module_id].mean(axis=0) for module_id in module_ids]),
        }
        return {
            "modules": module_genes[modules > 0].sort_values("module", kind="stable"),
            "module_profiles": pd.DataFrame(profile_columns),
        }

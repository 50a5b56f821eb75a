"""Estimation of how far a knockout moves a condition's Phc towards that of its control."""

from typing import NamedTuple

import numpy as np
from scipy import special

from cellplasticity.plasticity.verdicts import Verdict


class TransitionMasks(NamedTuple):
    """Masks of the cells on one transition, and of the hybrids among them."""

    is_on_transition: np.ndarray
    is_hybrid: np.ndarray


class Reversal(NamedTuple):
    """One estimate. The field names are columns of the `reversal` table."""

    phc_control: float
    phc_before: float
    phc_after: float
    # The fraction of the difference from the control that the knockout removes, and its 95% confidence interval.
    reversed: float
    ci_low: float
    ci_high: float
    # The two-sided p-value of the change in Phc, and its unit of replication: "cell" or "sample".
    p_value: float
    unit: str


def classify_by_paper_rule(control: float, before: float, after: float) -> Verdict:
    """Apply Wen et al.'s rule, which ignores uncertainty: a reversal if `after` lies between `control` and `before`."""
    return Verdict.PARTIALLY_REVERSED if min(control, before) < after < max(control, before) else Verdict.NOT_REVERSED


def estimate_reversal(
    control: TransitionMasks,
    before: TransitionMasks,
    after: TransitionMasks,
    control_samples: np.ndarray | None = None,
    samples: np.ndarray | None = None,
) -> Reversal:
    """Estimate the reversed fraction, with Fieller's interval. The interval is NaN if the gap to the control may be
    zero.

    `before` and `after` cover the same cells, and each of the three masks needs a cell on the transition.
    `control_samples` and `samples` are integer codes; they are the units of replication if each side has at least two.
    """
    phc = np.array([masks.is_hybrid.sum() / masks.is_on_transition.sum() for masks in (control, before, after)])
    n_replicates = 0
    if control_samples is not None and samples is not None:
        n_replicates = min(
            len(np.unique(control_samples[control.is_on_transition])), len(np.unique(samples[before.is_on_transition]))
        )
    if n_replicates < 2:
        control_samples = samples = None
    covariance = np.zeros((3, 3))
    covariance[:1, :1] = _compute_phc_covariance([control], control_samples)
    covariance[1:, 1:] = _compute_phc_covariance([before, after], samples)
    if n_replicates >= 2:
        degrees_of_freedom = n_replicates - 1
    else:
        degrees_of_freedom = max(min(control.is_on_transition.sum(), before.is_on_transition.sum()) - 1, 1)

    contrast_matrix = np.array([[0, 1, -1], [-1, 1, 0]])
    removed, gap = contrast_matrix @ phc
    (removed_variance, cross_covariance), (_, gap_variance) = contrast_matrix @ covariance @ contrast_matrix.T
    t_squared = special.stdtrit(degrees_of_freedom, 0.975) ** 2
    quadratic, linear = gap**2 - t_squared * gap_variance, removed * gap - t_squared * cross_covariance
    low = high = np.nan
    if quadratic > 0:
        discriminant_root = np.sqrt(max(linear**2 - quadratic * (removed**2 - t_squared * removed_variance), 0))
        low, high = (linear - discriminant_root) / quadratic, (linear + discriminant_root) / quadratic
    p_value = 2 * special.stdtr(degrees_of_freedom, -abs(removed) / np.sqrt(removed_variance))
    unit = "cell" if samples is None else "sample"
    return Reversal(phc[0], phc[1], phc[2], removed / gap if gap else np.nan, low, high, p_value, unit)


def classify_reversal(reversal: Reversal, is_gap_significant: bool, exceeds_random: bool | None) -> Verdict:
    """Return the verdict on `reversal`.

    `exceeds_random` is whether the knockout moves Phc further in its direction than random gene sets, or None if
    untested.
    """
    if not is_gap_significant:
        return Verdict.NOTHING_TO_REVERSE
    if not reversal.p_value < 0.05:
        return Verdict.NO_CLEAR_CHANGE
    if exceeds_random is False:
        return Verdict.NO_MORE_THAN_RANDOM
    if reversal.reversed < 1:
        return Verdict.INCREASED if reversal.reversed < 0 else Verdict.PARTIALLY_REVERSED
    return Verdict.OVERSHOT if reversal.ci_low > 1 else Verdict.REVERSED


def _compute_phc_covariance(transitions: list[TransitionMasks], samples: np.ndarray | None) -> np.ndarray:
    """Return the covariance of Phc values computed on the same cells, from each cell's influence on each ratio."""
    sizes = np.array([masks.is_on_transition.sum() for masks in transitions], dtype=float)
    influence = np.array(
        [
            masks.is_hybrid - masks.is_on_transition * masks.is_hybrid.sum() / masks.is_on_transition.sum()
            for masks in transitions
        ]
    )
    influence /= sizes[:, None]
    # The variance of half a cell prevents a change in two or three cells from appearing certain.
    cell_covariance = influence @ influence.T + np.diag(0.5 / sizes**2)
    if samples is None:
        return cell_covariance
    n_samples = len(np.unique(samples[transitions[0].is_on_transition]))
    sums = np.array([np.bincount(samples, cell_influence) for cell_influence in influence])
    sample_covariance = sums @ sums.T * n_samples / (n_samples - 1)
    # A few samples can agree by chance, so the covariance is bounded below by that of cell sampling.
    eigenvalues, eigenvectors = np.linalg.eigh(cell_covariance - sample_covariance)
    return sample_covariance + eigenvectors * np.maximum(eigenvalues, 0) @ eigenvectors.T

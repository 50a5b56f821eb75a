"""Resolution of the `tfs` and `prior` parameters to gene indices of a dataset."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from cellplasticity.analyses.regulators import RegulatorParameters
from cellplasticity.analyses.regulators.excluded_families import EXCLUDED_PROTEIN_PATTERN
from cellplasticity.contract import Note, Notes, make_detail
from cellplasticity.dataset.dataset import Dataset
from cellplasticity.errors import InputError, format_names
from cellplasticity.io.readers.priors import load_prior, load_tfs
from cellplasticity.messages import ParameterRef

MAX_FACTORS, _MAX_UNFILTERED_FACTORS = 4000, 200
# Renamed factors, which would be lost silently if the list and the dataset used different symbols.
_FORMER_SYMBOLS = {
    "spi1": "sfpi1",
    "tcf3": "tcfe2a",
    "mecom": "evi1",
    "kmt2a": "mll1",
    "ikzf1": "zfpn1a1",
    "irf8": "icsbp1",
    "bmal1": "arntl",
    "bmal2": "arntl2",
    "tbxt": "t",
    "jdp2": "jundm2",
    "bhlhe40": "bhlhb2",
    "mycl": "mycl1",
    **{f"tf{suffix}": f"tcf{suffix}" for suffix in ("ap2a", "ap2b", "ap2c", "ap4", "cp2", "cp2l1", "e3", "eb", "ec")},
}
_ALTERNATIVE_SYMBOLS = _FORMER_SYMBOLS | {former: current for current, former in _FORMER_SYMBOLS.items()}


class Regulators(NamedTuple):
    """The factors' gene indices, and the genes × genes mask of the prior's factor-to-target edges (None without a
    prior).
    """

    factors: np.ndarray
    prior_edges: sparse.csr_matrix | None
    notes: list[Note]


def read_regulators(data: Dataset, parameters: RegulatorParameters, purpose: str) -> Regulators:
    """Load `tfs` and `prior`, and match them to the genes of `data`. `purpose` names the analysis in error messages."""
    data.require_linear(purpose)
    if parameters.tfs is None and parameters.prior is None:
        raise InputError(
            t"{purpose} needs {ParameterRef('tfs')}, a list of transcription factors, or {ParameterRef('prior')}, a "
            t"table of their targets. Give a file, or a name to download: scenic for {ParameterRef('tfs')}; "
            t"collectri, dorothea or trrust for {ParameterRef('prior')}."
        )
    prior = None if parameters.prior is None else load_prior(parameters.prior, data.species)
    if prior is not None and parameters.tfs is None:
        names = prior["tf"].drop_duplicates()
    else:
        names = pd.Series(load_tfs(parameters.tfs, data.species), dtype=object)
    positions, notes = locate_genes(data, names), Notes()
    # Only a long list is filtered: a short one was chosen deliberately, and a prior has evidence for its factors.
    is_excluded = (positions >= 0) & names.str.fullmatch(EXCLUDED_PROTEIN_PATTERN).to_numpy(bool)
    if prior is None and len(names) > _MAX_UNFILTERED_FACTORS and is_excluded.any():
        positions = np.where(is_excluded, -1, positions)
        notes.add_detail(
            "not_factors",
            f"{is_excluded.sum():,} enzymes, chaperones, RNA-binding and structural proteins in the list were left "
            f"out: {format_names(names[is_excluded], 6)}.",
        )
    if not len(factors := np.unique(positions[positions >= 0])):
        raise _build_no_match_error(data, "None of the transcription factors", names)
    if len(factors) > MAX_FACTORS:
        raise InputError(
            f"{len(factors):,} transcription factors are over the limit of {MAX_FACTORS:,}. Give only factors, and "
            "check that a prior's first column holds them."
        )

    input_names, dataset_names = names[positions >= 0], pd.Series(data.genes)[positions[positions >= 0]].to_numpy()
    notes.insert(
        0, make_detail("factors_found", f"{len(factors):,} of {len(names):,} transcription factors are in the data.")
    )
    if renamed := [
        f"{input_name} as {dataset_name}"
        for input_name, dataset_name in zip(input_names, dataset_names, strict=True)
        if _ALTERNATIVE_SYMBOLS.get(input_name.lower()) == dataset_name.lower()
    ]:
        notes.add_detail("renamed", f"Found under another symbol: {', '.join(renamed)}.")
    if ((input_names != dataset_names) & (input_names.str.lower() == pd.Index(dataset_names).str.lower())).mean() > 0.5:
        notes.add_caution(
            "case_ignored",
            "Most factors matched only when letter case was ignored. Check that they are of this species.",
        )
    if prior is None:
        return Regulators(factors, None, notes)

    sources, targets = locate_genes(data, prior["tf"]), locate_genes(data, prior["target"])
    is_usable = np.isin(sources, factors) & (targets >= 0) & (sources != targets)
    if not is_usable.any():
        raise _build_no_match_error(data, "No edge of the prior", prior["tf"] + " → " + prior["target"])
    prior_edges = sparse.csr_matrix(
        (is_usable[is_usable], (sources[is_usable], targets[is_usable])), (data.n_genes,) * 2
    )
    notes.add_detail("edges_found", f"{prior_edges.nnz:,} of the prior's {len(prior):,} edges are in the data.")
    return Regulators(factors, prior_edges, notes)


def locate_genes(data: Dataset, names: pd.Series) -> np.ndarray:
    """Return each name's gene index, or −1. A renamed factor matches under its current or former symbol."""
    codes, unique_names = pd.factorize(names)
    positions = data.get_gene_indices(unique_names)
    for index, name in enumerate(unique_names):
        if positions[index] < 0 and name.lower() in _ALTERNATIVE_SYMBOLS:
            positions[index] = data.get_gene_indices([_ALTERNATIVE_SYMBOLS[name.lower()]])[0]
    return positions[codes]


def find_detected_genes(values: sparse.csr_matrix) -> np.ndarray:
    """Return the mask of genes detected in at least 1% of the cells, and in at least three."""
    return values.getnnz(axis=0) >= max(0.01 * values.shape[0], 3)


def sort_by_name(data: Dataset, genes: np.ndarray) -> np.ndarray:
    """Sort gene indices by gene name, so that random sampling does not depend on the dataset's gene order."""
    return genes[np.argsort(np.array(data.genes)[genes], kind="stable")]


def _build_no_match_error(data: Dataset, subject: str, names: pd.Series) -> InputError:
    return InputError(
        t"{subject} is in the dataset. They are named like {format_names(names[:3])}, and its genes like "
        t"{format_names(data.genes[:3])}. Check the species, and give {ParameterRef('gene_key')} if symbols are in "
        t"a column."
    )

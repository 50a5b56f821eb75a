"""Helpers that fit and apply models in tests."""

from functools import cache

import numpy as np
from helpers import simulate_dataset

from cellplasticity.dataset.dataset import Dataset
from cellplasticity.models.fitting import fit_model
from cellplasticity.models.scoring import Scorer


def fit_adata(adata, **options):
    data = Dataset.from_anndata(adata)
    return fit_model(data, data.get_labels("cell_type"), **options)


def score_adata(model, adata, adapt=False, **options):
    scorer = Scorer(model, Dataset.from_anndata(adata), **options)
    if adapt:
        scorer.fit_query(np.ones(adata.n_obs, bool), None, corrects_platform=True)
    return scorer.score_all()


@cache
def get_simulated_model():
    """Return a cached model trained on `simulate_dataset()`."""
    return fit_adata(simulate_dataset())

import numpy as np
import pandas as pd
import pytest
from milode.simulation import DESIGN, simulate_continuum

import cellplasticity as cp
from cellplasticity.analyses.milode import expression
from cellplasticity.errors import InputError
from cellplasticity.numerics.count_model import quasi_likelihood

CONDITIONS = ["ctrl", "a", "b", "c"]


@pytest.fixture
def adata():
    """Return three donors with a sample of each of four conditions, in two neighbourhoods of their own."""
    adata = simulate_continuum(600, 40, n_samples=12, fold=3)
    samples = adata.obs["sample"].cat.codes
    adata.obs["condition"] = pd.Categorical.from_codes(samples % 4, CONDITIONS)
    adata.obs["donor"] = (samples // 4).astype(str)
    adata.obsm["nhoods"] = np.eye(2)[adata.obs["cell_type"].cat.codes]
    return adata


@pytest.mark.parametrize("donor_key", ["none", "donor"])
def test_contrast_of_shared_fit_equals_contrast_run_alone(adata, donor_key):
    options = DESIGN | {"nhoods_key": "nhoods", "donor_key": donor_key}
    joint = cp.milode(adata.copy(), **options).tables
    alone = cp.milode(adata, **options | {"control": None, "contrasts": [("c", "ctrl")]}).tables
    for name in ("de", "abundance"):
        columns = ["log_fc", "p_value", "fdr_nhoods"]
        np.testing.assert_allclose(joint[name].query("condition == 'c'")[columns], alone[name][columns], atol=1e-5)


def test_contrasts_share_dispersion_estimates(adata, monkeypatch):
    calls, estimate = [], quasi_likelihood.estimate_dispersion
    monkeypatch.setattr(quasi_likelihood, "estimate_dispersion", lambda *args: calls.append(args) or estimate(*args))
    layer = cp.milode(adata, **DESIGN, nhoods_key="nhoods")
    assert layer.tables["expression"]["tested"].sum() == 6
    assert len(calls) == 3  # One for abundance, and one for each neighbourhood.


def test_test_limit_counts_only_expressed_genes(adata, monkeypatch):
    adata.X.data[adata.X.indices >= 20] = 0
    monkeypatch.setattr(expression, "MAX_TESTS", 120)
    assert len(cp.milode(adata.copy(), **DESIGN, nhoods_key="nhoods").tables["de"]) == 120
    monkeypatch.setattr(expression, "MAX_TESTS", 119)
    with pytest.raises(InputError, match=r"20 expressed genes × 6 pairs .* limit of 119 tests"):
        cp.milode(adata, **DESIGN, nhoods_key="nhoods")

import anndata as ad
import numpy as np
import pandas as pd
import pytest
from helpers import simulate_dataset

import cellplasticity as cp
from cellplasticity.dataset.dataset import Dataset
from cellplasticity.dataset.design import Design, find_replicate_columns, suggest_comparison

DESIGN_PARAMETERS = {"condition_key": "condition", "control": "ctrl", "sample_key": "sample", "donor_key": "donor"}


def build_design(control_donors, treated_donors):
    """Build a design with one sample of five cells for each donor letter."""
    rows = [("ctrl", donor) for donor in control_donors] + [("stim", donor) for donor in treated_donors]
    obs = pd.DataFrame(rows, columns=["condition", "donor"]).rename_axis("sample").reset_index()
    obs = obs.loc[obs.index.repeat(5)].set_axis(np.arange(5 * len(rows)).astype(str))
    return Design.from_parameters(Dataset.from_anndata(ad.AnnData(np.ones((len(obs), 2)), obs)), DESIGN_PARAMETERS)


@pytest.mark.parametrize(
    ("control", "treated", "unit", "paired"),
    [
        ("AB", "AB", "donor", True),
        ("AABB", "CCDD", "donor", False),
        ("ABC", "ABD", "donor", True),
        ("ABCDE", "ABFGH", "donor", False),
        ("AB", "AC", "donor", False),
        ("AAA", "BBB", "sample", False),
        ("AAA", "AAA", "sample", False),
        ("A", "B", None, False),
    ],
)
def test_replicate_unit_is_inferred_from_donors(control, treated, unit, paired):
    design = build_design(control, treated)
    replicates = design.find_replicates(("stim", "ctrl"))
    if unit is None:
        assert replicates is None
    else:
        assert replicates.units is getattr(design, unit)
        assert replicates.paired is paired


@pytest.mark.parametrize(("annotator", "table"), [("annotate", "comparison"), ("de", "de"), ("milode", None)])
def test_single_donor_per_condition_falls_back_to_samples(annotator, table):
    adata = simulate_dataset(900, intermediate_fraction=0.4)
    adata.obs["donor"] = adata.obs["condition"]
    adata.obs["sample"] = adata.obs["condition"].astype(str) + (np.arange(adata.n_obs) % 3).astype(str)
    with pytest.warns(cp.PlasticityWarning) as caught:
        layer = getattr(cp, annotator)(adata, **DESIGN_PARAMETERS)
    assert "one_replicate" in [getattr(warning.message.args[0], "code", None) for warning in caught]
    if table:
        assert set(layer.table(table)["unit"]) == {"sample"}
    else:
        assert layer.info["n_samples"] == 6


def test_sample_column_is_suggested_as_condition():
    adata = simulate_dataset()
    adata.obs = adata.obs[["cell_type", "sample"]]
    assert suggest_comparison(Dataset.from_anndata(adata))["condition_key"] == "sample"


def test_replicate_column_is_not_suggested_as_condition():
    adata = simulate_dataset()
    adata.obs = adata.obs[["cell_type", "sample"]].rename(columns={"sample": "Replicate"})
    assert suggest_comparison(Dataset.from_anndata(adata)) == {}


def test_replicate_columns_are_recognised_by_name():
    expected = ["orig.ident", "Library ID", "bio_replicate", "Mouse", "donor_age", "seq_batch"]
    assert find_replicate_columns(["cell_type", *expected, "mouse_cell_type", "leiden"]) == expected

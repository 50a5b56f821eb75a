import anndata as ad
import h5py
import pandas as pd
import pytest
from helpers import require_shared_file, simulate_dataset

import cellplasticity as cp
from cellplasticity.dataset.species import infer_species

SHARED_SYMBOLS = ["ACTB", "GAPDH", "CD3E", "CD19", "GATA1", "SPI1", "MPO", "KIT"]
HUMAN_SYMBOLS = ["HLA-A", "HLA-DRA", "C1orf43", "ZNF593", "GNLY", "LINC00152"]
MOUSE_SYMBOLS = ["H2-K1", "Gm1673", "0610007L01Rik", "Lyz2", "Hbb-bs"]
TITLE_CASE_SYMBOLS = [symbol.title() for symbol in SHARED_SYMBOLS]
CASES = {
    "human_panel": (SHARED_SYMBOLS + HUMAN_SYMBOLS, "human"),
    "human_panel_with_former_symbol": ([*SHARED_SYMBOLS, "HLA-A", "GNLY", "ZFP106"], "human"),
    "only_former_human_symbols": ([*SHARED_SYMBOLS, "ZFP106", "ZFP161"], None),
    "one_human_symbol": ([*SHARED_SYMBOLS, "TP53"], None),
    "two_mouse_symbols": ([*SHARED_SYMBOLS, "ZFP706", "CAR2"], None),
    "upper_case_panel": (SHARED_SYMBOLS, None),
    "title_case_panel": (TITLE_CASE_SYMBOLS, "mouse"),
    "title_case_panel_with_transgenes": ([*TITLE_CASE_SYMBOLS, "tdTomato", "EGFP", "mt-Co1"], "mouse"),
    "upper_case_mouse": ([symbol.upper() for symbol in SHARED_SYMBOLS + MOUSE_SYMBOLS], "mouse"),
    "title_case_human": ([*TITLE_CASE_SYMBOLS, *(f"Znf{number}" for number in range(100, 130))], "human"),
    "human_and_mouse": (SHARED_SYMBOLS + HUMAN_SYMBOLS + MOUSE_SYMBOLS, None),
    "rat": ([*TITLE_CASE_SYMBOLS, "RT1-A1", "RT1-Da", "RGD1309362"], None),
    "zebrafish": (["gata1a", "actb1", "znf703", "znf503", "znf395", "mpx"], None),
    "human_ids": (["ENSG00000188290", "ENSG00000139618"], "human"),
    "mouse_ids": (["ENSMUSG00000031162", "ENSMUSG00000054191"], "mouse"),
    "chicken_ids": (["ENSGALG00000009621", "ENSGALG00000014442"], None),
    "human_and_mouse_ids": (["ENSG00000188290", "ENSMUSG00000031162"], None),
    "compound_names": (["GATA1_ENSMUSG00000031162", "KLF1_ENSMUSG00000054191"], "mouse"),
    "no_genes": ([], None),
}


@pytest.mark.parametrize(("names", "expected"), CASES.values(), ids=CASES)
def test_species_is_inferred_from_names(names, expected):
    assert infer_species(names, names) == expected


def test_ids_take_precedence_over_symbols():
    macaque_ids = [f"ENSMMUG{number:011}" for number in range(len(HUMAN_SYMBOLS))]
    assert infer_species(HUMAN_SYMBOLS, macaque_ids) is None


@pytest.mark.parametrize(("name", "species"), [("pancreas_baron16", "human"), ("brain_zeisel15", "mouse")])
def test_random_upper_case_panels_never_get_wrong_species(name, species):
    with h5py.File(require_shared_file(f"data/{name}.h5ad")) as file:
        symbols = pd.Series(ad.io.read_elem(file["var"]).index.str.upper())
    panels = [list(symbols.sample(size, random_state=seed)) for size in (10, 50, 300) for seed in range(30)]
    assert {infer_species(panel, panel) for panel in panels} == {species, None}


def test_human_query_with_zfp106_is_accepted_by_human_reference():
    reference = simulate_dataset()
    reference.var_names = [*HUMAN_SYMBOLS, "ZFP106", *reference.var_names[7:].str.upper()]
    query = reference[:, len(HUMAN_SYMBOLS) :].copy()
    assert cp.annotate(query, reference=reference).info["species"] is None

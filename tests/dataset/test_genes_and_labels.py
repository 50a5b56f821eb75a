import anndata as ad
import numpy as np
import pandas as pd
import pytest
from helpers import require_shared_file, simulate_dataset

from cellplasticity import InputError
from cellplasticity.dataset.dataset import Dataset
from cellplasticity.dataset.design import Design
from cellplasticity.dataset.genes import GeneIndex
from cellplasticity.dataset.labels import find_label_key, to_labels
from cellplasticity.io.readers.aliases import get_aliases
from cellplasticity.parameters import DesignParameters

IDS = ["ENSMUSG00000031162.4", "ENSMUSG00000054191.9"]


@pytest.fixture(
    params=[pd.DataFrame({"feature_name": ["Gata1", "Klf1"]}, IDS), pd.DataFrame({"gene_ids": IDS}, ["Gata1", "Klf1"])],
    ids=["indexed_by_id", "indexed_by_symbol"],
)
def genes(request):
    return GeneIndex.from_var(request.param)


def test_genes_match_by_symbol_or_id_in_any_case(genes):
    names = ["Klf1", "GATA1", "ENSMUSG00000054191", "ENSMUSG00000031162.11", "Gata2"]
    assert list(genes.get_indices(names)) == [1, 0, 1, 0, -1]


def test_gene_names_are_symbols(genes):
    assert genes.names == ["Gata1", "Klf1"]


def test_species_is_inferred_from_ids(genes):
    assert genes.species == "mouse"


def test_missing_gene_error_suggests_a_name(genes):
    with pytest.raises(InputError, match="no gene 'Gata11'. Did you mean 'Gata1'"):
        genes.require_names(["Gata11"])


def test_genes_differing_only_in_case_need_exact_match():
    assert list(GeneIndex.from_var(pd.DataFrame(index=["dl", "Dl"])).get_indices(["Dl", "dl", "DL"])) == [1, 0, -1]


@pytest.mark.parametrize(
    ("name", "species"), [("paul15", "mouse"), ("tal1_chimera", "mouse"), ("kang18_ifnb", "human")]
)
def test_species_is_inferred_from_upper_case_symbols(name, species):
    symbols = ad.read_h5ad(require_shared_file(f"data/{name}.h5ad"), backed="r").var_names
    assert GeneIndex.from_var(pd.DataFrame(index=symbols.str.upper())).species == species


@pytest.mark.parametrize(
    "values", [[10, 2, -1, 2], [10.0, 2.0, np.nan, 2.0], ["10", "2 ", "Unknown", "2"], pd.Categorical([10, 2, None, 2])]
)
def test_labels_are_independent_of_dtype(values):
    labels = to_labels(pd.Series(values))
    assert (list(labels.categories), list(labels.codes)) == (["2", "10"], [1, 0, -1, 0])


@pytest.fixture
def obs():
    return pd.DataFrame(dict.fromkeys(("batch", "leiden", "cp_pred", "sample_label", "Cell Type"), ["a", "b"] * 5))


def test_cell_type_column_has_priority(obs):
    assert find_label_key(obs) == "Cell Type"


def test_cluster_column_is_the_fallback_label_column(obs):
    assert find_label_key(obs.drop(columns="Cell Type")) == "leiden"


def test_missing_label_column_error_lists_candidates(obs):
    with pytest.raises(InputError, match="No column of cell type labels.* one of 'sorted_as', or"):
        find_label_key(obs.drop(columns="leiden").rename(columns={"Cell Type": "sorted_as"}))


def test_cell_type_column_with_one_level_is_rejected(obs):
    with pytest.raises(InputError, match="only one cell type"):
        find_label_key(obs.assign(**{"Cell Type": "a"}))


def test_every_selection_form_gives_the_same_mask():
    data = Dataset.from_anndata(adata := simulate_dataset(10))
    stimulated = (adata.obs["condition"] == "stim").to_numpy()
    rows = np.flatnonzero(stimulated)
    for cells in (rows.tolist(), stimulated.tolist(), list(adata.obs_names[rows]), {"condition": ["STIM"]}):
        assert np.array_equal(data.select_cells(cells), stimulated)


@pytest.mark.parametrize(
    ("cells", "message"), [([], "empty"), ([10], "no row"), ([-1], "no row"), (["x"], "no cell"), ([True], "mask")]
)
def test_invalid_selection_is_rejected(cells, message):
    with pytest.raises(InputError, match=message):
        Dataset.from_anndata(simulate_dataset(10)).select_cells(cells)


@pytest.fixture
def design():
    parameters = DesignParameters(condition_key="condition", sample_key="donor")
    return Design.from_parameters(Dataset.from_anndata(simulate_dataset()), parameters)


def test_control_is_inferred_from_its_name(design):
    assert (design.control, design.contrasts) == ("ctrl", [("stim", "ctrl")])


def test_samples_spanning_conditions_are_split(design):
    assert list(design.sample.categories) == ["d1 (ctrl)", "d1 (stim)", "d2 (ctrl)", "d2 (stim)"]


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"control": "WT"}, "'WT' is not in 'condition', which holds 'ctrl', 'stim'"),
        ({"contrasts": "stim:stim"}, "with itself"),
        ({"sample_key": "smaple"}, "Did you mean 'sample'"),
        ({"condition_key": "one"}, "one condition"),
        ({"condition_key": "donor"}, "Say which condition is the control.*'d1', 'd2'"),
        ({"sample_key": "condition", "donor_key": "donor"}, "exactly one donor"),
    ],
)
def test_invalid_design_is_rejected(parameters, message):
    adata = simulate_dataset()
    adata.obs["one"] = "only"
    with pytest.raises(InputError, match=message):
        Design.from_parameters(
            Dataset.from_anndata(adata), DesignParameters(**{"condition_key": "condition"} | parameters)
        ).validate_for_comparison()


@pytest.mark.parametrize(
    ("stored_name", "queried_name"),
    [("H1f2", "Hist1h1c"), ("Atp5k", "Atp5me"), ("Pkm2", "Pkm"), ("T", "TBXT"), ("SARAF", "TMEM66")],
)
def test_renamed_gene_matches_either_symbol(stored_name, queried_name):
    for stored, queried in ((stored_name, queried_name), (queried_name, stored_name)):
        assert list(GeneIndex.from_var(pd.DataFrame(index=["Actb", stored])).get_indices([queried])) == [1]


@pytest.mark.parametrize("species", ["human", "mouse"])
def test_aliases_never_link_two_current_symbols(species):
    symbols = pd.read_csv(require_shared_file(f"data/genesets/ensembl_to_symbol_{species}.tsv.gz"), sep="\t")["symbol"]
    current_symbols = set(symbols.dropna().str.casefold())
    assert {symbol for symbol in current_symbols if get_aliases(symbol) & current_symbols} == set()

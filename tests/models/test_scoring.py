import pickle
import subprocess
import sys
from dataclasses import fields, replace
from pathlib import Path

import anndata as ad
import numpy as np
import pandas as pd
import pytest
from helpers import require_shared_file, simulate_dataset
from model_helpers import fit_adata, get_simulated_model, score_adata
from scipy import sparse

from cellplasticity.dataset import matrices
from cellplasticity.dataset.dataset import Dataset
from cellplasticity.errors import InputError
from cellplasticity.models import scoring, serialization, stored_keys
from cellplasticity.models.adaptation import Adaptation
from cellplasticity.models.boundaries import Boundaries
from cellplasticity.models.capybara import CapybaraClassifier
from cellplasticity.models.default.regression import ComponentSpace
from cellplasticity.models.drivers import build_driver_tables
from cellplasticity.models.gene_matching import find_shared_genes, reindex_genes
from cellplasticity.models.knockouts import CellSummaries, GeneScaling, KnockoutScorer, is_additive, knock_out
from cellplasticity.models.loading import load_model
from cellplasticity.models.mixing import Mixing
from cellplasticity.models.model import Model
from cellplasticity.models.multinomial import Multinomial
from cellplasticity.models.novelty import NoveltyDetector
from cellplasticity.models.parents import ParentModel
from cellplasticity.models.profiles import TypeProfiles
from cellplasticity.models.scoring import Scorer
from cellplasticity.models.training_cell_index import TrainingCellIndex


def assert_scores_equal(scores, expected, rows=slice(None)):
    for name in ("probabilities", "fit", "unknown", "folds"):
        np.testing.assert_array_equal(getattr(scores, name), getattr(expected, name)[rows])


@pytest.mark.parametrize("n_cells", [77, 1])
def test_scores_of_shuffled_subset_are_bit_identical(n_cells):
    model, query, random = get_simulated_model(), simulate_dataset(seed=1), np.random.default_rng(0)
    cells = random.permutation(300)[:n_cells]
    subset = query[cells][:, random.permutation(120)].copy()
    assert_scores_equal(score_adata(model, subset), score_adata(model, query), cells)


@pytest.mark.parametrize("rows", [None, np.array([250, 3, 3, 120])], ids=["all_rows", "unsorted_repeated_rows"])
def test_scores_are_independent_of_chunk_size(monkeypatch, rows):
    model, query = get_simulated_model(), simulate_dataset(seed=1)
    expected = score_adata(model, query)
    monkeypatch.setattr(matrices, "VALUES_PER_CHUNK", 1500)
    scores = Scorer(model, Dataset.from_anndata(query)).score_all(rows)
    assert_scores_equal(scores, expected, slice(None) if rows is None else rows)


def test_mapper_scores_pickled_row_ranges(monkeypatch, tmp_path):
    monkeypatch.setattr(scoring, "_CELLS_PER_TASK", 70)
    simulate_dataset(seed=1).write_h5ad(tmp_path / "query.h5ad")
    scorer, sizes = Scorer(get_simulated_model(), Dataset.open(tmp_path / "query.h5ad")), []

    def map_pickled(function, items):
        copy = pickle.loads(pickle.dumps(function))
        return [sizes.append(len(item)) or copy(item) for item in items]

    assert_scores_equal(scorer.score_all(mapper=map_pickled), scorer.score_all())
    assert sizes == [60] * 5


@pytest.mark.parametrize("seed", range(5))
def test_reindex_genes_matches_scipy(seed):
    random = np.random.default_rng(seed)
    n_genes, signed = random.choice([1, 63, 64, 65, 128]), bool(seed % 2)
    dense = random.integers(-1, 3, (20, 150)).astype(np.float32)
    dense[3] = 0
    sources, targets = random.permutation(150)[:n_genes], np.full(150, -1)
    targets[sources] = np.arange(n_genes)
    cells = reindex_genes(sparse.csr_matrix(dense), targets, n_genes, signed=signed)
    expected = sparse.csr_matrix(dense[:, sources] if signed else np.maximum(dense[:, sources], 0))
    for part in ("indptr", "indices", "data"):
        np.testing.assert_array_equal(getattr(cells.values, part), getattr(expected, part))


@pytest.mark.parametrize("genes", [slice(None), slice(-3)], ids=["all_genes", "missing_genes"])
def test_training_cells_are_recognised(genes):
    adata = simulate_dataset()[:, genes].copy()
    assert score_adata(get_simulated_model(), adata).predictions.is_training_cell.all()


def test_new_cells_are_not_recognised_as_training_cells():
    assert not score_adata(get_simulated_model(), simulate_dataset(seed=1)).predictions.is_training_cell.any()


def test_renamed_normalised_training_cells_stay_out_of_sample():
    model, adata = get_simulated_model(), simulate_dataset()
    expected = score_adata(model, adata)
    adata.obs_names = ["renamed"] * 300
    adata.X = sparse.csr_matrix(np.log1p(1e4 * adata.X.toarray() / adata.X.sum(axis=1).A))
    np.testing.assert_allclose(score_adata(model, adata).probabilities, expected.probabilities, atol=1e-5)


def test_genes_are_matched_by_case_or_id():
    reference, query = simulate_dataset(), simulate_dataset(seed=1)
    ids = [f"ENSMUSG{number:011}" for number in range(120)]
    reference.var["gene_ids"] = ids
    model = fit_adata(reference)
    expected = score_adata(model, query)
    for names in (query.var_names.str.upper(), [f"{name}.3" for name in ids]):
        query.var_names = names
        assert_scores_equal(score_adata(model, query), expected)


def test_few_missing_genes_are_reported():
    scorer = Scorer(get_simulated_model(), Dataset.from_anndata(simulate_dataset(seed=1)[:, :-2].copy()))
    assert (scorer.coverage["n_found"], set(scorer.coverage["missing"])) == (118, {"Gene118", "Gene119"})
    assert "Gene118" in scorer.notes[0]


@pytest.mark.parametrize(
    ("genes", "message"),
    [(slice(15, None), r"lacks 15 of .* reference dataset"), (slice(10), "Only 10 of the reference's 120 genes")],
    ids=["markers_missing", "few_shared"],
)
def test_many_missing_genes_are_rejected(genes, message):
    with pytest.raises(InputError, match=message):
        score_adata(get_simulated_model(), simulate_dataset(seed=1)[:, genes].copy())


@pytest.fixture(scope="module")
def two_species():
    """A mouse dataset and a human one."""
    return [Dataset.open(require_shared_file(f"data/{name}.h5ad")) for name in ("paul15", "kang18_ifnb")]


def test_another_species_is_rejected_by_default(two_species):
    with pytest.raises(InputError, match="mouse and the dataset is human"):
        find_shared_genes(*two_species)


def test_cross_species_matches_genes_by_symbol_or_alias(two_species):
    mouse, human = two_species
    symbols = {gene.partition("_ENSG")[0] for gene in human.genes}
    same_symbol = {position for position, gene in enumerate(mouse.genes) if gene.upper() in symbols}
    by_alias = [
        mouse.genes[position] for position in set(find_shared_genes(mouse, human, cross_species=True)) ^ same_symbol
    ]
    assert len(same_symbol) > 500
    assert sorted(by_alias) == ["1190002H23Rik", "2700094K13Rik", "Pkm2", "Sfpi1", "Sfrs3", "Sfrs7", "Uqcr"]


def round_trip_through_file(model, directory):
    model.save(directory / "model")
    return load_model(directory / "model")


def round_trip_through_uns(model, directory):
    ad.AnnData(uns={"model": model.to_arrays()}).write_h5ad(directory / "model.h5ad")
    return Model.from_arrays(ad.read_h5ad(directory / "model.h5ad").uns["model"])


@pytest.mark.parametrize("round_trip", [round_trip_through_file, round_trip_through_uns])
def test_model_is_unchanged_by_round_trip(round_trip, tmp_path):
    model, query = get_simulated_model(), simulate_dataset(seed=1)
    copy = round_trip(model, tmp_path)
    assert_scores_equal(score_adata(copy, query), score_adata(model, query))
    assert (copy.types, copy.tokens, copy.quality) == (model.types, model.tokens, model.quality)
    pd.testing.assert_frame_equal(
        *(build_driver_tables(candidate, [("A", "B")])["driver_genes"] for candidate in (copy, model))
    )


@pytest.mark.parametrize(
    ("stored_class", "keys"),
    [
        (Model, stored_keys.MODEL_KEYS),
        (TrainingCellIndex, stored_keys.TRAINING_CELL_INDEX_KEYS),
        (NoveltyDetector, stored_keys.NOVELTY_DETECTOR_KEYS),
        (Adaptation, stored_keys.ADAPTATION_KEYS),
        (ParentModel, stored_keys.PARENT_MODEL_KEYS),
        (TypeProfiles, stored_keys.TYPE_PROFILES_KEYS),
        (Multinomial, stored_keys.MULTINOMIAL_KEYS),
        (Mixing, stored_keys.MIXING_KEYS),
        (Boundaries, stored_keys.BOUNDARIES_KEYS),
        (ComponentSpace, stored_keys.COMPONENT_SPACE_KEYS),
        (CapybaraClassifier, stored_keys.CAPYBARA_KEYS),
    ],
)
def test_every_field_has_a_unique_stored_key(stored_class, keys):
    assert set(keys) == {field.name for field in fields(stored_class)}
    assert len(set(keys.values())) == len(keys)


@pytest.mark.parametrize("classifier", ["default", "capybara"])
def test_released_model_is_serialised_with_the_same_classifier_arrays(classifier):
    path = Path(__file__).parents[1] / "released" / "format2" / f"{classifier}.model"
    (_, actual), (_, expected) = map(
        serialization.unflatten_state, (load_model(path).to_arrays(), serialization.read_arrays(path))
    )
    # Format 3 adds keys, and drops one of the novelty detector's.
    del expected["novelty"]
    np.testing.assert_equal({key: actual[key] for key in expected}, expected)


def test_saved_model_scores_without_importing_torch(tmp_path):
    get_simulated_model().save(tmp_path / "model")
    simulate_dataset(seed=1).write_h5ad(tmp_path / "query.h5ad")
    script = (
        "import cellplasticity as cp, sys; cp.annotate('query.h5ad', reference='model'); print('torch' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, text=True).strip() == "False"


def test_missing_model_file_is_rejected(tmp_path):
    with pytest.raises(InputError, match="no model at"):
        load_model(tmp_path / "model")


def flip_middle_bit(content):
    flipped = bytearray(content)
    flipped[len(content) // 2] ^= 1
    return bytes(flipped)


@pytest.mark.parametrize(
    "corrupt",
    [
        pytest.param(lambda content: b"", id="empty"),
        pytest.param(lambda content: b"some text", id="text"),
        pytest.param(lambda content: content[:-100], id="truncated"),
        pytest.param(flip_middle_bit, id="bit_flip"),
        pytest.param(lambda content: pickle.dumps({"a": 1}), id="pickle"),
    ],
)
def test_corrupt_model_file_is_rejected(corrupt, tmp_path):
    get_simulated_model().save(path := tmp_path / "model")
    path.write_bytes(corrupt(path.read_bytes()))
    with pytest.raises(InputError, match=r"not a whole|damaged"):
        load_model(path)


def test_newer_model_format_is_rejected(tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(serialization, "FORMAT_VERSION", 99)
        get_simulated_model().save(tmp_path / "model")
    with pytest.raises(InputError, match="format 99"):
        load_model(tmp_path / "model")


def test_save_to_missing_directory_is_rejected(tmp_path):
    with pytest.raises(InputError, match="Could not write"):
        get_simulated_model().save(tmp_path / "absent" / "model")


def iter_knockout_results(scorer, change, rows):
    """Yield (indices into `rows`, probabilities) from `KnockoutScorer` and from `knock_out`.

    Also assert that `knock_out` gives identical results with and without summaries.
    """
    data, folds = scorer.data, scorer.score_all().folds
    yield KnockoutScorer(scorer, rows, folds[rows], data.read_values(rows)).apply(change)
    summaries = [None, CellSummaries.from_dataset(scorer, folds)] if is_additive(scorer) else [None]
    values = data.read_values(genes=change.genes)
    results = [knock_out(scorer, change, rows, folds, values, summary) for summary in summaries]
    np.testing.assert_array_equal(results[0][1], results[-1][1])
    yield np.searchsorted(rows, results[0][0]), results[0][1]


@pytest.mark.parametrize("scale", [0.0, 0.3, 4.0])
@pytest.mark.parametrize("classifier", ["default", "capybara"])
def test_knockout_paths_match_full_rescoring(scale, classifier):
    model = get_simulated_model() if classifier == "default" else fit_adata(simulate_dataset(), classifier=classifier)
    query = simulate_dataset(depth=100, seed=1)
    scorer, genes, rows = Scorer(model, Dataset.from_anndata(query)), np.array([1, 12, 12, 50]), np.arange(1, 300, 2)
    baseline = scorer.score_all(rows)
    changed = query.X[rows].toarray()
    changed[:, genes] *= scale
    changed_cells = replace(
        scorer.prepare_cells(query.X[rows]), values=scorer.prepare_cells(sparse.csr_matrix(changed)).values
    )
    expected = scorer.predict_probabilities(changed_cells, baseline.folds)
    expressing = np.flatnonzero(query.X[rows][:, genes].getnnz(axis=1))
    assert 0 < len(expressing) < len(rows)

    for changed_rows, probabilities in iter_knockout_results(scorer, GeneScaling.from_factor(genes, scale), rows):
        np.testing.assert_array_equal(changed_rows, expressing)
        np.testing.assert_allclose(probabilities, expected[changed_rows], atol=1e-5)
    np.testing.assert_array_equal(
        *(np.delete(array, expressing, axis=0) for array in (expected, baseline.probabilities))
    )


def test_ineffective_knockout_changes_no_cell():
    query = simulate_dataset(n_genes=121, seed=1)
    scorer, rows = Scorer(get_simulated_model(), Dataset.from_anndata(query)), np.arange(300)
    assert np.flatnonzero(~scorer.is_model_gene).tolist() == [120]
    for genes, scale in (([120], 0.0), ([], 0.0), ([1], 1.0)):
        for changed_rows, probabilities in iter_knockout_results(scorer, GeneScaling.from_factor(genes, scale), rows):
            assert (changed_rows.shape, probabilities.shape) == ((0,), (0, 3))

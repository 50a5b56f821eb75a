import numpy as np
import pandas as pd
import pytest
from helpers import require_shared_file, simulate_dataset
from model_helpers import fit_adata, get_simulated_model, score_adata
from scipy import sparse

import cellplasticity as cp
from cellplasticity.dataset.dataset import Dataset
from cellplasticity.errors import CancelledError, InputError
from cellplasticity.models import reference, tokens
from cellplasticity.models.calibration import compute_quality_metrics, fit_temperature, softmax
from cellplasticity.models.drivers import build_driver_tables
from cellplasticity.models.fitting import fit_model
from cellplasticity.models.scoring import Scorer
from cellplasticity.models.unknown import flag_unknown_cells


@pytest.fixture(scope="module")
def paul15():
    """The scorer, scores and labels of paul15 under its own model."""
    data = Dataset.open(require_shared_file("data/paul15.h5ad"))
    labels = data.get_labels()
    scorer = Scorer(fit_model(data, labels), data)
    return scorer, scorer.score_all(), labels


def test_recorded_quality_matches_scores(paul15):
    scorer, scores, labels = paul15
    quality = compute_quality_metrics(scores.probabilities, labels.codes)
    assert quality == pytest.approx({key: scorer.model.quality[key] for key in quality})


def test_paul15_meets_quality_bounds(paul15):
    _, scores, labels = paul15
    quality = compute_quality_metrics(scores.probabilities, labels.codes)
    assert quality["accuracy"] >= 0.90
    assert quality["macro_f1"] >= 0.8
    assert quality["log_loss"] <= 0.27
    assert quality["calibration_error"] <= 0.03
    assert scores.unknown.mean() < 0.02


def test_paul15_is_classified_at_quarter_depth(paul15):
    scorer, scores, labels = paul15
    cells = scorer.prepare_cells(scorer.data.read_values())
    thinned_cells = cells.with_counts(
        np.random.default_rng(0).binomial(cells.values.data.astype(int), 0.25).astype(np.float32)
    )
    predictions = scorer.predict_cells(thinned_cells, scores.folds)
    probabilities, conditions = scorer.compute_probabilities(predictions), np.zeros(len(cells), int)
    thinned_scores = flag_unknown_cells(scorer.model, predictions, probabilities, conditions)
    assert compute_quality_metrics(thinned_scores.probabilities, labels.codes)["accuracy"] > 0.82
    assert thinned_scores.unknown.mean() < 0.03


@pytest.mark.parametrize(
    ("name", "best_baseline"),
    [
        ("larry_weinreb20_subset", 0.251),
        ("kang18_ifnb", 0.177),
        ("packer19_worm_timecourse", 0.189),
        ("schlitzer15_dc_progenitors", 0.138),
    ],
)
def test_log_loss_beats_both_baselines(name, best_baseline):
    data = Dataset.open(require_shared_file(f"data/{name}.h5ad"))
    assert fit_model(data, data.get_labels()).quality["log_loss"] < best_baseline


def test_random_labels_are_not_learned_from_duplicated_cells():
    adata = simulate_dataset(n_genes=600)
    adata.obs["cell_type"] = np.random.default_rng(0).choice(["A", "B", "C"], 300)
    model = fit_adata(adata[np.tile(np.arange(300), 2)].copy())
    assert model.quality["accuracy"] < 0.42
    assert model.quality["log_loss"] == pytest.approx(np.log(3), abs=0.02)


def test_in_sample_model_memorises_random_labels():
    adata = simulate_dataset(n_genes=600)
    adata.obs["cell_type"] = np.random.default_rng(0).choice(["A", "B", "C"], 300)
    in_sample = fit_adata(adata, in_sample=True)
    assert in_sample.quality["accuracy"] > 0.9
    assert (in_sample.quality["held_out"], in_sample.n_folds, in_sample.temperature) == ("nothing", 1, 1.0)


def test_model_is_independent_of_row_or_column_order():
    adata, random = simulate_dataset(), np.random.default_rng(0)
    shuffled = adata[random.permutation(300)][:, random.permutation(120)].copy()
    shuffled.obs_names = ["same"] * 300
    expected = score_adata(get_simulated_model(), adata).probabilities
    np.testing.assert_array_equal(score_adata(fit_adata(shuffled), adata).probabilities, expected)


def test_model_is_independent_of_seed():
    adata = simulate_dataset()
    expected = score_adata(get_simulated_model(), adata).probabilities
    np.testing.assert_array_equal(score_adata(fit_adata(adata, seed=1), adata).probabilities, expected)


def test_log_normalised_training_data_give_same_model_as_counts():
    adata, logged = simulate_dataset(), simulate_dataset(depth=200)
    count_model = fit_adata(logged)
    logged.X = sparse.csr_matrix(np.log2(1 + 1e6 * logged.X.toarray() / logged.X.sum(axis=1).A))
    np.testing.assert_allclose(
        score_adata(fit_adata(logged), adata).probabilities, score_adata(count_model, adata).probabilities, atol=1e-4
    )


def test_donor_is_held_out_as_group_across_conditions():
    adata = simulate_dataset(600)
    adata.obs_names = [f"barcode{row % 100}" for row in range(600)]
    donors = adata.obs["donor"].array
    model = fit_adata(adata, train=(adata.obs["condition"] == "ctrl").to_numpy(), groups=donors)
    folds = score_adata(model, adata, groups=donors).folds
    assert (model.n_folds, model.quality["held_out"]) == (3, "groups")
    assert pd.Series(folds).groupby(np.asarray(donors)).agg(set).tolist() in ([{0}, {1}], [{1}, {0}])


def test_type_confined_to_one_sample_is_learned():
    adata = simulate_dataset()
    is_c = (adata.obs["cell_type"] == "C").to_numpy()
    samples = pd.Categorical(np.where(is_c, "ctrld1", adata.obs["sample"]))
    model = fit_adata(adata, groups=samples)
    assert np.mean(score_adata(model, adata, groups=samples).probabilities[is_c].argmax(axis=1) == 2) > 0.85
    assert "'C'" in model.notes[0]


@pytest.fixture(scope="module")
def irregular():
    """The model, scores and true labels of data with rare types, unlabelled cells and invalid rows 3 to 5."""
    adata = simulate_dataset()
    labels = adata.obs["cell_type"].astype(str).to_numpy()
    truth = labels.copy()
    labels[:6], labels[6:56] = ["one", "two", "two", "only empty", "A", "A"], "unknown"
    adata.obs["cell_type"] = labels
    values = adata.X.toarray()
    values[3], values[4, 7], values[5, 7] = 0, np.nan, np.inf
    adata.X = values
    model = fit_adata(adata)
    return model, score_adata(model, adata), truth


def test_training_uses_only_valid_labelled_cells(irregular):
    model, _, _ = irregular
    assert model.types == ["A", "B", "C", "one", "two"]
    assert model.quality["n_cells"] == 247


def test_empty_or_non_finite_cells_are_unscored(irregular):
    _, scores, _ = irregular
    assert np.flatnonzero(scores.folds < 0).tolist() == [3, 4, 5]
    assert np.isnan(scores.probabilities[3:6]).all()


def test_unlabelled_cells_are_classified(irregular):
    model, scores, truth = irregular
    assert np.mean(np.array(model.types)[scores.probabilities[6:56].argmax(axis=1)] == truth[6:56]) > 0.85


def test_four_cells_suffice_for_fitting():
    model = fit_adata(simulate_dataset(4, types=("A", "B")))
    np.testing.assert_allclose(
        score_adata(model, simulate_dataset(types=("A", "B"))).probabilities.sum(axis=1), 1, rtol=1e-5
    )


def test_duplicate_cells_on_small_panel_are_retained():
    adata = simulate_dataset(n_genes=4)
    adata.X = np.array([[900, 5, 90, 5], [5, 900, 5, 90], [5, 90, 900, 5]])[adata.obs["cell_type"].cat.codes]
    model = fit_adata(adata)
    assert model.quality["accuracy"] == 1
    assert score_adata(model, adata).predictions.is_training_cell.all()


def test_120_types_are_classified():
    adata = simulate_dataset(1440, 1200, [f"T{n}" for n in range(120)], 1600, intermediate_fraction=0)
    assert fit_adata(adata, n_folds=3).quality["accuracy"] > 0.85


def test_subsampled_reference_restores_priors(monkeypatch):
    monkeypatch.setattr(reference, "MAX_CELLS", 400)
    adata = simulate_dataset(2000, types=("A",))
    adata.obs["cell_type"] = np.where(np.arange(2000) < 200, "rare", "common")
    model = fit_adata(adata)
    assert model.quality["n_cells"] == 400
    assert score_adata(model, adata).probabilities.mean(axis=0) == pytest.approx([0.9, 0.1], abs=0.03)


@pytest.fixture(scope="module")
def scaled():
    """A dataset of z-scores, and its model."""
    adata = simulate_dataset()
    logs = np.log1p(adata.X.toarray())
    adata.X = (logs - logs.mean(axis=0)) / logs.std(axis=0)
    return adata, fit_adata(adata)


def test_scaled_values_are_classified_from_their_own_labels(scaled):
    adata, model = scaled
    assert model.quality["accuracy"] > 0.88
    assert score_adata(model, adata).unknown.mean() < 0.03


def test_scaled_model_rejects_counts(scaled):
    with pytest.raises(InputError, match="only scaled values"):
        score_adata(scaled[1], simulate_dataset())


def test_count_model_rejects_scaled_values(scaled):
    with pytest.raises(InputError, match="scaled"):
        score_adata(get_simulated_model(), scaled[0])


def test_gene_sets_become_explanatory_tokens(monkeypatch):
    monkeypatch.setattr(tokens, "MAX_TOKENS", 3)
    sets = {f"set {n}": [f"GENE{10 * n + gene}" for gene in range(10)] for n in range(8)}
    model = fit_adata(simulate_dataset(), gene_sets=sets | {"absent": ["X", "Y"]})
    assert model.tokens == ["set 0", "set 1", "set 2"]
    assert model.type_attention.argmax(axis=1).tolist() == [0, 1, 2]
    strongest = build_driver_tables(model, [("A", "B")])["driver_gene_sets"].groupby("favours").first()
    assert strongest["gene_set"].to_dict() == {"A": "set 0", "B": "set 1"}


@pytest.mark.parametrize(("name", "first_marker"), [("A", 0), ("C", 20)])
def test_driver_genes_are_planted_markers(name, first_marker):
    genes = build_driver_tables(get_simulated_model(), [("A", "C")])["driver_genes"]
    assert set(genes[genes["favours"] == name]["gene"][:10]) == {f"Gene{first_marker + gene}" for gene in range(10)}


@pytest.mark.parametrize("first_marker", [0, 20])
def test_planted_markers_form_a_module(first_marker):
    model = get_simulated_model()
    membership = model.members[0].gene_set_membership.tocsc()
    modules = [{model.genes[gene] for gene in membership[:, token].indices} for token in range(membership.shape[1])]
    assert {f"Gene{first_marker + gene}" for gene in range(10)} in modules


def test_single_training_type_is_rejected():
    adata = simulate_dataset()
    with pytest.raises(InputError, match="only the type 'A'"):
        fit_adata(adata, train=(adata.obs["cell_type"] == "A").to_numpy())


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"n_folds": 1}, "folds"),
        ({"classifier": "forest"}, "no classifier called"),
        ({"gene_sets": {"absent": ["X", "Y"]}}, "None of the 1 gene sets"),
    ],
    ids=["n_folds", "classifier", "gene_sets"],
)
def test_invalid_option_is_rejected(options, message):
    with pytest.raises(InputError, match=message):
        fit_adata(simulate_dataset(), **options)


def test_training_can_be_cancelled():
    def cancel_early(fraction, message):
        if fraction > 0.2:
            raise CancelledError

    with pytest.raises(CancelledError):
        fit_adata(simulate_dataset(), progress=cancel_early)


def test_temperature_corrects_overconfidence():
    random = np.random.default_rng(0)
    logits = random.normal(0, 2, (5000, 4))
    labels = (softmax(logits).cumsum(axis=1) < random.random((5000, 1))).sum(axis=1)
    assert fit_temperature(3 * logits, labels) == pytest.approx(3, rel=0.05)


def test_temperature_is_finite_for_separable_types():
    separable = np.tile([[10.0, 0.0], [0.0, 10.0]], (49, 1))
    assert softmax(separable / fit_temperature(separable, np.arange(98) % 2)).max() == pytest.approx(0.99, abs=1e-3)


def test_quality_metrics_match_known_values():
    quality = compute_quality_metrics(
        np.array([[0.95, 0.05], [0.95, 0.05], [0.25, 0.75], [0.25, 0.75]]), np.array([0, 1, 1, 1])
    )
    log_loss = -np.log([0.95, 0.05, 0.75, 0.75]).mean()
    expected = {"accuracy": 0.75, "macro_f1": (2 / 3 + 4 / 5) / 2, "log_loss": log_loss, "calibration_error": 0.35}
    assert quality == pytest.approx(expected)


@pytest.mark.filterwarnings("ignore::cellplasticity.PlasticityWarning")
@pytest.mark.parametrize("classifier", ["default", "capybara"])
def test_saved_model_contains_no_donor_sample_or_cell_name(classifier):
    adata = simulate_dataset(240)
    # One dominant donor and one type confined to a donor trigger the notes that could mention their names.
    donors = np.where(adata.obs["cell_type"] == "C", "Secret-1", np.where(np.arange(240) < 235, "Secret-2", "Secret-3"))
    adata.obs["donor"], adata.obs_names = donors, [f"Secret_{row}" for row in range(240)]
    adata.obs["sample"] = adata.obs["donor"] + adata.obs["condition"].astype(str)
    model = cp.fit(adata, donor_key="donor", sample_key="sample", classifier=classifier)
    assert not any(b"Secret" in array.tobytes() for array in model.to_arrays().values())

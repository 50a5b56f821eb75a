import shutil

import anndata as ad
import numpy as np
import pandas as pd
import pytest
import torch
from helpers import require_shared_file, simulate_dataset
from scipy import sparse

import cellplasticity as cp
from cellplasticity.models.classifier import Cells
from cellplasticity.models.tosica.classifier import select_pathways
from cellplasticity.plasticity.rescoring import get_model

GENE_SETS = {f"set {number}": [f"Gene{10 * number + gene}" for gene in range(10)] for number in range(12)}


@pytest.fixture
def query():
    return ad.read_h5ad(require_shared_file("expected/tosica/query.h5ad"))


@pytest.fixture
def project(tmp_path):
    return shutil.copytree(require_shared_file("expected/tosica"), tmp_path / "project", copy_function=shutil.copyfile)


@pytest.fixture(scope="module")
def trained():
    adata = simulate_dataset(240)
    return adata, cp.annotate(adata, classifier="tosica", gene_sets=GENE_SETS, n_folds=2)


def compute_max_error(layer, query):
    return np.abs(layer.array("probabilities") - query.obsm["probabilities"][layer.info["types"]].to_numpy()).max()


def edit_weights(project, edit, epoch=19):
    state = torch.load(project / "model-19.pth", weights_only=True)
    edit(state)
    torch.save(state, project / f"model-{epoch}.pth")


def test_original_model_reproduces_original_probabilities(project, query):
    assert compute_max_error(cp.annotate(query, reference=cp.load_model(project)), query) < 1e-4


def test_interleaved_model_has_no_attention(project, query):
    model = cp.load_model(project)
    assert not model.tokens and "attention" not in cp.annotate(query, reference=model).tables


def test_original_model_survives_saving(project, query, tmp_path):
    cp.load_model(project).save(tmp_path / "imported.model")
    assert compute_max_error(cp.annotate(query, reference=tmp_path / "imported.model", name="again"), query) < 1e-4


def test_attention_rollout_matches_original(project, query):
    network = cp.load_model(project).members[0].network
    attention = network.compute_attention_rollout(network.embed_tokens(torch.as_tensor(query.X.toarray().T)))
    np.testing.assert_allclose(attention[:, :-1], query.obsm["attention"], atol=1e-5)


@pytest.mark.parametrize("change", [np.ceil, lambda values: values - values.mean(axis=0)], ids=["counts", "centred"])
def test_non_log_input_is_used_unchanged(project, query, change):
    model, values = cp.load_model(project), change(query.X.toarray())
    network = model.members[0].network
    expected = network(network.embed_tokens(torch.as_tensor(values.T))).softmax(dim=1)
    layer = cp.annotate(ad.AnnData(values, var=query.var), reference=model)
    np.testing.assert_allclose(layer.array("probabilities"), expected, atol=1e-4)
    assert any("unchanged" in note for note in layer.notes)


def test_model_without_gene_names_requires_same_gene_count(project, query):
    with pytest.raises(cp.InputError, match="500 genes"):
        cp.annotate(query[:, 1:].copy(), reference=cp.load_model(project))


def test_gene_names_are_read_from_weight_table(project, query):
    pd.DataFrame(0.0, pd.Index(["a set"], name="0"), query.var_names).to_csv(project / "gene2token_weights.csv")
    assert compute_max_error(cp.annotate(query[:, ::-1].copy(), reference=project), query) < 1e-4


def test_last_epoch_is_loaded_by_default(project, query):
    edit_weights(project, lambda state: state["head.weight"].zero_(), epoch=3)
    assert compute_max_error(cp.annotate(query, reference=cp.load_model(project)), query) < 1e-4
    assert compute_max_error(cp.annotate(query, reference=cp.load_model(project / "model-3.pth")), query) > 0.5


def test_non_interleaved_model_has_pathway_tokens(project, query):
    mask = torch.as_tensor(np.tile(np.load(project / "mask.npy").T, (48, 1)), dtype=torch.float32)
    edit_weights(project, lambda state: state.update({"feature_embed.fe.mask": mask}))
    model = cp.load_model(project)
    assert model.tokens == pd.read_csv(project / "pathway.csv")["0"].tolist()[:-1]
    state, values = torch.load(project / "model-19.pth", weights_only=True), torch.as_tensor(query.X.toarray())
    dense = values @ (state["feature_embed.fe.weight"] * mask).T + state["feature_embed.fe.bias"]
    tokens = model.members[0].network.embed_tokens(values.T)[:, 1:]
    np.testing.assert_allclose(tokens, dense.view(-1, 48, 30).mT, atol=1e-5)
    layer = cp.annotate(query, reference=model)
    assert layer.array("attention").shape == (200, 29)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda directory: (directory / "model-19.pth").unlink(), "holds no model"),
        (lambda directory: (directory / "model-19.pth").write_bytes(b"PK\x03\x04 cut short"), "damaged"),
        (lambda directory: torch.save({"cls_token": range(3)}, directory / "model-19.pth"), "more than plain weights"),
        (lambda directory: edit_weights(directory, lambda state: state.pop("norm.bias")), "published shape"),
        (
            lambda directory: edit_weights(directory, lambda state: state.pop("blocks.1.attn.qkv.weight")),
            "published shape",
        ),
        (lambda directory: (directory / "label_dictionary.csv").unlink(), "label_dictionary.csv"),
        (lambda directory: (directory / "label_dictionary.csv").write_text(",type\n0,A\n1,B\n"), "10 types"),
        (lambda directory: (directory / "gene2token_weights.csv").write_text("0,a,b,c\n"), "names 3 genes"),
    ],
)
def test_damaged_project_is_rejected(project, damage, message):
    damage(project)
    with pytest.raises(cp.InputError, match=message):
        cp.load_model(project)


def test_types_are_predicted_out_of_fold(trained):
    adata, layer = trained
    assert layer.info["quality"]["held_out"] == "cells"
    assert (layer.column("pred").astype(str) == adata.obs["cell_type"].astype(str)).mean() > 0.85


def test_attention_is_highest_on_marker_set(trained):
    adata, layer = trained
    attention = pd.DataFrame(layer.array("attention"), adata.obs_names, get_model(layer).tokens)
    by_type = attention.groupby(adata.obs["cell_type"], observed=True).mean()
    assert by_type.idxmax(axis=1).tolist() == ["set 0", "set 1", "set 2"]
    np.testing.assert_allclose(cp.get_column(adata, "annotate", "attention", "set 1"), attention["set 1"], atol=1e-6)


def test_token_depends_only_on_member_genes(trained):
    member = get_model(trained[1]).members[0]
    expression = torch.zeros(120, 2)
    expression[get_model(trained[1]).genes.index("Gene25"), 1] = 1
    before, after = member.network.embed_tokens(expression)[:, 1:]
    assert [[*member.tokens, "all"][token] for token in (before != after).any(dim=1).nonzero()] == ["set 2", "all"]


def test_saved_model_reproduces_probabilities_on_subset(trained, tmp_path):
    adata, layer = trained
    get_model(layer).save(tmp_path / "tosica.model")
    reloaded = cp.annotate(adata[::-3].copy(), reference=tmp_path / "tosica.model", name="again")
    np.testing.assert_allclose(reloaded.array("probabilities"), layer.array("probabilities")[::-3], atol=1e-5)


def test_empty_input_gives_empty_logits(trained):
    _, layer = trained
    no_cells = Cells.from_matrix(sparse.csr_matrix((0, 120), dtype=np.float32), np.ones(0))
    assert get_model(layer).members[0].predict(no_cells).logits.shape == (0, 3)


def test_marker_knockout_lowers_type_probability(trained):
    adata, layer = trained
    knockout = cp.perturb(adata, genes=GENE_SETS["set 0"], name="ko", random_sets=0)
    is_type_a = adata.obs["cell_type"] == "A"
    assert knockout.column("prob_A")[is_type_a].mean() < layer.column("prob_A")[is_type_a].mean() - 0.3


def test_pathways_are_filtered_by_published_size_limits():
    pathways = select_pathways({f"set {size}": np.arange(size) for size in range(1, 400)} | {"twin": np.arange(5)})
    assert sorted(map(len, pathways.values())) == [5, *range(5, 301)]


def test_pathway_count_is_limited():
    assert len(select_pathways({str(number): np.arange(9) for number in range(500)})) == 299


def test_library_without_eligible_pathway_is_rejected():
    with pytest.raises(cp.InputError, match="5 to 300"):
        select_pathways({"small": np.arange(4)})

from reference_outputs import read_intestine

import cellplasticity as cp


def test_lgr5_cluster_ranks_first_for_nine_of_ten_seeds():
    adata = read_intestine()
    adata = adata[adata.X.sum(axis=1).A1 >= 3000].copy()
    markers = adata[:, ["Lgr5", "Clca4"]].X.toarray() / adata.X.sum(axis=1).A
    successes = 0
    for seed in range(10):
        score = cp.stemid(adata, min_counts=3000, seed=seed).column("score")
        is_top = (score == score.max()).to_numpy()
        successes += (markers[is_top].mean(axis=0) > 2 * markers[~is_top].mean(axis=0)).all()
    assert successes >= 9

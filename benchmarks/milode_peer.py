"""Time edgepython's legacy quasi-likelihood test on saved counts, in the peer's virtual environment."""

import json
import sys
import time

import edgepython
import numpy as np


def compute_p_values(counts: np.ndarray) -> list[float]:
    design = np.column_stack([np.ones(counts.shape[1]), np.arange(counts.shape[1]) % 2])
    samples = edgepython.calc_norm_factors(edgepython.make_dgelist(counts))
    samples = edgepython.estimate_disp(samples, design=design, legacy_span=True, tagwise=False)
    fit = edgepython.glm_ql_fit(samples, design=design, robust=True, legacy=True)
    return edgepython.glm_ql_ftest(fit, coef=1)["table"]["PValue"].tolist()


if __name__ == "__main__":
    input_counts = np.load(sys.argv[1])
    compute_p_values(input_counts[:300])
    started = time.process_time()
    p_value_list = compute_p_values(input_counts)
    print(json.dumps({"seconds": time.process_time() - started, "p_values": p_value_list}))

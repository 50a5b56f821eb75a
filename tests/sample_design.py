"""Twelve samples in a 2 × 2 design, with a partly confounded batch and an age. A benchmark uses them too."""

import numpy as np
import pandas as pd

SAMPLES = pd.DataFrame(
    {
        "genotype": np.repeat(["WT", "KO"], 6),
        "treatment": np.tile(np.repeat(["vehicle", "drug"], 3), 2),
        # Five of the six knockouts, and one wild type, are from the second batch.
        "batch": list("aaaaababbbbb"),
        "age": np.repeat([2, 6, 12, 24], 3),
    }
)
IS_KNOCKOUT, IS_TREATED = SAMPLES["genotype"] == "KO", SAMPLES["treatment"] == "drug"
FACTORIAL = {"condition_key": ["genotype", "treatment"]}

"""Compilation of annotate's kernels in a second process, while the first one prepares a raw source.

Both steps compile for several seconds on the first run after an installation, and numba uses one core.
"""

import os
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import pandas as pd

import cellplasticity as cp
from cellplasticity.lazy_modules import anndata

_N_TYPES, _N_CELLS, _N_GENES = 3, 150, 300


@contextmanager
def compile_annotate_kernels() -> Iterator[None]:
    """Fill numba's cache during the block, and wait for that at its end. If that fails, annotate compiles as usual."""
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, sys.path))}
    command = [sys.executable, "-P", "-m", __name__]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, env=environment) as process:
        try:
            yield
            process.wait()
        finally:
            process.kill()


def annotate_simulated_cells() -> None:
    rng, types = np.random.default_rng(0), np.arange(_N_CELLS) % _N_TYPES
    counts = rng.poisson(rng.lognormal(size=(_N_TYPES, _N_GENES))[types])
    adata = anndata.AnnData(counts, pd.DataFrame({"cell_type": [f"type{code}" for code in types]}))
    adata.var_names = [f"Gene{index}" for index in range(_N_GENES)]
    cp.annotate(adata, label_key="cell_type")


if __name__ == "__main__":
    annotate_simulated_cells()

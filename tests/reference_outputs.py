"""Readers of the original RaceID programs' outputs, and of their input counts."""

from functools import cache

import anndata as ad
import pandas as pd
from helpers import require_shared_file


@cache
def read_expected(name):
    return pd.read_csv(require_shared_file(f"expected/{name}.csv.gz"), index_col=0)


def read_intestine():
    return ad.read_h5ad(require_shared_file("data/grun16_lgr5_intestine.h5ad"))

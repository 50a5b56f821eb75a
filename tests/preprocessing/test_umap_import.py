"""The private copy of umap."""

import sys
from types import ModuleType

import numba
import numpy as np

from cellplasticity.preprocessing.umap_import import import_umap


def test_kernels_compile_on_first_use_with_their_declared_signature():
    with import_umap() as umap:
        assert "dispatcher" not in vars(umap.layouts.optimize_layout_euclidean_single_epoch_momentum)
        assert umap.layouts.rdist(np.float32([0, 3]), np.float32([4, 0])) == 25
        assert umap.layouts.rdist.dispatcher.nopython_signatures[0].return_type == numba.float32


def test_other_importers_get_unmodified_modules(monkeypatch):
    monkeypatch.setitem(sys.modules, "umap", public_module := ModuleType("umap"))
    modules_before, njit = set(sys.modules), numba.njit
    with import_umap() as umap:
        assert umap is not public_module and numba.njit is njit
    assert sys.modules["umap"] is public_module
    assert not [name for name in set(sys.modules) - modules_before if name.startswith(("umap.", "pynndescent"))]

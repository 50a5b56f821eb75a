"""The reader and the writer of .h5ad elements, compared with anndata's."""

import anndata as ad
import h5py
import numpy as np
import pandas as pd
import pytest
from scipy import sparse

from cellplasticity.io.filesystem.hdf5 import write_element
from cellplasticity.io.readers import h5ad

FRAME = pd.DataFrame(
    {
        "number": [1.5, np.nan, 3],
        "flag": [True, False, True],
        "object": pd.array(["é", "", "c"], object),
        "str": pd.array(["a", None, "c"], "str"),
        "string": pd.array(["a", None, "c"], "string"),
        "category": pd.Categorical(["b", None, "a"], ["b", "a"], ordered=True),
        "cluster": pd.Categorical([2, 0, 2]),
        "integer": pd.array([1, None, 3], "Int16"),
        "boolean": pd.array([True, None, False], "boolean"),
    },
    ["x", "y", "y"],
)
COMMON_ELEMENTS = {
    "frame": FRAME,
    "named_index": FRAME.rename_axis("barcode"),
    "no_columns": FRAME[[]],
    "no_rows": FRAME[["number", "category"]].iloc[:0],
    "mapping": {"text": "é", "number": 3, "nested": {"array": np.eye(2), "colours": np.array(["red", "#00ff00"])}},
}


@pytest.fixture
def file(tmp_path):
    with h5py.File(tmp_path / "elements.h5", "w") as file, ad.settings.override(allow_write_nullable_strings=True):
        yield file


@pytest.mark.parametrize("name", COMMON_ELEMENTS)
def test_common_element_is_read_without_anndata(file, monkeypatch, name):
    ad.io.write_elem(file, name, COMMON_ELEMENTS[name])
    monkeypatch.delattr(h5ad, "anndata")
    element, expected = h5ad.read_element(file[name]), ad.io.read_elem(file[name])
    if isinstance(expected, pd.DataFrame):
        pd.testing.assert_frame_equal(element, expected, check_index_type=True, check_column_type=True)
    else:
        np.testing.assert_equal(element, expected)


def test_other_encodings_are_read_by_anndata(file):
    ad.io.write_elem(file, "uns", {"graph": sparse.csr_matrix(np.eye(2)), "none": None})
    element = h5ad.read_element(file["uns"])
    assert element["none"] is None and element["graph"].toarray().tolist() == [[1, 0], [0, 1]]


def test_written_elements_are_read_by_anndata(file):
    expected = {"text": "é", "flags": np.array([True]), "nested": {"array": np.eye(2), "names": np.array(["a"])}}
    write_element(file, "uns", expected)
    ad.io.write_elem(file, "expected", expected)
    np.testing.assert_equal(ad.io.read_elem(file["uns"]), expected)
    for key in (".", "text", "flags", "nested/array", "nested/names"):
        assert dict(file["uns"][key].attrs) == dict(file["expected"][key].attrs)


def test_fixed_length_attributes_are_decoded(file):
    ad.io.write_elem(file, "obs", FRAME)
    expected = ad.io.read_elem(file["obs"])
    for name, value in file["obs"].attrs.items():
        file["obs"].attrs[name] = np.array(value, "S")
    pd.testing.assert_frame_equal(h5ad.read_element(file["obs"]), expected)

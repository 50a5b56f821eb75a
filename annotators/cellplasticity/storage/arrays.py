"""A layer's arrays in HDF5. Large ones are compressed with Blosc, which decodes several times faster than gzip."""

from typing import Any

import h5py
import numpy as np

from cellplasticity.io.filesystem.hdf5 import write_element
from cellplasticity.io.readers.h5ad import read_element
from cellplasticity.lazy_modules import numcodecs

# A model's genes × types tables reach this size from about 40 types. Smaller models load without importing Blosc.
_MIN_COMPRESSED_BYTES = 3_000_000
_BLOSC_OPTIONS = {"cname": "zstd", "clevel": 1, "blocksize": 2**22}


def write_array(parent: h5py.Group, name: str, array: np.ndarray) -> None:
    if array.dtype.kind in "biuf" and _MIN_COMPRESSED_BYTES <= array.nbytes <= numcodecs.Blosc.max_buffer_size:
        parent[name] = np.frombuffer(numcodecs.Blosc(**_BLOSC_OPTIONS).encode(array.ravel()), np.uint8)
        parent[name].attrs.update(blosc_dtype=array.dtype.str, blosc_shape=array.shape)
    else:
        write_element(parent, name, array)


def read_array(element: h5py.HLObject) -> Any:
    if "blosc_dtype" in element.attrs:
        # A writable array, because numba would compile its kernels again for a read-only one.
        array = np.empty(element.attrs["blosc_shape"], element.attrs["blosc_dtype"])
        numcodecs.Blosc().decode(element[()], out=array)
        return array
    return read_element(element)

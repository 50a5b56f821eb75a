"""Matrix products in which a row's result is bitwise independent of the other rows.

BLAS rounds a row differently according to its position in the batch, so predictions would depend on chunking.
"""

from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba.core import cgutils
from numba.extending import intrinsic
from scipy import sparse

from cellplasticity.numerics.csr import get_csr_arrays
from cellplasticity.numerics.jit import compile_kernel

# The number of columns in a block: one cache line of float32, or two adjacent lines, which load faster than two apart.
_NARROW_BLOCK, _WIDE_BLOCK = 16, 32


class GeneWeights:
    """A genes × columns weight matrix, stored in blocks of columns so that a gene's block fills whole cache lines."""

    def __init__(self, weights: np.ndarray) -> None:
        self._n_genes, self._n_columns = weights.shape
        width = _NARROW_BLOCK if self._n_columns <= _NARROW_BLOCK else _WIDE_BLOCK
        starts = range(0, self._n_columns, width)
        buffer = np.zeros((self._n_genes * len(starts) + 1) * width, np.float32)
        aligned_buffer = buffer[-buffer.ctypes.data % (4 * width) // 4 :][: len(buffer) - width]
        self._blocks = aligned_buffer.reshape(len(starts), self._n_genes, width)
        for block, start in zip(self._blocks, starts, strict=True):
            block[:, : self._n_columns - start] = weights[:, start : start + width]

    def compute_weighted_sums(self, values: sparse.csr_matrix) -> np.ndarray:
        """Return `values @ weights` for cells × genes `values`."""
        if values.shape[1] != self._n_genes:
            raise ValueError(f"Expected values for {self._n_genes} genes, got {values.shape[1]}.")
        sums = _multiply_sparse_rows(*get_csr_arrays(values, np.float32), self._blocks)
        return sums.reshape(len(sums), sums.shape[1] * sums.shape[2])[:, : self._n_columns]


@intrinsic(prefer_literal=True)
def _sum_scaled_rows(_context: Any, sums: Any, block: Any, genes: Any, factors: Any, width: Any) -> tuple[Any, Any]:
    """Set `sums` to the sum of `factors[i] * block[genes[i]]`, in LLVM vectors of the constant `width`.

    numba unrolls a loop this short without vectorising it. `benchmarks.numerics` measures the difference.
    """

    def generate_code(context: Any, builder: ir.IRBuilder, signature: Any, values: Any) -> None:
        vector = ir.VectorType(ir.FloatType(), width.literal_value)
        target, rows, indices, data = (
            context.make_array(signature.args[n])(context, builder, values[n]) for n in range(4)
        )
        total = cgutils.alloca_once_value(builder, vector(None))
        with cgutils.for_range(builder, indices.nitems) as loop:
            gene, factor = (builder.load(builder.gep(array.data, [loop.index])) for array in (indices, data))
            row = builder.gep(builder.bitcast(rows.data, vector.as_pointer()), [builder.zext(gene, ir.IntType(64))])
            lane = builder.insert_element(vector(None), factor, ir.IntType(32)(0))
            lanes = builder.shuffle_vector(lane, lane, ir.VectorType(ir.IntType(32), vector.count)(None))
            builder.store(builder.fadd(builder.load(total), builder.fmul(builder.load(row, align=4), lanes)), total)
        builder.store(builder.load(total), builder.bitcast(target.data, vector.as_pointer()), align=4)

    return numba.void(sums, block, genes, factors, width), generate_code


@compile_kernel()
def _multiply_sparse_rows(indptr: np.ndarray, indices: np.ndarray, data: np.ndarray, blocks: np.ndarray) -> np.ndarray:
    sums = np.empty((len(indptr) - 1, len(blocks), blocks.shape[2]), np.float32)
    for block, row in np.ndindex(len(blocks), len(sums)):
        genes, values = indices[indptr[row] : indptr[row + 1]], data[indptr[row] : indptr[row + 1]]
        if blocks.shape[2] == _NARROW_BLOCK:
            _sum_scaled_rows(sums[row, block], blocks[block], genes, values, _NARROW_BLOCK)  # type: ignore[call-arg]
        else:
            _sum_scaled_rows(sums[row, block], blocks[block], genes, values, _WIDE_BLOCK)  # type: ignore[call-arg]
    return sums


@compile_kernel()
def multiply_rowwise(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """Return the float32 dense product `left @ right`, with a fixed order of summation."""
    product = np.zeros((len(left), right.shape[1]), np.float32)
    for row in range(len(left)):
        for inner in range(len(right)):
            factor = left[row, inner]
            for column in range(right.shape[1]):
                product[row, column] += factor * right[inner, column]
    return product

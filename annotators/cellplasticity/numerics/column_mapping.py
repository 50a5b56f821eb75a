"""Renumbering of a CSR matrix's columns in linear time. SciPy sorts each row, which takes ten times as long."""

import numpy as np
from scipy import sparse

from cellplasticity.numerics.csr import build_csr, get_csr_arrays
from cellplasticity.numerics.jit import compile_kernel


def remap_columns(values: sparse.csr_matrix, targets: np.ndarray, n_columns: int, *, signed: bool) -> sparse.csr_matrix:
    """Move column i of `values` to column `targets[i]` of `n_columns`, or drop it if that is negative.

    The result is float32 with sorted indices and summed duplicates. Zero and NaN entries are dropped, and so are
    negative ones unless `signed`.
    """
    if values.shape[1] != len(targets):
        raise ValueError(f"Expected values on {len(targets)} columns, and got {values.shape[1]}.")
    slots = np.where(targets < 0, n_columns, targets).astype(np.uint32)
    row_slots = np.empty(np.diff(values.indptr).max(initial=0), np.uint64)
    arrays = get_csr_arrays(values, np.float32)
    return build_csr(*_move_columns(*arrays, slots, np.uint32(n_columns), signed, row_slots), n_columns)


@compile_kernel(inline="always")
def _count_bits(bits: np.uint64) -> np.uint64:
    bits = bits - ((bits >> np.uint64(1)) & np.uint64(0x5555555555555555))
    bits = (bits & np.uint64(0x3333333333333333)) + ((bits >> np.uint64(2)) & np.uint64(0x3333333333333333))
    bits = (bits + (bits >> np.uint64(4))) & np.uint64(0x0F0F0F0F0F0F0F0F)
    return (bits * np.uint64(0x0101010101010101)) >> np.uint64(56)


@compile_kernel()
def _move_columns(
    indptr: np.ndarray,
    indices: np.ndarray,
    data: np.ndarray,
    slots: np.ndarray,
    dropped_slot: np.uint32,
    signed: bool,
    row_slots: np.ndarray,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return (data, indices, indptr) of the remapped matrix. `row_slots` is a buffer as long as the longest row.

    Each entry sets its slot's bit in a bitset, and its output index is the number of set bits before it. All dropped
    entries share the last bit, so they are written just past the row's end and then overwritten.
    """
    values, new_indices = np.empty(len(data) + 1, np.float32), np.empty(len(data) + 1, np.int32)
    starts = np.zeros(len(indptr), np.int64)
    bitset, bit_offsets = np.zeros(dropped_slot // 64 + 1, np.uint64), np.zeros(dropped_slot // 64 + 1, np.uint64)
    one, six, low, end = np.uint64(1), np.uint64(6), np.uint64(63), np.uint64(0)
    for row in range(len(indptr) - 1):
        columns, row_values = indices[indptr[row] : indptr[row + 1]], data[indptr[row] : indptr[row + 1]]
        bitset[:] = 0
        bitset[-1] = one << (np.uint64(dropped_slot) & low)
        for entry in range(len(columns)):
            slot = np.uint64(slots[columns[entry]])
            slot = slot if (row_values[entry] > 0) | (signed & (row_values[entry] < 0)) else np.uint64(dropped_slot)
            row_slots[entry] = slot
            bitset[slot >> six] |= one << (slot & low)
        for word in range(len(bitset)):
            bit_offsets[word] = end
            end += _count_bits(bitset[word])
        values[starts[row] : np.int64(end)] = 0
        for entry in range(len(columns)):
            slot = row_slots[entry]
            output_index = bit_offsets[slot >> six] + _count_bits(bitset[slot >> six] & ((one << (slot & low)) - one))
            new_indices[output_index] = slot
            values[output_index] += row_values[entry]
        end -= one
        starts[row + 1] = end
    return values[:end], new_indices[:end], starts

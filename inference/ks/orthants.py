"""Kernels of the KS statistic, which count two samples in every orthant. See `statistic.py`.

Points are indexed through the first sample, of `size` points, and then through the second.
"""

import numpy as np

from popstudy.popsim.arrays import Floats, Ints
from popstudy.popsim.jit import compile_kernel

# The kernels use arithmetic where a branch would be unpredictable, and unsigned indices, which
# numba need not check for a sign.
_u64 = np.uint64


@compile_kernel
def merge_sorted(
    values: Floats, order: Ints, other_values: Floats, other_order: Ints
) -> tuple[Ints, Ints]:
    """Return, along each axis, the pooled points' order and the number strictly below each."""
    (dimension, size), pooled = order.shape, order.shape[1] + other_order.shape[1]
    # Each value's position in the merged row. The last write to a slot is the correct one.
    positions = np.empty((dimension, pooled + 2), np.uint32)
    consumed = np.zeros(dimension, np.int64)
    for position in range(pooled):
        for axis in range(dimension):
            i, j = consumed[axis], position - consumed[axis]
            positions[axis, _u64(i)] = positions[axis, _u64(size + 1 + j)] = position
            consumed[axis] += values[axis, _u64(i)] <= other_values[axis, _u64(j)]
    merged = np.empty((dimension, pooled), np.uint32)
    ranks, row = np.empty_like(merged), np.empty(pooled)
    for axis in range(dimension):
        for i in range(size):
            slot = positions[axis, i]
            row[slot], merged[axis, slot] = values[axis, i], order[axis, i]
        for j in range(pooled - size):
            slot = positions[axis, _u64(size + 1 + j)]
            row[slot], merged[axis, slot] = other_values[axis, j], size + other_order[axis, j]
        rank, previous = 0, -np.inf
        for position in range(pooled):
            rank = max(rank, position * (row[position] != previous))
            previous, ranks[axis, merged[axis, position]] = row[position], rank
    return merged, ranks


@compile_kernel
def _count_bits(word: np.uint64) -> np.int64:
    """Count the set bits. The compiler turns this idiom into one instruction."""
    word -= (word >> _u64(1)) & _u64(0x5555555555555555)
    pairs = _u64(0x3333333333333333)
    word = (word & pairs) + ((word >> _u64(2)) & pairs)
    word = (word + (word >> _u64(4))) & _u64(0x0F0F0F0F0F0F0F0F)
    return np.int64((word * _u64(0x0101010101010101)) >> _u64(56))


@compile_kernel
def _count_by_sweep(y: Ints, second: Ints, size: int, prefix_lengths: Ints, tied: bool) -> Ints:
    """Sum the weights below, equal to and above each y[i], among the first prefix_lengths[i].

    Points of the first sample have weight n2, and those of the `second` -n1. Inserted points are
    bits in the order of y, under a binary tree whose nodes store the weight of their left halves.
    """
    pooled = len(y)
    depth = int(np.log2(pooled // 64 + 1)) + 1
    tree, bits = np.zeros(1 << depth, np.int64), np.zeros((2, 1 << depth), np.uint64)
    tie_weight, tie_count = np.zeros(pooled, np.int64), np.zeros(pooled, np.int32)
    weights = np.empty((3, pooled), np.int64)
    added = running = 0
    for i in range(pooled):
        while added < prefix_lengths[i]:
            rank, side = y[_u64(added)], second[_u64(added)]
            position, weight = int(rank), pooled - size - pooled * int(side)
            if tied:  # else these only cost cache misses
                position += tie_count[rank]
                tie_count[rank] += 1
                tie_weight[rank] += weight
            bits[side, _u64(position >> 6)] |= _u64(1) << _u64(position & 63)
            node = (position >> 6) + len(tree)
            for _ in range(depth):
                tree[_u64(node >> 1)] += weight & ((node & 1) - 1)
                node >>= 1
            running += weight
            added += 1
        word, lower = _u64(y[i] >> 6), (_u64(1) << _u64(y[i] & 63)) - _u64(1)
        below = (pooled - size) * _count_bits(bits[0, word] & lower)
        below -= size * _count_bits(bits[1, word] & lower)
        node = (int(y[i]) >> 6) + len(tree)
        for _ in range(depth):
            below += tree[_u64(node >> 1)] & -(node & 1)
            node >>= 1
        equal = tie_weight[y[i]] if tied else 0
        weights[0, i], weights[1, i], weights[2, i] = below, equal, running - below - equal
    return weights


@compile_kernel
def count_quadrants(order: Ints, ranks: Ints, size: int, inclusive: bool) -> int:
    """Return n1 n2 (D1 + D2) in a plane. A quadrant's weight is n1 n2 times its difference."""
    by_x, by_y, pooled = order[0], order[1], order.shape[1]
    y, second = np.empty(pooled, np.uint32), np.empty(pooled, np.uint8)
    tie_start, tie_end = np.empty(pooled, np.uint32), np.empty(pooled, np.uint32)
    for i in range(pooled):
        tie_start[i], y[i], second[i] = ranks[0, by_x[i]], ranks[1, by_x[i]], by_x[i] >= size
    # The weight of all points below each rank of y, and of those at or below it.
    cumulative = np.empty((pooled, 2), np.int64)
    tied, total = False, 0
    for i in range(pooled):
        rank = ranks[1, by_y[i]]
        cumulative[i, 0] = total
        total += pooled * (by_y[i] < size) - size
        cumulative[rank, 1] = total
        tie_end[tie_start[i]] = i + 1
        tied |= (tie_start[i] != i) | (rank != i)
    for i in range(pooled):
        tie_end[i] = tie_end[tie_start[i]]
    left = _count_by_sweep(y, second, size, tie_start, tied)
    not_right = _count_by_sweep(y, second, size, tie_end, tied) if tied else left

    maxima = np.zeros(2, np.int64)
    for i in range(pooled):
        below, above = not_right[0, i], not_right[2, i]
        at_or_below = cumulative[y[i], 1]
        right_above = -at_or_below - above  # the plane's total weight is zero
        if inclusive:
            sign, unit = (-1, size) if second[i] else (1, pooled - size)
            lower_left = sign * (below + not_right[1, i]) + (0 if tied else unit)
            a, b, c = sign * above, sign * right_above, sign * at_or_below - lower_left
            extreme = max(max(a, b, c, lower_left - unit) + unit, -min(a, b, c, lower_left - unit))
        else:
            extreme = max(
                abs(left[0, i]), abs(left[2, i]), abs(cumulative[y[i], 0] - below), abs(right_above)
            )
        maxima[second[i]] = max(maxima[second[i]], extreme)
    return maxima[0] + maxima[1]


@compile_kernel
def _count_marked_below(bits: Ints, earlier: Ints, rank: int) -> int:
    """Count the set bits below `rank`, from each word's count of bits in `earlier` words."""
    word, lower = _u64(rank >> 6), (_u64(1) << _u64(rank & 63)) - _u64(1)
    return earlier[word] + _count_bits(bits[word] & lower)


@compile_kernel
def count_all_pairs(y: Ints, sample_indices: Ints, samples: int) -> Ints:
    """Return n D1 as (counted, origins), for all pairs of equal-sized planar samples without ties.

    The pooled points are in the order of x, each with its rank in y and its sample's index.
    Pooling them once is much cheaper than merging every pair.
    """
    pooled, words = len(y), len(y) // 64 + 1
    # The number of each sample's points to the left of each point, below it, and both.
    counts = np.empty((3, samples, pooled), np.int16)
    for sample in range(samples):
        left, below, both = counts[0, sample], counts[1, sample], counts[2, sample]
        bits, earlier = np.zeros(words, np.uint64), np.zeros(words, np.int16)
        running = 0
        for i in range(pooled):
            left[i], both[i] = running, _count_marked_below(bits, earlier, y[i])
            if sample_indices[i] == sample:
                running += 1
                bits[y[i] >> 6] |= _u64(1) << _u64(y[i] & 63)
                later = earlier[(y[i] >> 6) + 1 :]
                for word in range(len(later)):
                    later[word] += 1
        for i in range(pooled):
            below[i] = _count_marked_below(bits, earlier, y[i])

    self_counts = np.empty((3, pooled), np.int16)
    for side in range(3):
        for i in range(pooled):
            self_counts[side, i] = counts[side, sample_indices[i], i]
    maxima, extremes = np.zeros((samples, samples), np.int32), np.empty(pooled, np.int32)
    for sample in range(samples):
        for i in range(pooled):
            d_left = np.int32(counts[0, sample, i] - self_counts[0, i])
            d_below = np.int32(counts[1, sample, i] - self_counts[1, i])
            d_both = np.int32(counts[2, sample, i] - self_counts[2, i])
            d_neither = 1 - d_left - d_below + d_both  # the origin is in no quadrant
            extremes[i] = max(
                abs(d_both), abs(d_left - d_both), abs(d_below - d_both), abs(d_neither)
            )
        for i in range(pooled):
            maxima[sample, sample_indices[i]] = max(maxima[sample, sample_indices[i]], extremes[i])
    return maxima


@compile_kernel
def count_by_bits(order: Ints, ranks: Ints, size: int) -> int:
    """Return n1 n2 (D1 + D2) in a few dimensions, with blocks of 64 points as bit sets."""
    dimension, pooled = ranks.shape
    weights = np.zeros((1 << dimension, pooled), np.int64)  # (orthant, origin)
    sides = np.empty((dimension, 2, pooled), np.uint64)  # the points below and above each origin
    members = np.empty((1 << dimension, pooled), np.uint64)
    start = 0
    while start < pooled:
        stop = min(start + 64, size if start < size else pooled)
        block_mask = ~_u64(0) >> _u64(64 - (stop - start))
        for axis in range(dimension):
            at_rank = members[0]
            at_rank[:] = 0
            for point in range(start, stop):
                at_rank[ranks[axis, point]] |= _u64(1) << _u64(point - start)
            running = _u64(0)
            for position in range(pooled):
                origin = order[axis, position]
                running |= at_rank[position]
                sides[axis, 0, origin] = running ^ at_rank[ranks[axis, origin]]
                sides[axis, 1, origin] = running ^ block_mask
        members[0] = block_mask
        for axis in range(dimension):
            for orthant in range(1 << axis):
                lower, upper = members[orthant], members[orthant + (1 << axis)]
                for i in range(pooled):
                    upper[i] = lower[i] & sides[axis, 1, i]
                for i in range(pooled):
                    lower[i] &= sides[axis, 0, i]
        weight = pooled - size if start < size else -size
        for orthant in range(1 << dimension):
            for i in range(pooled):
                weights[orthant, i] += weight * _count_bits(members[orthant, i])
        start = stop
    maxima = np.zeros(2, np.int64)
    for orthant in range(1 << dimension):
        for i in range(pooled):
            maxima[int(i >= size)] = max(maxima[int(i >= size)], abs(weights[orthant, i]))
    return maxima[0] + maxima[1]


@compile_kernel
def count_by_points(ranks: Ints, size: int) -> int:
    """Return n1 n2 (D1 + D2) in many dimensions, by labelling each point with its orthant."""
    dimension, pooled = ranks.shape
    boundary = np.uint32(1 << dimension)
    weight = np.zeros(boundary + 1, np.int64)
    orthant = np.empty(pooled, np.uint32)
    maxima = np.zeros(2, np.int64)
    for origin in range(pooled):
        for i in range(pooled):
            orthant[i] = 0
        for axis in range(dimension):
            row, pivot, bit = ranks[axis], ranks[axis, origin], np.uint32(1 << axis)
            for i in range(pooled):
                code = orthant[i] | (bit if row[i] > pivot else np.uint32(0))
                orthant[i] = boundary if row[i] == pivot else min(np.uint32(code), boundary)
        for i in range(pooled):
            weight[orthant[i]] += pooled - size if i < size else -size
        weight[boundary] = extreme = 0
        for i in range(min(pooled, boundary)):
            occupied = orthant[i] if pooled < boundary else np.uint32(i)
            extreme = max(extreme, abs(weight[occupied]))
            weight[occupied] = 0
        side = np.int64(origin >= size)
        maxima[side] = max(maxima[side], extreme)
    return maxima[0] + maxima[1]

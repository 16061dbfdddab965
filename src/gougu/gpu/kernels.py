"""The Triton kernels. Offsets are 64-bit, and rows are read in their own type and strides.

Numbers are annotated as tensors, since `int` would make Triton cut them to 32 bits and never specialise on them.
"""

import triton
import triton.language as tl

from gougu.kernels import formulas

IS_INTERPRETED = bool(triton.knobs.runtime.interpret)

_SMALLEST_SAFE, _LARGEST_SAFE = tl.constexpr(formulas.SMALLEST_SAFE), tl.constexpr(formulas.LARGEST_SAFE)
_LEAST_PEAK = tl.constexpr(2.0**-1000)  # its inverse is finite
_LEAST_STEP = tl.constexpr(2.0**-57)  # the product of two is a normal float32


@triton.jit
def _positions(block: tl.tensor, SIZE: tl.constexpr) -> tl.tensor:
    return block.to(tl.int64) * SIZE + tl.arange(0, SIZE)


@triton.jit
def _values(starts: tl.tensor, columns: tl.tensor, stride: tl.tensor, dims: tl.tensor) -> tl.tensor:
    """Some columns of some rows, as float64. Those past the last are zero."""
    values = tl.load(starts[:, None] + columns[None, :].to(tl.int64) * stride, columns[None, :] < dims, other=0)
    if values.dtype == tl.bfloat16:  # by its bits, since the interpreter converts it wrongly
        return (values.to(tl.int16, bitcast=True).to(tl.int32) << 16).to(tl.float32, bitcast=True).to(tl.float64)
    else:  # noqa: RET505  Triton compiles whatever follows an `if`
        return values.to(tl.float64)


@triton.jit(do_not_specialize=["count"])
def pack(
    rows: tl.tensor,
    row_stride: tl.tensor,
    column_stride: tl.tensor,
    count: tl.tensor,
    dims: tl.tensor,
    frame: tl.tensor,  # [3][width]: the centre, the partner, and the scale in its first place
    codes: tl.tensor,  # [count][width]
    sums: tl.tensor,  # [count][peak, step, squares, squares missed, product with the partner]
    width: tl.tensor,
    TO_UNIT: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    own = _positions(tl.program_id(0), ROWS)
    exists, starts, lanes = own < count, rows + tl.minimum(own, count - 1) * row_stride, tl.arange(0, COLUMNS)

    peak, poison = tl.zeros((ROWS,), tl.float64), tl.zeros((ROWS,), tl.float64)
    for first in range(0, dims, COLUMNS):
        values = _values(starts, first + lanes, column_stride, dims)
        peak, poison = tl.maximum(peak, tl.max(tl.abs(values), 1)), poison + tl.sum(values * 0, 1)
    scale, to_unit = tl.zeros((ROWS,), tl.float64) + tl.load(frame + 2 * width), tl.full((ROWS,), 1, tl.float64)
    if TO_UNIT:
        scale, length = 1 / tl.where(peak > _LEAST_PEAK, peak, _LEAST_PEAK), tl.zeros((ROWS,), tl.float64)
        for first in range(0, dims, COLUMNS):
            values = _values(starts, first + lanes, column_stride, dims) * scale[:, None]
            length += tl.sum(values * values, 1)
        to_unit = 1 / tl.sqrt(tl.where(length > 0, length, 1))

    widest = tl.zeros((ROWS,), tl.float64)
    for first in range(0, dims, COLUMNS):
        values = _values(starts, first + lanes, column_stride, dims) * scale[:, None] * to_unit[:, None]
        widest = tl.maximum(widest, tl.max(tl.abs(values - tl.load(frame + first + lanes)[None, :]), 1))
    step = tl.maximum((widest / 127).to(tl.float32), _LEAST_STEP).to(tl.float64)

    per_unit = 1 / step
    squares, missed, along = tl.zeros((ROWS,), tl.float64), tl.zeros((ROWS,), tl.float64), tl.zeros((ROWS,), tl.float64)
    for first in range(0, width, COLUMNS):
        values = _values(starts, first + lanes, column_stride, dims) * scale[:, None] * to_unit[:, None]
        moved = values - tl.load(frame + first + lanes)[None, :]
        code = tl.minimum(tl.maximum(tl.floor(moved * per_unit[:, None] + 0.5), -127), 127)
        tl.store(
            codes + own[:, None] * width + (first + lanes)[None, :], code.to(tl.int32).to(tl.int8), exists[:, None]
        )
        miss = moved - code * step[:, None]
        squares, missed = squares + tl.sum(moved * moved, 1), missed + tl.sum(miss * miss, 1)
        along += tl.sum(moved * tl.load(frame + width + first + lanes)[None, :], 1)

    places = sums + own * 5
    tl.store(places, peak + poison, exists)
    tl.store(places + 1, step, exists)
    tl.store(places + 2, squares, exists)
    tl.store(places + 3, missed, exists)
    tl.store(places + 4, along, exists)


@triton.jit
def _terms(terms: tl.tensor, own: tl.tensor) -> tuple[tl.tensor, tl.tensor, tl.tensor, tl.tensor]:
    return (
        tl.load(terms + own * 4),
        tl.load(terms + own * 4 + 1),
        tl.load(terms + own * 4 + 2),
        tl.load(terms + own * 4 + 3),
    )


@triton.jit(do_not_specialize=["queries", "rows"])
def screen(
    query_codes: tl.tensor,
    query_terms: tl.tensor,  # [queries][4]: offset, step, error and reach
    cutoffs: tl.tensor,
    queries: tl.tensor,
    row_codes: tl.tensor,
    row_terms: tl.tensor,
    rows: tl.tensor,
    width: tl.tensor,
    marks: tl.tensor,  # [queries][words], with a bit for each row that cannot be ruled out
    QUERIES: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    # Neighbouring programs share their rows, and all the queries' codes stay in the second-level cache.
    query_tiles = tl.cdiv(queries, QUERIES)
    row_tile = tl.program_id(0) // query_tiles
    own_queries, own_rows = _positions(tl.program_id(0) % query_tiles, QUERIES), _positions(row_tile, ROWS)
    asking, asked = tl.minimum(own_queries, queries - 1), tl.minimum(own_rows, rows - 1)

    lanes = tl.arange(0, COLUMNS)
    left = query_codes + asking[:, None] * width + lanes[None, :]
    right = row_codes + asked[None, :] * width + lanes[:, None]
    products = tl.zeros((QUERIES, ROWS), tl.int32)
    for first in range(0, width, COLUMNS):
        products = tl.dot(tl.load(left + first), tl.load(right + first), products, out_dtype=tl.int32)

    query_offset, query_step, query_error, query_reach = _terms(query_terms, asking)
    row_offset, row_step, row_error, row_reach = _terms(row_terms, asked)
    low = (
        query_offset[:, None]
        + row_offset[None, :]
        - products.to(tl.float32) * (query_step[:, None] * row_step[None, :])
    )
    low = low - query_reach[:, None] * row_error[None, :] - query_error[:, None] * row_reach[None, :]
    survives = ~(low > tl.load(cutoffs + asking)[:, None]) & (own_rows < rows)[None, :]  # as NaN does

    bits = survives.to(tl.int32) << (tl.arange(0, ROWS) % 32)[None, :]
    words = tl.sum(tl.reshape(bits, (QUERIES, ROWS // 32, 32)), 2)
    places = own_queries[:, None] * (tl.cdiv(rows, ROWS) * (ROWS // 32)) + _positions(row_tile, ROWS // 32)[None, :]
    tl.store(marks + places, words, (own_queries < queries)[:, None])


@triton.jit
def _folded(sums: tl.tensor) -> tl.tensor:
    """The eight partial sums, added from first to last."""
    total, lanes = tl.zeros((sums.shape[0],), tl.float64), tl.arange(0, 8)[None, :]
    for lane in tl.static_range(8):
        total += tl.sum(tl.where(lanes == lane, sums, 0), 1)
    return total


@triton.jit
def _is_safe(total: tl.tensor, NARROW: tl.constexpr) -> tl.tensor:
    """Squares of float32 values never leave float64's range, so a sum of 0 then means zeros."""
    return ((total > _SMALLEST_SAFE) & (total < _LARGEST_SAFE)) | ((total == 0) & NARROW)


@triton.jit(do_not_specialize=["count"])
def score(
    queries: tl.tensor,
    query_stride: tl.tensor,
    query_column_stride: tl.tensor,
    rows: tl.tensor,
    row_stride: tl.tensor,
    column_stride: tl.tensor,
    dims: tl.tensor,
    pair_queries: tl.tensor,
    pair_rows: tl.tensor,
    count: tl.tensor,
    distances: tl.tensor,  # NaN where the exact routine would rescale the rows
    FAMILY: tl.constexpr,
    NARROW: tl.constexpr,
    PAIRS: tl.constexpr,
) -> None:
    """`kernels.exact`, step for step: column j goes to partial sum j % 8, by one fused multiplication."""
    own = _positions(tl.program_id(0), PAIRS)
    left = queries + tl.load(pair_queries + own, own < count, other=0) * query_stride
    right = rows + tl.load(pair_rows + own, own < count, other=0) * row_stride
    sums = tl.zeros((PAIRS, 8), tl.float64)
    left_squares = tl.zeros((PAIRS, 8), tl.float64)
    right_squares = tl.zeros((PAIRS, 8), tl.float64)
    for first in tl.range(0, dims, 8, loop_unroll_factor=4):
        columns = first + tl.arange(0, 8)
        a, b = _values(left, columns, query_column_stride, dims), _values(right, columns, column_stride, dims)
        sums = tl.fma(a - b, a - b, sums) if FAMILY == "minkowski" else tl.fma(a, b, sums)
        if FAMILY == "cosine":
            left_squares, right_squares = tl.fma(a, a, left_squares), tl.fma(b, b, right_squares)

    total = _folded(sums)
    if FAMILY == "cosine":
        one, other = _folded(left_squares), _folded(right_squares)
        distance = tl.where(one * other > 0, tl.minimum(tl.maximum(1 - total / tl.sqrt(one * other), 0), 2), 1)
        is_safe = _is_safe(one, NARROW) & _is_safe(other, NARROW)
    elif FAMILY == "dot":
        distance, is_safe = tl.where(total == 0, 0, -total), tl.abs(total) < float("inf")
    else:
        distance, is_safe = tl.sqrt(total), _is_safe(total, NARROW)
    tl.store(distances + own, tl.where(is_safe, distance, float("nan")), own < count)


@triton.jit
def add_up(
    rows: tl.tensor,
    row_stride: tl.tensor,
    column_stride: tl.tensor,
    dims: tl.tensor,
    members: tl.tensor,  # the rows, cluster by cluster
    starts: tl.tensor,  # where each cluster's begin
    factors: tl.tensor,
    sums: tl.tensor,  # [clusters][dims]
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    """Each cluster's weighted sum. Atomic additions would round differently from run to run."""
    cluster, columns = tl.program_id(0).to(tl.int64), _positions(tl.program_id(1), COLUMNS)
    first, stop = tl.load(starts + cluster), tl.load(starts + cluster + 1)
    total = tl.zeros((ROWS, COLUMNS), tl.float64)
    while first < stop:
        places = first + tl.arange(0, ROWS)
        own = tl.load(members + places, places < stop, other=0)
        values = _values(rows + own * row_stride, columns, column_stride, dims)
        total += values * tl.load(factors + own, places < stop, other=0)[:, None]
        first += ROWS
    tl.store(sums + cluster * dims + columns, tl.sum(total, 0), columns < dims)


# Each kernel's block sizes and launch options. The interpreter pays for each program, so it gets larger blocks.
_TALLER = 16 if IS_INTERPRETED else 1
SETTINGS: dict[str, dict[str, int]] = {
    "pack": {"ROWS": 16 * _TALLER, "COLUMNS": 128, "num_warps": 8, "enable_fp_fusion": True},
    "screen": {"QUERIES": 128, "ROWS": 128, "COLUMNS": 128, "num_warps": 8, "num_stages": 3, "enable_fp_fusion": True},
    "score": {"PAIRS": 16 * _TALLER**2, "num_warps": 4, "enable_fp_fusion": False},
    "add_up": {"ROWS": 32 * _TALLER, "COLUMNS": 64, "num_warps": 4, "enable_fp_fusion": False},
}

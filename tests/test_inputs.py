"""Every ordinary form of input gives one answer, and every bad one a message that names the cause."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_array_equal

import gougu as gg
from tests import oracle

ROWS = np.random.default_rng(0).integers(0, 100, (50, 37)).astype(np.float64)


def read_only(rows):
    rows = rows.copy()
    rows.flags.writeable = False
    return rows


def unaligned(rows):
    return np.frombuffer(b"\0" + rows.tobytes(), rows.dtype, offset=1).reshape(rows.shape)


FORMS = {
    **{name: lambda rows, name=name: rows.astype(name) for name in ("f2", "f4", "u1", "i1", "i2", "u4", "i8", "u8")},
    "big-endian": lambda rows: rows.astype(">f4"),
    "long double": lambda rows: rows.astype(np.longdouble),
    "objects": lambda rows: rows.astype(object),
    "lists": np.ndarray.tolist,
    "list of arrays": list,
    "fortran": lambda rows: np.asfortranarray(rows, np.float32),
    "reversed": lambda rows: rows[::-1, ::-1].copy()[::-1, ::-1],
    "stepped": lambda rows: np.repeat(np.repeat(rows, 2, 0), 3, 1)[::2, ::3],
    "read-only": read_only,
    "unaligned": unaligned,
    "masked, with nothing hidden": np.ma.masked_invalid,
    "pandas": pd.DataFrame,
    "pandas, nullable": lambda rows: pd.DataFrame(rows).astype("Int64"),
    "pandas, a column of arrays": lambda rows: pd.Series(list(rows)),
    "pandas, a frame of that column": lambda rows: pd.DataFrame({"vector": list(rows)}),
    "polars": pl.DataFrame,
    "polars, a column of lists": lambda rows: pl.Series(rows.tolist()),
    "polars, a column of arrays": pl.Series,
}

CALLS = {
    "normalize": ("X", lambda rows, _: gg.normalize(rows)),
    "distances": ("X", lambda rows, metric: gg.distances(rows, metric=metric)),
    "similarities": ("Y", lambda rows, metric: gg.similarities(np.float32(ROWS), rows, metric=metric)),
    "paired": ("Y", lambda rows, metric: gg.paired_distances(ROWS, rows, metric=metric)),
    "knn": ("data", lambda rows, metric: gg.knn(rows, metric=metric).distances),
    "knn, one query": ("data", lambda rows, metric: gg.knn(rows, ROWS[0], metric=metric).distances),
    "knn, queries": ("queries", lambda rows, metric: gg.knn(ROWS, rows, metric=metric).distances),
    "within": ("data", lambda rows, metric: gg.within(rows, metric=metric, min_similarity=0.005).distances),
    "groups": ("data", lambda rows, metric: gg.duplicate_groups(rows, metric=metric, min_similarity=0.005)),
}


def assert_same_answers(given, plain):
    for name, (_, call) in CALLS.items():
        found, expected = call(given, "euclidean"), call(plain, "euclidean")
        np.testing.assert_allclose(found, expected, rtol=1e-5 if found.dtype == np.float32 else 0, err_msg=name)


@pytest.mark.parametrize("form", FORMS)
def test_any_form_gives_the_plain_answer(either_path, form):
    assert_same_answers(FORMS[form](ROWS), ROWS)


def test_booleans(either_path):
    assert_same_answers(ROWS > 50, (ROWS > 50).astype(float))


def test_a_memory_map_is_read_and_left_alone(either_path, tmp_path):
    np.save(tmp_path / "rows.npy", ROWS)
    assert_same_answers(np.load(tmp_path / "rows.npy", mmap_mode="r"), ROWS)


def test_tensors():
    torch = pytest.importorskip("torch", reason="PyTorch is not installed")
    for dtype in (torch.float32, torch.float16, torch.bfloat16):
        assert_same_answers(torch.tensor(ROWS, dtype=dtype, requires_grad=True), ROWS)


def test_every_half_precision_value_is_widened_exactly():
    halves = np.arange(2**16, dtype=np.uint16).view(np.float16)
    finite = halves[np.isfinite(halves)]
    assert_array_equal(gg.paired_distances(finite[:, None], [-1], metric="dot"), finite)


@pytest.mark.parametrize(
    ("dtypes", "expected"), [("f2 f4", "f4"), ("u1 i2", "f4"), ("? ?", "f4"), ("f4 f8", "f8"), ("i4 f4", "f8")]
)
def test_a_matrix_is_float32_only_when_no_input_is_wider(dtypes, expected):
    assert gg.distances(*(ROWS.astype(dtype) for dtype in dtypes.split())).dtype == expected


def test_float64_is_not_narrowed(either_path):
    rows = 1 + 1e-12 * ROWS
    assert_array_equal(
        gg.knn(rows, rows, metric="euclidean").ids, oracle.distances(rows, rows, "euclidean").argsort()[:, :10]
    )


@pytest.mark.parametrize("call", CALLS)
@pytest.mark.parametrize("name", oracle.METRICS)
def test_the_first_row_that_is_not_finite_is_named(either_path, call, name):
    argument, run = CALLS[call]
    for dtype, bad, word in (("f4", np.nan, "NaN"), ("f8", np.nan, "NaN"), ("f4", -np.inf, "infinity")):
        rows = ROWS.astype(dtype)
        rows[7, 20] = rows[30, 0] = bad
        with pytest.raises(ValueError, match=f"^{argument} row 7 holds {word} in column 20; drop or repair"):
            run(rows, oracle.metric(name))


@pytest.mark.parametrize("name", oracle.METRICS)
@pytest.mark.parametrize(("dtype", "bad"), [("f2", np.inf), ("f4", np.nan), ("f4", np.inf), ("f8", np.nan)])
def test_a_bad_row_that_no_sample_meets_is_found(name, dtype, bad, random):
    good, metric = random.random((3000, 40)).astype(dtype), oracle.metric(name)
    rows = good.copy()
    rows[2998, 39] = bad
    for run in (
        lambda: gg.knn(rows, good[:100], metric=metric),
        lambda: gg.knn(rows, np.zeros((5, 40)), metric=metric),
        lambda: gg.knn(good[:100], rows, metric=metric),
        lambda: gg.within(rows, good[:100], metric=metric, min_similarity=1),
        lambda: gg.distances(good[:100], rows, metric=metric),
    ):
        with pytest.raises(ValueError, match="row 2998 holds"):
            run()


@pytest.mark.parametrize(
    ("run", "message"),
    [
        (lambda: gg.knn([[np.nan]], metric="dot"), "data row 0 holds NaN"),
        (lambda: gg.knn([[np.nan]], np.empty((0, 1)), metric="dot"), "data row 0 holds NaN"),
        (lambda: gg.distances(np.empty((0, 1)), [[np.inf]]), "Y row 0 holds infinity"),
        (lambda: gg.distances(np.ones(2), np.array([1, np.nan])), "Y row 0 holds NaN in column 1"),
        (lambda: gg.normalize([[1, 2], [3, None]]), "X row 1 holds NaN"),
        (lambda: gg.normalize(np.ma.masked_equal([[1, 2], [3, 4]], 4)), "X row 1 holds NaN"),
        (lambda: gg.normalize([[1, 2], [3, 4], [5]]), "X row 2 has 1 values, but row 0 has 2"),
        (lambda: gg.normalize(pd.Series([[1, 2], None])), "X row 1 has 0 values"),
        (lambda: gg.normalize([[1, 2], [3, "4"]]), "X row 1 holds something that is not a number"),
        (lambda: gg.normalize(pd.DataFrame({"id": ["7"], "x": [1.0]})), "X row 0 .* leave out columns of text"),
        (lambda: gg.normalize(pd.DataFrame({"x": [1, None], "y": [1, 2]}, dtype="Int64")), "X row 1 holds"),
        (lambda: gg.normalize("cat"), "X must hold real numbers, not text"),
        (lambda: gg.normalize([1j]), "not complex numbers"),
        (lambda: gg.normalize(None), "X must hold real numbers"),
        (lambda: gg.normalize(np.ones((2, 2, 2))), "has 3 axes; flatten"),
        (lambda: gg.normalize([]), "X has no dimensions"),
        (lambda: gg.normalize(np.broadcast_to(1.0, (2**33, 2))), "the limit is 4,294,967,295 rows"),
        (lambda: gg.knn([1, 2, 3], metric="dot"), r"data must be a table of rows.*reshape\(-1, 1\)"),
        (lambda: gg.knn(ROWS, [1, 2], metric="dot"), "queries has 2 dimensions from row 0 on, but data has 37"),
        (lambda: gg.distances(np.ones(2), np.ones(3)), "Y has 3 dimensions"),
        (lambda: gg.paired_distances(ROWS, ROWS[:3], metric="dot"), "X has 50 rows and Y has 3"),
        (lambda: gg.knn(ROWS, k=0, metric="dot"), "k must be a whole number"),
        (lambda: gg.knn(ROWS, k=2.5, metric="dot"), "k must be a whole number"),
        (lambda: gg.knn(ROWS, metric="L2"), "unknown metric 'L2'; use 'euclidean', which is never squared"),
        (lambda: gg.distances(ROWS[0], ROWS[1], metric=["dot"]), "unknown metric .* use one of 'cosine'"),
        (lambda: gg.minkowski(0.5), "from 1 to infinity"),
        (lambda: gg.within(ROWS, metric="dot"), "give one threshold"),
        (lambda: gg.within(ROWS, metric="dot", max_distance=1, min_similarity=1), "give one threshold"),
        (lambda: gg.within(ROWS, metric="dot", max_distance=np.nan), "max_distance must be one number"),
        (lambda: gg.within(ROWS, metric="cosine", min_similarity=90), "no cosine similarity is above 1"),
        (lambda: gg.within(ROWS, metric="euclidean", max_distance=-1), "no euclidean distance is negative"),
        (lambda: gg.distances([1e200], [1e200], metric="dot"), "too large for float64"),
        (lambda: gg.knn([[1.7e308], [-1.7e308]], metric="euclidean"), "too large for float64"),
    ],
)
def test_refusal(run, message):
    with pytest.raises(ValueError, match=message):
        run()


def test_searches_have_no_default_metric():
    with pytest.raises(TypeError, match="metric"):
        gg.knn(ROWS)

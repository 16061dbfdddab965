"""Streamed rows give the result that the same rows give in memory."""

import itertools
import json
import tracemalloc
from pathlib import Path

import h5py
import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from safetensors.numpy import save_file
from scipy import sparse

import gougu as gg
from gougu.api.search import repeats
from gougu.backends import nearest
from gougu.backends.blocks import Shard
from gougu.files import parquet_windows
from tests.data import embeddings

METRICS = ["cosine", "dot", "euclidean", "manhattan"]
CUTS = [0, 0, 1, 130, 130, 133, 400]  # uneven, and some empty


def tied(count, dims, seed=0):
    """Few distinct values, with copies and zero rows, so that ties are everywhere."""
    random = np.random.default_rng(seed)
    rows = random.integers(-2, 3, (count, dims)).astype(np.float32)
    rows[random.integers(count, size=count // 5)] = rows[random.integers(count, size=count // 5)]
    rows[random.integers(count, size=count // 150 + 1)] = 0
    return rows


def sharded(rows, block_rows, cuts=None):
    parts = [rows[start:stop] for start, stop in itertools.pairwise(cuts or [0, len(rows)])]
    shards = tuple(Shard(f"part {at}", part, 0, len(part)) for at, part in enumerate(parts))
    return gg.Shards(shards, rows.shape[1], rows.dtype, 10 * block_rows * (4 * rows.shape[1] + 64))


def assert_same(found, expected):
    for name, values in vars(expected).items():
        np.testing.assert_array_equal(getattr(found, name), values, strict=True)


def write_shards(rows, suffix, cuts=CUTS, **options):
    for at, (start, stop) in enumerate(itertools.pairwise(cuts)):
        path, own = Path(f"part-{at}{suffix}"), rows[start:stop]
        table = pl.DataFrame(
            {
                "id": pl.Series([f"{row:04}" for row in range(start, stop)], dtype=pl.String),
                "v": own,
                "n": np.arange(start, stop) % 7,
            }
        )
        if suffix == ".npy":
            np.save(path, own)
        elif suffix == ".parquet":
            table.write_parquet(path, **options)
        elif suffix == ".safetensors":
            save_file({"v": own}, path)
        elif suffix == ".h5":
            with h5py.File(path, "w") as file:
                file["v"] = own
        elif len(own) and suffix == ".fvecs":
            np.hstack([np.full((len(own), 1), own.shape[1], np.int32).view(np.float32), own]).tofile(path)
        elif len(own):
            table.with_columns(pl.Series("v", map(str, own.tolist()))).write_csv(path)
    return f"part-*{suffix}"


@settings(max_examples=40)
@given(st.data())
def test_searches_equal_those_in_memory(data):
    count = data.draw(st.integers(1, 150))
    dims = data.draw(st.sampled_from([1, 3, 40]))
    metric = data.draw(st.sampled_from(METRICS))
    rows, queries, k = tied(count, dims, count), tied(30, dims), data.draw(st.sampled_from([1, 4, 200]))
    cuts = [0, *sorted(data.draw(st.lists(st.integers(0, count), max_size=4))), count]
    shards = sharded(rows, data.draw(st.sampled_from([20, 70])) * (1 + k), cuts)
    limit = float(np.quantile(gg.distances(rows, metric=metric), 0.1, method="lower"))
    for asked in (None, queries, queries[0]):
        assert_same(gg.knn(shards, asked, k=k, metric=metric), gg.knn(rows, asked, k=k, metric=metric))
    shards, options = sharded(rows, 50, cuts), {"metric": metric, "max_distance": limit}
    for asked in (None, queries):
        assert_same(gg.within(shards, asked, **options), gg.within(rows, asked, **options))
    assert_same(gg.knn(queries, shards, k=2, metric=metric), gg.knn(queries, rows, k=2, metric=metric))
    assert_same(repeats(shards, metric, limit), repeats(rows, metric, limit))
    np.testing.assert_array_equal(gg.duplicate_groups(shards, **options), gg.duplicate_groups(rows, **options))


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("make", [tied, embeddings])
def test_the_tiles_keep_ties_across_blocks(metric, make, always_tiles):
    rows, queries = make(900, 64), make(50, 64, 1)
    shards = sharded(rows, 400)
    for asked in (None, queries):
        assert_same(gg.knn(shards, asked, k=3, metric=metric), gg.knn(rows, asked, k=3, metric=metric))
    options = {"metric": metric, "max_distance": gg.distance_quantiles(rows, 0.001, metric=metric)}
    assert_same(gg.within(shards, **options), gg.within(rows, **options))
    np.testing.assert_array_equal(gg.duplicate_groups(shards, **options), gg.duplicate_groups(rows, **options))


def test_a_self_join_visits_each_pair_of_blocks_once(monkeypatch):
    visits, joined = [], nearest._joined
    monkeypatch.setattr(nearest, "_joined", lambda *given: visits.append(given[3]) or joined(*given))
    gg.knn(sharded(embeddings(400), 115), k=1, metric="dot")
    assert sorted(visits) == list(itertools.combinations_with_replacement([0, 100, 200, 300], 2))


def test_a_crowd_of_copies_streams_in_small_pieces():
    shards = sharded(np.ones((600, 3), np.float32), 300)
    sizes = [len(piece) for piece in gg.stream_within(shards, metric="euclidean", max_distance=0)]
    assert sum(sizes) == 600 * 599 // 2
    assert 48 * max(sizes) <= shards.memory
    assert repeats(shards, "euclidean", 0).left.tolist() == [0] * 599


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int16])
@pytest.mark.parametrize(
    "options",
    [
        {"scale": "zscore"},
        {"clip": (0.013, 0.9), "scale": "minmax"},
        {"center": "rows", "groups": [(range(2), 1), (range(2, 9), 3)]},
    ],
)
def test_a_space_is_fitted_to_the_last_bit(options, dtype, monkeypatch, random):
    monkeypatch.setattr("gougu.space.statistics._VALUES_PER_PIECE", 1)
    rows = (random.normal(size=(1000, 9)) * 300 + np.arange(9) * 100).astype(dtype)
    shards, space = sharded(rows, 333, [0, 7, 7, 1000]), gg.Space("manhattan", **options)
    assert_same(gg.knn(shards, rows[:9], metric=space), gg.knn(rows, rows[:9], metric=space))
    np.testing.assert_array_equal(np.asarray(space.fit_transform(shards)), space.fit_transform(rows), strict=True)


@pytest.mark.parametrize("metric", ["euclidean", "cosine", gg.Space("euclidean", scale="zscore")], ids=str)
@pytest.mark.parametrize("init", ["k-means++", "random", "empty clusters"])
def test_kmeans_is_equal_up_to_rounding(metric, init, random):
    rows = embeddings(900, 40) * random.uniform(1, 2, (900, 1)).astype(np.float32)
    weights = random.integers(3, size=900)
    rows[5] = 0
    shards, weights = sharded(rows, 250, [0, 0, 11, 900]), weights if init == "random" else None
    options = {
        "metric": metric,
        "init": rows[[0] * 6] if init == "empty clusters" else init,
        "n_init": 1,
        "random_state": 0,
    }
    found, expected = (gg.KMeans(6, **options).fit(each, sample_weight=weights) for each in (shards, rows))
    np.testing.assert_array_equal(found.labels_, expected.labels_)
    np.testing.assert_allclose(found.cluster_centers_, expected.cluster_centers_, atol=1e-12)
    assert (found.n_iter_, found.inertia_) == (expected.n_iter_, pytest.approx(expected.inertia_, rel=1e-12))
    np.testing.assert_array_equal(found.predict(shards), found.labels_)
    np.testing.assert_allclose(found.transform(shards), expected.transform(rows), atol=1e-9)


@pytest.mark.parametrize("suffix", [".npy", ".parquet", ".safetensors", ".h5", ".fvecs", ".csv"])
def test_every_format_streams(suffix, gougu):
    rows = tied(400, 8)
    shards = gg.open_shards(write_shards(rows, suffix), memory="100KB")
    assert shards.shape == (400, 8)
    assert len(shards.blocks()) > 1
    np.testing.assert_array_equal(shards[np.array([399, 0, 131, 0])], rows[[399, 0, 131, 0]])
    assert_same(gg.knn(shards, k=2, metric="cosine"), gg.knn(rows, k=2, metric="cosine"))


@pytest.mark.parametrize("row_group_size", [50, 10_000])
def test_parquet_windows_in_any_order(row_group_size, gougu, monkeypatch, random):
    monkeypatch.setattr(parquet_windows, "_BATCH_BYTES", 700)
    write_shards(tied(400, 8), ".parquet", [0, 400], row_group_size=row_group_size)
    whole = pl.read_parquet("part-0.parquet")
    for start, stop in [*itertools.pairwise(range(0, 420, 30)), *np.sort(random.integers(400, size=(30, 2))).tolist()]:
        assert parquet_windows.read(Path("part-0.parquet"), start, stop).equals(whole[start:stop])


@pytest.mark.parametrize("suffix", [".npy", ".parquet", ".csv"])
@pytest.mark.parametrize(
    "line",
    [
        "search {} -k 2 -m cosine",
        "search {} {} -k 2 -m euclidean --scale zscore --clip 0.1 0.9",
        "pairs {} -m euclidean --max-distance 2",
        "dedupe {} -m euclidean --max-distance 2 --dropped other.csv",
        "cluster {} -k 3",
        "fix {} -m dot --rejects other.csv",
    ],
)
def test_commands_write_the_same_files(line, suffix, gougu):
    pattern, written = write_shards(tied(400, 8), suffix), []
    for more in ("", "--memory 700KB"):
        Path("other.csv").write_text("")
        gougu(
            f"{line.format(pattern, pattern)} -o out.parquet {more}", as_text=True, status=int("fix" in line)
        )  # copies remain
        table = pl.read_parquet("out.parquet").with_columns(pl.col(pl.Float64).round(10))
        written.append((table.schema, table.rows(), Path("other.csv").read_text()))
    assert written[0] == written[1]
    assert written[0][1]


def test_the_doctor_thresholds_and_npy_output_stream_too(gougu):
    rows = embeddings(400, 32)
    rows[132], rows[399, 3], rows[200] = 0, np.nan, rows[200] * 6
    pattern = write_shards(rows, ".parquet")
    whole, streamed = (
        json.loads(gougu(f"doctor {pattern} -m dot --json {more}", status=1, as_text=True)[0])
        for more in ("", "--memory 700KB")
    )
    assert streamed == whole
    assert {each["code"]: each["ids"] for each in whole["findings"]}["non-finite"] == ["0399"]

    pattern = write_shards(rows := tied(400, 8), ".npy")
    gougu(f"dedupe {pattern} -m euclidean --max-distance 0 -o out.npy --memory 400KB")
    np.testing.assert_array_equal(np.load("out.npy"), rows[np.sort(np.unique(rows, axis=0, return_index=True)[1])])
    tables = [gougu(f"thresholds {pattern} -m euclidean {more}")[0] for more in ("", "--memory 400KB")]
    assert tables[0]["nearest_distance"].equals(tables[1]["nearest_distance"])


CALLS = {
    "knn": lambda rows: gg.knn(rows, np.ones((2, 8)), metric="dot"),
    "self": lambda rows: gg.knn(rows, metric="cosine"),
    "queries": lambda rows: gg.knn(np.ones((2, 8)), rows, metric="dot"),
    "within": lambda rows: gg.within(rows, metric="euclidean", max_distance=1),
    "groups": lambda rows: gg.duplicate_groups(rows, metric="euclidean", max_distance=1),
    "kmeans": lambda rows: gg.KMeans(2).fit(rows),
    "space": lambda rows: gg.Space("dot", clip=(0.1, 0.9)).fit(rows),
    "fitted space": lambda rows: gg.knn(rows, metric=gg.Space("dot", scale="zscore").fit(np.eye(8))),
}


@pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)
def test_a_bad_row_is_named_by_its_place_in_the_whole(call, gougu):
    rows = tied(400, 8)
    rows[[350, 390], 2] = np.nan
    with pytest.raises(ValueError, match=r"row 350 \(row 217 of part-5.npy\) holds NaN in column 2"):
        call(gg.open_shards(write_shards(rows, ".npy"), memory="100KB"))


@pytest.mark.parametrize(
    ("suffix", "spoil", "message"),
    [
        (".npy", lambda path: path.write_bytes(path.read_bytes()[:-9]), "cut off"),
        (".npy", lambda path: np.save(path, np.ones((5, 9))), "9 dimensions"),
        (".parquet", lambda path: path.write_bytes(path.read_bytes()[:-9]), "damaged"),
        (
            ".parquet",
            lambda path: (
                pl.read_parquet(path)
                .with_columns(pl.col("v").arr.to_list().list.head(8 - (pl.row_index() == 250)))
                .write_parquet(path)
            ),
            "row 383 .* has 7 values",
        ),
    ],
)
def test_a_bad_shard_is_named_and_nothing_is_written(suffix, spoil, message, gougu):
    pattern = write_shards(tied(400, 8), suffix)
    spoil(Path(f"part-5{suffix}"))
    before = set(Path().iterdir())
    with pytest.raises(ValueError, match=f"part-5{suffix}: .*{message}"):
        gg.knn(gg.open_shards(pattern, memory="100KB"), metric="dot")
    for line in ("search {} -m dot", "pairs {} -m dot --min-similarity 9", "cluster {} -k 2"):
        assert f"part-5{suffix}" in gougu(f"{line.format(pattern)} -o out.parquet --memory 400KB", status=1)[1]
    assert set(Path().iterdir()) == before


def test_a_map_past_the_budget_is_streamed_within_it(tmp_path, monkeypatch):
    np.save(tmp_path / "rows.npy", embeddings(50_000))
    rows, space = np.load(tmp_path / "rows.npy", mmap_mode="r"), gg.Space("cosine", center="rows")
    expected = gg.knn(rows, rows[:20], metric=space)
    monkeypatch.setenv("GOUGU_MEMORY", str(rows.nbytes // 4))
    gg.knn(rows, rows[:20], metric=space)  # compiles
    tracemalloc.start()
    found, peak = gg.knn(rows, rows[:20], metric=space), tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert_same(found, expected)
    assert peak < rows.nbytes // 4


@pytest.mark.parametrize("memory", ["lots", 0, -1, True, "2 PB"])
def test_a_budget_must_be_an_amount(memory):
    with pytest.raises(ValueError, match="amount of memory"):
        gg.open_shards(np.ones((2, 2)), memory=memory)


def test_columns_of_files_keep_their_names(tmp_path, random):
    table = pl.DataFrame(random.random((50, 3)) * [1, 10, 100], ["a", "b", "c"])
    table.write_parquet(tmp_path / "rows.parquet")
    found = gg.knn(gg.open_shards(tmp_path / "rows.parquet"), table["c", "b", "a"], k=1, metric="euclidean")
    assert not found.distances.any()


def test_steps_may_widen_the_rows(random):
    rows = random.random((300, 4), np.float32)
    first, second = gg.Space("euclidean", scale="zscore").fit(rows.astype(float)), gg.Space("dot", clip=(0.1, 0.9))
    found = second.fit_transform(first.transform(sharded(rows, 100)))
    np.testing.assert_array_equal(np.asarray(found), second.fit_transform(first.transform(rows)), strict=True)


def test_sparse_queries_are_made_dense_a_block_at_a_time():
    rows = tied(200, 8)
    assert_same(gg.knn(sharded(rows, 60), sparse.csr_array(rows), metric="dot"), gg.knn(rows, rows, metric="dot"))


def test_a_file_with_no_rows(gougu):
    np.save("none.npy", np.empty((0, 4)))
    gougu("dedupe none.npy -m euclidean --max-distance 0 --memory 400MB -o out.npy")
    assert np.load("out.npy").shape == (0, 4)


@pytest.mark.parametrize("suffix", [".npy", ".parquet"])
def test_shards_that_are_links_or_empty_lists(suffix, gougu):
    """A model hub's cache keeps its files as links to ones with no extension."""
    rows = tied(400, 8)
    pattern = write_shards(rows, suffix, [0, 150, 400])
    Path(f"part-0{suffix}").rename("blob")
    Path(f"part-0{suffix}").symlink_to("blob")
    np.save("part-2.npy", np.array([]))
    pl.DataFrame([]).write_parquet("part-2.parquet")
    shards = gg.open_shards(pattern, memory="100KB")
    np.testing.assert_array_equal(np.asarray(shards), rows)
    np.testing.assert_array_equal(gg.read_vectors(pattern).vectors, rows)
    Path("blob").unlink()
    with pytest.raises(FileNotFoundError, match=f"part-0{suffix}"):
        gg.knn(shards, metric="dot")


def test_a_shard_with_other_arrays_is_not_taken_for_an_empty_one(gougu):
    np.savez("part-0.npz", rows=np.ones((3, 4)))
    np.savez("part-1.npz", rows=np.ones((3, 1, 4)))
    with pytest.raises(ValueError, match=r"part-1\.npz"):
        gg.read_vectors("part-*.npz")

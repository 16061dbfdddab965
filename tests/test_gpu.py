"""The GPU's results are the CPU's. Without a GPU, the same kernels run under Triton's interpreter."""

import os
import pickle
import sys
from dataclasses import replace

import numpy as np
import pytest
from scipy import sparse

import gougu as gg
from tests import oracle
from tests.data import embeddings
from tests.processes import python
from tests.test_shards import assert_same, tied, write_shards

torch = pytest.importorskip("torch", reason="needs the gpu extra")
if not torch.cuda.is_available():
    os.environ["TRITON_INTERPRET"] = "1"
pytest.importorskip("triton", reason="needs the gpu extra")

from gougu.backends.resident import Resident  # noqa: E402
from gougu.gpu import engine, kernels, scan  # noqa: E402
from gougu.space.metrics import METRICS  # noqa: E402

PRODUCTS = ["cosine", "dot", "euclidean"]
DEVICE = "cpu" if kernels.IS_INTERPRETED else "cuda"
SIZE = 1 if kernels.IS_INTERPRETED else 40  # how many times more rows a real device is given


def tensor(rows):
    return torch.as_tensor(rows, device=DEVICE)


def awkward(name, count, dims, seed):
    random = np.random.default_rng(seed)
    rows = random.normal(size=(count, dims))
    return {
        "plain": lambda: rows.astype(np.float32),
        "ties": lambda: tied(count, dims, seed),
        "near ties": lambda: (1 + 1e-6 * rows).astype(np.float32),
        "offset": lambda: (3e4 + rows).astype(np.float32),
        "uneven": lambda: (rows * 10.0 ** random.uniform(-30, 15, (count, 1))).astype(np.float32),
        "tiny": lambda: (1e-25 * rows).astype(np.float32),
        "huge": lambda: 1e150 * rows,
        "float64": lambda: np.vstack([rows[:-2], rows[:1], 0 * rows[:1]]),
    }[name]()


KINDS = ["plain", "ties", "near ties", "offset", "uneven", "tiny", "huge", "float64"]


@pytest.mark.parametrize("metric", PRODUCTS)
@pytest.mark.parametrize("kind", KINDS)
def test_no_pair_escapes_the_bound_and_every_distance_is_the_cpus(kind, metric):
    rows, queries = awkward(kind, 70 * SIZE, 19, 0), awkward(kind, 24, 19, 1)
    own = scan.Scan(Resident(tensor(queries)), Resident(tensor(rows)), METRICS[metric].formula)
    expected = gg.knn(rows, queries, k=len(rows), metric=metric)
    for rank in (0, 5):  # each query's cut-off is exactly at one of its pairs
        [hits] = scan.survivors(own.queries, own.rows, own.cutoffs(tensor(expected.distances[:, rank])), 1 << 30)
        found = np.full(expected.ids.shape, np.inf)
        found[hits.queries.cpu(), hits.rows.cpu()] = own.distances(hits).cpu()
        np.testing.assert_array_equal(
            np.take_along_axis(found, expected.ids[:, : rank + 1], 1), expected.distances[:, : rank + 1]
        )
        assert kind != "plain" or np.isfinite(found).mean() < 0.15  # and the screen does rule rows out


@pytest.mark.parametrize("metric", PRODUCTS)
@pytest.mark.parametrize(("kind", "dims"), [("plain", 131), ("ties", 3), ("float64", 8)])
def test_searches_equal_the_cpus(kind, dims, metric):
    rows, queries = awkward(kind, 140 * SIZE, dims, 0), awkward(kind, 9, dims, 1)
    options = {"metric": metric, "max_distance": gg.distance_quantiles(rows, 0.01, metric=metric)}
    for asked in (queries, None):
        assert_same(gg.knn(rows, asked, k=4, metric=metric, device="cuda"), gg.knn(rows, asked, k=4, metric=metric))
        assert_same(gg.within(rows, asked, device="cuda", **options), gg.within(rows, asked, **options))
    np.testing.assert_array_equal(
        gg.duplicate_groups(rows, device="cuda", **options), gg.duplicate_groups(rows, **options)
    )


@pytest.mark.parametrize("metric", PRODUCTS)
@pytest.mark.parametrize("precision", ["highest", "medium"])
def test_against_the_oracle_whatever_tf32_is_set_to(metric, precision):
    rows, queries = embeddings(300 * SIZE, 24), embeddings(10, 24, 1)
    torch.set_float32_matmul_precision(precision)
    found = gg.knn(tensor(rows), tensor(queries), metric=metric, device="cuda")
    torch.set_float32_matmul_precision("highest")
    true = oracle.distances(queries, rows, metric)
    np.testing.assert_array_equal(found.ids, np.argsort(true, axis=1)[:, :10])
    np.testing.assert_allclose(found.distances, np.sort(true, axis=1)[:, :10], atol=1e-12)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.uint8, torch.int64, torch.bool])
def test_tensors_are_read_where_they_are(dtype, monkeypatch):
    rows = tensor(9 * np.abs(embeddings(400, 16))).to(dtype).T.contiguous().T[::2]
    on_host, copied, copy = rows.cpu().double().numpy(), [], Resident.__array__
    monkeypatch.setattr(
        Resident, "__array__", lambda self, *given, **named: copied.append(len(self)) or copy(self, *given, **named)
    )
    assert_same(
        gg.knn(rows, rows[3], k=2, metric="cosine", device="cuda"), gg.knn(on_host, on_host[3], k=2, metric="cosine")
    )
    assert max(copied) <= 64  # the sample that the centre is taken from


@pytest.fixture
def small_card(monkeypatch):
    on = engine.GpuEngine.on
    monkeypatch.setattr(engine.GpuEngine, "on", lambda name: replace(on(name), largest_block=9000 * SIZE))
    monkeypatch.setattr(scan, "MOST_QUERIES", 48 * SIZE)
    monkeypatch.setattr(scan, "_BYTES_PER_WORD", 90)


@pytest.mark.parametrize("metric", ["cosine", gg.Space("euclidean", scale="zscore")], ids=str)
def test_data_larger_than_the_card_streams_through_it(metric, small_card):
    rows = tied(120 * SIZE, 8)
    for given in (rows, tensor(rows))[isinstance(metric, gg.Space) :]:
        for asked in (rows[:5], None):
            assert_same(
                gg.knn(given, asked, k=1, metric=metric, device="cuda"), gg.knn(rows, asked, k=1, metric=metric)
            )
    options = {"metric": metric, "max_distance": gg.distance_quantiles(rows, 0.01, metric=metric)}
    assert_same(gg.within(rows, device="cuda", **options), gg.within(rows, **options))
    np.testing.assert_array_equal(
        gg.duplicate_groups(rows, device="cuda", **options), gg.duplicate_groups(rows, **options)
    )


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
@pytest.mark.parametrize("is_streamed", [False, True])
def test_kmeans_is_equal_up_to_rounding(metric, is_streamed, request):
    rows, weights = embeddings(150 * SIZE, 8), np.arange(150 * SIZE) % 3 if metric == "cosine" else None
    given = request.getfixturevalue("small_card") or rows if is_streamed else tensor(rows)
    options = {"n_clusters": 4, "metric": metric, "random_state": 0, "max_iter": 3}
    found = gg.KMeans(device="cuda", **options).fit(given, None, weights)
    expected = gg.KMeans(**options).fit(rows, None, weights)
    np.testing.assert_array_equal(found.labels_, expected.labels_)
    np.testing.assert_allclose(found.cluster_centers_, expected.cluster_centers_, atol=1e-12)
    np.testing.assert_array_equal(found.predict(given), found.labels_)


@pytest.mark.parametrize("metric", ["dot", gg.Space("euclidean", scale="minmax")], ids=str)
def test_a_flat_index(metric, tmp_path):
    rows, queries, ids = tied(90, 8), tied(6, 8, 1), [f"r{row}" for row in range(90)]
    indexes = [gg.Index(rows, ids, metric=metric, kind="flat", device=device) for device in ("cuda", "cpu")]

    def check(**filters):
        assert_same(indexes[0].search(tensor(queries), 3, **filters), indexes[1].search(queries, 3, **filters))
        assert_same(*(each.within(queries, max_distance=0.9, **filters) for each in indexes))

    check()
    for each in indexes:
        each.remove(ids[:2])
        each.upsert(queries[0], ids[50])
    check(exclude=ids[5:40])
    check(only=[])
    indexes[0].save(tmp_path / "saved.gougu")
    indexes[0] = gg.Index.open(tmp_path / "saved.gougu", device="cuda")
    check(only=ids[49:51])
    assert len(pickle.loads(pickle.dumps(indexes[0]))) == 88


def test_commands_take_a_device(gougu):
    pattern = write_shards(tied(40, 8), ".npy", [0, 10, 40])
    gougu(f"index build {pattern} -m cosine -o saved.gougu")
    lines = (
        "search {} -m dot -k 2",
        "search saved.gougu -k 2",
        "pairs {} -m dot --min-similarity 9",
        "dedupe {} -m dot --min-similarity 9",
    )
    for line in lines:
        assert gougu(f"{line.format(pattern)} --device cuda")[0].equals(gougu(line.format(pattern))[0])
    assert gougu(f"cluster {pattern} -k 2 --device cuda")[0]["cluster"].equals(
        gougu(f"cluster {pattern} -k 2")[0]["cluster"]
    )


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: gg.knn([[1], [2]], metric="manhattan", device="cuda"), "not manhattan"),
        (lambda: gg.knn([[1], [2]], metric="dot", device="gpu"), "device must be"),
        (lambda: gg.knn(sparse.eye_array(3), metric="dot", device="cuda"), "data is sparse"),
        (lambda: gg.knn(tensor([[1.0], [2], [np.nan]]), metric="dot", device="cuda"), "data row 2 holds NaN"),
        (
            lambda: gg.knn(np.ones((300, 2)), tensor([[1.0, 2, 3]]), metric="dot", device="cuda"),
            "queries has 3 dimensions",
        ),
        (lambda: gg.knn(tensor([1.0, 2]), metric="dot", device="cuda"), "table of rows"),
        (
            lambda: gg.knn(np.where(np.arange(999)[:, None] == 500, np.inf, 1), metric="dot", device="cuda"),
            "row 500 holds inf",
        ),
        (lambda: gg.knn(np.ones((2, 140_000)), metric="dot", device="cuda"), "limit is .* of 131,072"),
        (lambda: gg.Index([[1]], metric="dot", kind="hnsw", device="cuda"), "not 'hnsw'"),
        (lambda: gg.Index([[1]], metric="dot", recall=0.9, device="cuda"), "recall 0.9"),
    ],
)
def test_refusals(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_there_is_no_silent_fall_back(monkeypatch):
    monkeypatch.setattr(kernels, "IS_INTERPRETED", False)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    with pytest.raises(ValueError, match="needs a GPU"):
        gg.knn([[1], [2]], metric="dot", device="cuda")
    monkeypatch.delitem(sys.modules, "gougu.gpu.engine")
    monkeypatch.setitem(sys.modules, "torch", None)
    with pytest.raises(ValueError, match="needs the gpu extra, and torch is missing"):
        gg.KMeans(1, device="cuda").fit([[1], [2]])


def test_the_core_never_imports_pytorch():
    code = "import sys, gougu as gg; [getattr(gg, name) for name in gg.__all__]; print('torch' in sys.modules)"
    assert python("-c", code).stdout.strip() == "False"


@pytest.mark.parametrize("capability", [80, 90])
def test_the_kernels_compile_for_real_devices(capability, tmp_path):
    code = f"from tests.gpu_targets import check; check({capability})"
    python("-c", code, TRITON_INTERPRET="0", TRITON_CACHE_DIR=str(tmp_path))

"""One contract for all five kinds."""

import gc
import pickle
import threading
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, precondition, rule, run_state_machine_as_test
from numpy.testing import assert_array_equal
from scipy import sparse

import gougu as gg
from gougu.kinds import collection, searching
from gougu.kinds.choice import KINDS
from tests import data, oracle

EXACT, APPROXIMATE = ["flat", "kdtree"], ["ivf", "hnsw", "lsh"]
SERVED = [
    (kind, name)
    for kind in KINDS
    for name in oracle.METRICS
    if KINDS[kind].serves(gg.Space(oracle.metric(name)).metric.formula)
]


@pytest.fixture(params=list(KINDS))
def kind(request):
    return request.param


def assert_same(found, truth, ids=None):
    assert_array_equal(found.ids, truth.ids if ids is None else ids[truth.ids])
    assert_array_equal(found.distances, truth.distances)
    assert_array_equal(found.similarities, truth.similarities)


def assert_true_and_in_order(found, rows, queries, metric, k):
    """For ids that are row numbers."""
    assert found.ids.shape == (len(queries), k)
    for query, ids, distances in zip(queries, found.ids, found.distances, strict=True):
        assert len(set(ids)) == k
        assert_array_equal(distances, gg.paired_distances(query, rows[ids], metric=metric))
        assert list(zip(distances, ids, strict=True)) == sorted(zip(distances, ids, strict=True))


@pytest.mark.parametrize(("kind", "name"), SERVED)
@pytest.mark.parametrize(("dims", "dtype"), [(3, np.float64), (11, np.float32), (97, np.float32)])
def test_awkward_rows(kind, name, dims, dtype):
    metric = oracle.metric(name)
    for label, both in data.awkward_sets(330, dims, dtype):
        rows, queries = both[:300], both[295:]
        index, truth = gg.Index(rows, metric=metric, kind=kind), gg.knn(rows, queries, k=7, metric=metric)
        found = index.search(queries, 7)
        if kind in EXACT:
            assert_same(found, truth)
        else:
            assert_true_and_in_order(found, rows, queries, metric, 7)
            assert (found.distances <= truth.distances[:, -1:]).mean() > 0.85, label


@pytest.mark.parametrize("metric", oracle.PRODUCTS)
@pytest.mark.parametrize("kind", ["flat", "ivf", "hnsw"])
def test_each_instruction_set(instruction_set, kind, metric):
    for label in ("plain", "dominant columns", "extreme signs"):
        both = data.make(label, 640, 150)
        rows, queries = both[:600], both[600:]
        index, truth = gg.Index(rows, metric=metric, kind=kind), gg.knn(rows, queries, metric=metric)
        for part in (slice(None), slice(1), slice(8)):
            found = index.search(queries[part])
            assert (found.distances <= truth.distances[part, -1:]).mean() >= (1 if kind == "flat" else 0.8)


def test_one_query_at_a_time_is_the_batch(kind):
    both = data.make("plain", 830, 6 if kind == "kdtree" else 70)
    rows, queries = both[:800], both[800:]
    index = gg.Index(rows, metric="euclidean", kind=kind)
    for gone in ([], range(30), range(30, 400)):
        index.remove(gone)
        batch = index.search(queries, 5)
        for form in (np.float32, np.float64, np.atleast_2d, np.ndarray.tolist):
            singles = [index.search(form(query), 5) for query in queries]
            assert {each.ids.shape for each in singles} == {(1, 5) if form is np.atleast_2d else (5,)}
            for name in ("ids", "distances", "similarities"):
                assert_array_equal(np.vstack([getattr(each, name) for each in singles]), getattr(batch, name))
        for bad in (np.nan, np.inf):
            with pytest.raises(ValueError, match="queries row 0 holds"):
                index.search(np.full_like(queries[0], bad), 5)
        assert_array_equal(index.search(queries[0], 5).ids, batch.ids[0])


def test_threads_change_nothing(kind, use_threads):
    both, results = data.make("plain", 9400, 40), []
    for threads in (1, 3):
        use_threads(threads)
        results.append(gg.Index(both[:9000], metric="cosine", kind=kind, recall=0.7).search(both[9000:]))
    assert_same(*results)


@pytest.mark.parametrize("queries", [1, 64])
def test_fewer_rows_than_k(kind, queries):
    index, asked = gg.Index(metric="euclidean", kind=kind), np.zeros((queries, 2))
    assert index.search(asked, 5).ids.shape == (queries, 0)
    assert len(index.within(asked, max_distance=9)) == 0
    index.add([[1, 0], [0, 2]])
    assert index.search(asked, 5).ids.tolist() == [[0, 1]] * queries
    index.remove([0, 1])
    assert index.search(asked, 5).ids.shape == (queries, 0)
    assert index.add([3, 3]).tolist() == [2]


def test_known_answers(kind):
    def line(count):
        return gg.Index(np.arange(count)[:, None], metric="euclidean", kind=kind)

    assert len(set(gg.Index(data.make("plain", 60, 4), metric="cosine", kind=kind).search(np.ones(4), 30).ids)) == 30
    index = line(200)
    index.remove(range(190))
    assert index.search([0]).ids.tolist() == list(range(190, 200))
    assert line(1000).search([0], 3, only={500, 900, 990}).ids.tolist() == [500, 900, 990]

    index = gg.Index([[1, 1], [2, 2]], [1, 2], metric="euclidean", kind=kind)
    index.remove(2)
    index.upsert([5, 5], 1)
    assert (len(index), index.get(1).tolist(), index.search([0, 0]).ids.tolist()) == (1, [5, 5], [1])

    rows = np.array([[1, 1]] * 500 + [[i, 0] for i in range(2, 42)])
    index = gg.Index(rows, metric="euclidean", kind=kind)
    assert index.search(rows[500:], 1).ids.ravel().tolist() == list(range(500, 540))
    assert index.search([1, 1], 20).distances.tolist() == [0] * 20


def test_a_tree_of_copies():
    index = gg.Index(np.arange(300_000)[:, None] % 3, metric="euclidean", kind="kdtree")
    found = index.search(np.full((1000, 1), 0.9), 3)
    assert found.ids.tolist() == [[1, 4, 7]] * 1000
    assert found.distances[0, 0] == pytest.approx(0.1)


@pytest.mark.parametrize("k", [1, 70])
def test_a_large_tree_among_ties(k, random):
    rows, queries = random.integers(40, size=(50_000, 3)).astype(np.float32), random.integers(80, size=(1200, 3)) / 2
    index = gg.Index(rows[:48_000], metric="manhattan")
    for part in np.split(rows[48_000:], [1700, 1990]):
        index.add(part)
    assert index.kind == "kdtree"
    assert_same(index.search(queries, k), gg.knn(rows, queries, k=k, metric="manhattan"))


def test_thresholds(kind):
    both = data.make("plain", 1560, 5)
    rows, queries, odd = both[:1500], both[1500:], np.arange(1, 1500, 2)
    index = gg.Index(rows, metric="cosine", kind=kind)
    for floor, asked in [(0.97, queries), (0.5, queries), (0.9, queries[:1]), (-1, queries[:2])]:
        found = index.within(asked, min_similarity=floor, only=odd)
        truth = gg.within(rows[odd], asked, metric="cosine", min_similarity=floor)
        ours, true = (
            list(zip(each.left, each.distances, ids, strict=True))
            for each, ids in ((found, found.right), (truth, odd[truth.right]))
        )
        assert ours == sorted(set(ours) & set(true))
        assert len(ours) >= len(true) * (1 if kind in EXACT else 0.9)


def test_a_space_travels_with_the_rows(kind):
    rows = pd.DataFrame(data.make("plain", 200, 3, float) * [1, 100, 0.01], columns=["a", "b", "c"])
    space = gg.Space("euclidean", clip=(0.01, 0.99), scale="zscore", groups=[(["a", "b"], 1), ("c", 2)])
    index = gg.Index(rows[:150], metric=space, kind=kind, recall=0.99)
    assert space.needs_fitting
    index.add(rows[150:][["c", "a", "b"]])
    index = pickle.loads(pickle.dumps(index))
    assert_array_equal(index.get(range(200)), rows)
    assert_same(index.search(rows[:9][["b", "c", "a"]], 1), gg.knn(rows, rows[:9], k=1, metric=space.fit(rows[:150])))
    assert index.search(rows[:1], 200).distances[0, -1] == gg.distances(rows[:1], rows, metric=space).max()


def test_wider_rows_are_never_rounded(kind):
    index = gg.Index(data.make("plain", 100, 40).astype(np.float16), metric="euclidean", kind=kind)
    index.add(np.ones(40, np.int64))
    assert index.get(100).dtype == np.float32
    index.add(np.full(40, 1 + 2.0**-40))
    assert index.get(101)[0] == 1 + 2.0**-40
    assert index.search(np.full(40, 1 + 2.0**-40), 2).ids.tolist() == [101, 100]


@pytest.mark.parametrize("metric", ["cosine", "manhattan", gg.Space("dot", scale="minmax")])
def test_sparse_rows(metric, random):
    rows = sparse.random_array((300, 5000), density=0.003, rng=random, format="csr", dtype=np.float32)
    index = gg.Index(rows[:200], metric=metric, recall=0.9)
    index.add(rows[200:250])
    index.add(rows[250:].toarray())
    index.remove(range(40))
    index, kept = pickle.loads(pickle.dumps(index)), np.arange(40, 300)
    assert (index.get(kept) != rows[kept]).nnz == 0
    for queries in (rows[:20], rows[:20].toarray() / 3.0, rows[:20].astype(float) / 3):
        assert_same(index.search(queries), gg.knn(rows[kept], queries, metric=index.metric), kept)
    assert_array_equal(index.within(rows[50:51], max_distance=1e9).right, index.search(rows[50:51], 999).ids[0])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda index: index.add([[1, 2], [3, np.nan]], ["x", "y"]), "vectors row 1 holds NaN"),
        (lambda index: index.add([1, 2, 3], "x"), "3 dimensions from row 0 on, but the index has 2"),
        (lambda index: index.add([[1, 2], [3, 4]], ["x", "a"]), "already has the id 'a'; .* upsert"),
        (lambda index: index.upsert([[1, 2], [3, 4]], ["x", "x"]), "'x' twice"),
        (lambda index: index.upsert([[1, 2], [3, 4]], ["a"]), "1 ids for 2 rows"),
        (lambda index: index.add([1, 2]), "pass ids"),
        (lambda index: index.add([1, 2], 7), "ids are texts, but ids holds the number 7"),
        (lambda index: index.add([[1, 2], [3, 4]], ["x", 7]), "holds 7 at position 1"),
        (lambda index: index.remove(["a", "z"]), "no row with the id 'z'"),
        (lambda index: index.get("z"), "no row with the id 'z'"),
        (lambda index: index.search([1, 2], only=[True, False]), "not a mask"),
        (lambda index: index.search([1, 2], exclude=[7]), "exclude holds the number 7"),
        (lambda index: index.search([1, 2], 0), "k must be"),
        (lambda index: index.search([[1, 2], [np.inf, 0]]), "queries row 1 holds infinity"),
        (lambda index: index.within([1, 2]), "give one threshold"),
        (lambda index: index.calibrate(recall=95), "recall must be"),
        (lambda index: index.calibrate([[1, 2, 3]]), "3 dimensions"),
    ],
)
def test_a_refusal_changes_nothing(kind, call, message):
    index = gg.Index([[1, 0], [0, 1]], ["a", "b"], metric="cosine", kind=kind)
    with pytest.raises(ValueError, match=message):
        call(index)
    assert (index.ids.tolist(), index.get(["a", "b"]).tolist()) == (["a", "b"], [[1, 0], [0, 1]])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"metric": "dot", "kind": "kdtree"}, "kinds that can are 'flat', 'ivf', 'hnsw', 'lsh'"),
        ({"metric": "manhattan", "kind": "hnsw"}, "kinds that can are 'flat', 'kdtree'"),
        ({"metric": "dot", "kind": "ivf", "recall": 1.0}, "must be under 1"),
        ({"metric": "dot", "kind": "annoy"}, "unknown kind"),
        ({"metric": gg.Space("dot", scale="zscore")}, "cannot fit its Space"),
        ({"metric": "dot", "kind": "ivf", "data": sparse.eye_array(3)}, "cannot hold sparse rows"),
    ],
)
def test_bad_settings(options, message):
    with pytest.raises(ValueError, match=message):
        gg.Index(**options)


def test_ids_may_come_from_a_generator_that_asks_the_index():
    index = gg.Index(np.eye(3), metric="dot")
    index.remove(each for each in [1, 9, "a", None] if each in index)
    assert index.search([1, 1, 1], only=(each for each in [1, 2] if each in index)).ids.tolist() == [2]


@pytest.mark.parametrize("names", [["a", "b"], [("x", 1), ("x", 2)]])
def test_a_frames_row_is_matched_by_name(names):
    frame = pd.DataFrame([[0, 1], [1, 0]], columns=pd.Index(names))
    index = pickle.loads(pickle.dumps(gg.Index(frame, metric="euclidean")))
    assert index.search(frame.iloc[0, ::-1], 1).ids.tolist() == [0]


def test_the_callers_arrays_are_not_kept():
    rows, ids = np.eye(3, dtype=np.float32), np.array([9, -4, 2**62])
    index = gg.Index(rows, ids, metric="dot")
    rows[:], ids[:], index.get([9])[:], index.ids[:] = 0, 0, 0, 0
    assert (index.get(-4).tolist(), 2**62 in index, 0 in index) == ([0, 1, 0], True, False)


def test_text_ids_follow_their_rows_as_gaps_are_closed(random):
    model = {f"id{row}": [row, 0] for row in range(400)}
    index, names = gg.Index(list(model.values()), list(model), metric="euclidean"), np.array(list(model))
    for turn in range(1, 60):
        written, removed = (random.choice(among, 12, replace=False).tolist() for among in (names, list(model)))
        index.remove(removed)
        index.upsert(rows := [[row, turn] for row in range(12)], written)
        model = {id: row for id, row in model.items() if id not in removed} | dict(zip(written, rows, strict=True))
        assert index.get(list(model)).tolist() == list(model.values())
        assert [id in index for id in removed] == [id in model for id in removed]


def test_an_interrupted_write_leaves_a_whole_index(kind, monkeypatch):
    rows = data.make("plain", 300, 40)
    index = gg.Index(rows[:290], metric="cosine", kind=kind)

    def interrupt(*_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):  # noqa: PT012
        patch.setattr(KINDS[kind], "extend", interrupt)
        index.add(rows[290:299])
    assert_same(index.search(rows[280:]), gg.knn(rows[:299], rows[280:], metric="cosine"))
    index.add(rows[299])
    assert index._collection.kind.name == kind


def test_searches_run_beside_a_writer(kind):
    """Each row's first value is its id, so a result that mixed two states would show."""
    rows = np.column_stack([np.arange(400), np.zeros((400, 39))]).astype(np.float32)
    index, done, faults = gg.Index(rows, metric="euclidean", kind=kind), threading.Event(), []

    def read(queries):
        try:
            while not done.is_set():
                found = index.search(queries, 5)
                assert_array_equal(found.distances, np.abs(found.ids - queries[..., :1]))
        except Exception as error:
            faults.append(error)

    readers = [threading.Thread(target=read, args=(queries,)) for queries in (rows[7], rows[300], rows[::9])]
    for reader in readers:
        reader.start()
    for start in list(range(0, 400, 10)) * 2:
        index.remove(range(start, start + 10))
        index.upsert(rows[start : start + 20], range(start, min(start + 20, 400)))
    done.set()
    for reader in readers:
        reader.join()
    assert not faults


@pytest.mark.parametrize("dims", [8, 384])
def test_memory_is_bounded_and_reclaimed(kind, dims, monkeypatch, request):
    gc.freeze()  # or each collection below would walk all that the compiler keeps
    request.addfinalizer(gc.unfreeze)
    monkeypatch.setattr(collection, "calibrate", lambda *_: collection.Calibration())
    rows = data.make("plain", 12_000, dims)
    for count in (8200, 12_000):  # the compiler's memory is not the index's
        index = None
        tracemalloc.start()
        index, sizes = gg.Index(rows[:count], metric="cosine", kind=kind), []
        for start in range(0, count // 5, count // 50):
            index.upsert(rows[start : start + count // 50], range(start, start + count // 50))
            gc.collect()
            sizes.append(tracemalloc.get_traced_memory()[0])
        index.remove(range(count // 2))
        gc.collect()
        last = tracemalloc.get_traced_memory()[0]
        tracemalloc.stop()
    allowed, directions = 1.6 * rows.nbytes + (200 + 32) * len(rows), 448 * dims * 4
    assert max(sizes) < allowed
    assert last < allowed / 2 + directions


def test_against_a_dict(kind, tmp_path):
    vectors = st.integers(0, 60).map(lambda seed: np.random.default_rng(seed).integers(-3, 4, 70).astype(np.float32))
    names = st.integers(0, 90)

    class Machine(RuleBasedStateMachine):
        def __init__(self):
            super().__init__()
            self.model = dict(enumerate(data.make("ties", 80, 70)))
            self.index = gg.Index(list(self.model.values()), metric="euclidean", kind=kind)

        @rule(rows=st.dictionaries(names, vectors, min_size=1, max_size=12))
        def upsert(self, rows):
            self.index.upsert(list(rows.values()), list(rows))
            self.model = {name: row for name, row in self.model.items() if name not in rows} | rows

        @rule(row=vectors)
        def add(self, row):
            [name] = self.index.add(row).tolist()
            assert name not in self.model
            self.model[name] = row

        @precondition(lambda self: self.model)
        @rule(draw=st.data())
        def remove(self, draw):
            gone = draw.draw(st.sets(st.sampled_from(list(self.model)), max_size=30))
            self.index.remove(gone)
            self.model = {name: row for name, row in self.model.items() if name not in gone}

        @rule()
        def reopen(self):
            self.index.save(tmp_path / "index")
            self.index = gg.Index.open(tmp_path / "index")

        @rule(query=vectors, k=st.integers(1, 40), only=st.none() | st.sets(names), exclude=st.none() | st.sets(names))
        def search(self, query, k, only, exclude):
            eligible = [name for name in self.model if (only is None or name in only) and name not in (exclude or ())]
            true = {name: np.linalg.norm(self.model[name] - query.astype(float)) for name in eligible}
            found = self.index.search(query, k, only=only, exclude=exclude)
            assert len(set(found.ids)) == len(found.ids) == min(k, len(eligible))
            assert found.distances.tolist() == [true[name] for name in found.ids] == sorted(found.distances)
            assert kind in APPROXIMATE or found.ids.tolist() == sorted(eligible, key=true.get)[:k]

        @invariant()
        def holds_the_same(self):
            assert self.index.ids.tolist() == list(self.model)
            assert_array_equal(self.index.get(list(self.model)).ravel(), np.ravel(list(self.model.values())))

    run_state_machine_as_test(Machine, settings=settings(max_examples=12, stateful_step_count=40))


def test_a_named_kind_is_really_searched(kind, monkeypatch):
    both = data.make("plain", 2020, 40)
    index = gg.Index(both[:2000], metric="euclidean", kind=kind)
    monkeypatch.setattr(searching.nearest, "nearest", None)
    for options in ({}, {"exclude": range(0, 2000, 2)}):
        assert index.search(both[2000:], **options).ids.shape == (20, 10)

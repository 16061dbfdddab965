import json
import signal
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from safetensors.numpy import load_file

import gougu as gg
from gougu.kinds.choice import KINDS
from gougu.storage import container
from tests import data
from tests.processes import python
from tests.test_index import assert_same

FIXTURES = Path(__file__).parent / "index_files"


@pytest.fixture(params=list(KINDS))
def saved(request, tmp_path):
    """An index with text ids, removed rows and copies, and its file."""
    rows = data.make("plain", 200, 70)
    rows[190:] = rows[5]
    index = gg.Index(rows[:195], [f"名{at}\0" for at in range(195)], metric="cosine", kind=request.param)
    index.add(rows[195:], list("abcde"))
    index.remove(["名5\0", "c"])
    index.metadata["note"] = [1]
    index.save(tmp_path / "a.gougu")
    return index, tmp_path / "a.gougu"


def test_a_file_opens_as_it_was_with_no_rebuild(saved, monkeypatch):
    (index, path), queries = saved, data.make("plain", 30, 70)
    monkeypatch.setattr(KINDS[index.kind], "build", None)
    opened, before = gg.Index.open(path), path.read_bytes()
    assert (repr(opened), opened.metadata, opened.target_recall) == (repr(index), {"note": [1]}, index.target_recall)
    assert_same(opened.search(queries), index.search(queries))
    assert not opened._collection.shelf.rows.flags.owndata
    for each in (index, opened):
        each.upsert(queries[:3], ["a", "x", "y"])
    assert_same(opened.search(queries), index.search(queries))
    assert path.read_bytes() == before
    assert_array_equal(load_file(path)["rows.dense"][0], index.get("名0\0"))


@pytest.mark.parametrize("metric", ["dot", gg.minkowski(2.5), gg.Space("cosine", center="rows")])
def test_an_empty_index_keeps_its_metric(metric, tmp_path):
    gg.Index(metric=metric).save(tmp_path / "empty")
    opened = gg.Index.open(tmp_path / "empty")
    opened.add([[1, 2, 4]])
    assert opened.search([3, 1, 1]).distances[0] == gg.distances([[1, 2, 4]], [[3, 1, 1]], metric=metric)


def test_any_changed_byte_or_length_is_refused(saved, random):
    whole, path = saved[1].read_bytes(), saved[1]
    header = 8 + int.from_bytes(whole[:8], "little")
    damaged = [whole[:length] for length in (0, 5, 100, header, len(whole) // 2, len(whole) - 1)] + [whole + b"\0"]
    for at in [*range(40), *random.integers(header, size=150), *random.integers(len(whole), size=40), len(whole) - 1]:
        damaged.append(whole[:at] + bytes([whole[at] ^ 1 << random.integers(8)]) + whole[at + 1 :])
    for content in damaged:
        path.write_bytes(content)
        with pytest.raises(ValueError, match=r"a\.gougu (is damaged|is not a gougu index|has format version)"):
            gg.Index.open(path)


def test_a_save_that_could_not_be_opened_is_refused(tmp_path):
    index = gg.Index([[1, 2]], metric="dot")
    with pytest.raises(FileNotFoundError, match=r"missing.a\.gougu"):
        index.save(tmp_path / "missing" / "a.gougu")
    index.metadata = None
    with pytest.raises(ValueError, match="metadata must be a dict"):
        index.save(tmp_path / "a.gougu")


def test_a_newer_file_asks_for_a_newer_gougu(tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(container, "VERSION", container.VERSION + 1)
        gg.Index(metric="dot").save(tmp_path / "new")
    with pytest.raises(ValueError, match="needs a newer gougu"):
        gg.Index.open(tmp_path / "new")


def test_wrong_arrays_under_right_checksums_reach_no_kernel(saved, random):
    """Each is refused, or is harmless. With bounds checks on, a harmful one would raise IndexError."""
    (index, path), queries = saved, data.make("plain", 5, 70)
    facts, arrays = index._stored_form()
    refused = 0
    for name, array in arrays.items():
        wrongs = [array[:-1], array.astype(np.float64 if array.dtype.kind != "f" else np.uint8)]
        for value in (-1, 0, 199, 200, 2**31) if array.dtype.kind in "iu" and array.size else ():
            wrongs.append(array.copy())
            wrongs[-1].flat[random.integers(array.size, size=3)] = np.int64(value).astype(array.dtype)
        for wrong in wrongs:
            container.save(path, "index", facts, arrays | {name: wrong})
            try:
                opened = gg.Index.open(path)
            except ValueError:
                refused += 1
                continue
            assert opened.search(queries).ids.shape == (5, 10)
            opened.add(queries, list("vwxyz"))
            opened.remove(opened.ids[:30])
    assert refused > len(arrays)


def test_a_process_killed_while_saving_leaves_the_old_file(tmp_path):
    gg.Index([[1, 2]], metric="dot").save(tmp_path / "kept")
    script = f"""
import os, signal, gougu as gg
from gougu.storage import container
container._checksums = lambda *_: os.kill(os.getpid(), signal.SIGKILL)
gg.Index([[3, 4]] * 9999, metric="dot").save({str(tmp_path / "kept")!r})
"""
    assert python("-c", script, check=False).returncode == -signal.SIGKILL
    assert gg.Index.open(tmp_path / "kept").get([0]).tolist() == [[1, 2]]


@pytest.mark.parametrize("path", sorted(FIXTURES.glob("*/*.gougu")), ids=lambda path: f"{path.parent.name}/{path.stem}")
def test_files_of_every_version_open_on_every_cpu(path, instruction_set):
    index, expected = gg.Index.open(path), json.loads(path.with_suffix(".json").read_text("utf-8"))
    assert (repr(index.metric), index.kind, index.ids.tolist()) == (
        expected["metric"],
        expected["kind"],
        expected["ids"],
    )
    found = index.search(expected["queries"], 3)
    assert (found.ids.tolist(), found.distances.tolist()) == (expected["found"], expected["distances"])
    index.upsert(expected["queries"][0], expected["ids"][0])
    assert index.search(expected["queries"][0], 1).ids[0] == expected["ids"][0]


@pytest.mark.parametrize("folder", sorted(FIXTURES.iterdir()), ids=lambda folder: folder.name)
def test_recommenders_of_every_version_open(folder):
    expected = json.loads((folder / "models.json").read_text())
    assert gg.Recommender.open(folder / "recommender.model").recommend(k=2)["item"].to_list() == expected["lists"]
    predictor = gg.RatingPredictor.open(folder / "predictor.model")
    assert predictor.predict("用户1", range(9)).tolist() == pytest.approx(expected["ratings"])


def test_each_kind_has_a_file_of_the_current_version():
    assert {path.stem for path in FIXTURES.glob(f"v{container.VERSION}/*.gougu")} >= set(KINDS)

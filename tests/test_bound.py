"""No true distance escapes the bounds that the real tiles give it."""

from contextlib import nullcontext
from fractions import Fraction

import numpy as np
import pytest

from gougu.kernels.layout import Tile
from gougu.search import lines, scan
from gougu.space.metrics import as_metric
from tests import data, oracle


def bounds(rows, queries, tile, monkeypatch, regions=()):
    """Every pair's (low, high), read from a collector that is too roomy ever to drop one; and the key map."""
    monkeypatch.setattr(scan, "choose_tile", lambda *_: tile)
    search = scan.Scan(rows, queries, tile.formula, regions=regions)
    shape = len(queries), len(rows) + 1
    found = lines.collector_for(0, search.keys, np.full(shape, np.inf), np.full(shape, 0), shape[1])
    search.run(lambda: nullcontext(found))
    low, high = np.full((2, len(queries), len(rows)), np.nan)
    for query, (ceilings, waiting) in enumerate(found.counts):
        assert ceilings == waiting
        bounded = found.waiting[query, :waiting]
        low[query, bounded], high[query, bounded] = found.floors[query, :waiting], found.ceilings[query, :waiting]
    return low, high, search.keys


def assert_enclosed(low, high, keys, distances, label):
    with np.errstate(all="ignore"):
        key = distances * keys.query_scale * keys.data_scale + keys.shift
        key = key * key / 2 if keys.power == 2 else key
        escaped = (key <= low) | (key >= high)
    assert not escaped.any(), label


def tile_for(instruction_set, name, precision):
    formula = as_metric(oracle.metric(name)).formula
    return Tile(instruction_set, formula, precision.replace(" in place", ""), "bounds", in_place="place" in precision)


TILES = [(name, precision) for name in oracle.PRODUCTS for precision in ("int8", "float32", "float32 in place")]
TILES += [(name, "float32") for name in oracle.METRICS if name not in oracle.PRODUCTS]


@pytest.mark.parametrize(("name", "precision"), TILES)
def test_every_key_lies_within_its_bounds(instruction_set, name, precision, monkeypatch):
    tile = tile_for(instruction_set, name, precision)
    for dtype in [np.float32] if tile.in_place else [np.float32, np.float64]:
        for dims in (1, 3, 33, 97, 600):
            for kind, rows in data.awkward_sets(150, dims, dtype):
                queries = np.vstack([rows[:2], rows[-11:]])
                low, high, keys = bounds(rows[:-11], queries, tile, monkeypatch)
                assert_enclosed(low, high, keys, oracle.exact_matrix(queries, rows[:-11], name), (kind, dims, dtype))


@pytest.mark.parametrize("name", oracle.PRODUCTS)
@pytest.mark.parametrize("types", [(np.float32, np.float64), (np.float64, np.float32)])
def test_bounds_hold_in_regions_and_across_types(instruction_set, name, types, monkeypatch):
    tile = tile_for(instruction_set, name, "int8")
    for kind in data.KINDS:
        both = data.make(kind, 120, 70, np.float64)
        rows, queries = both[:100].astype(types[0]), both[100:].astype(types[1])
        regions = [np.flatnonzero((rows[:, 0] > rows[0, 0]) == side) for side in (True, False)]
        low, high, keys = bounds(rows, queries, tile, monkeypatch, [each for each in regions if len(each)])
        assert_enclosed(low, high, keys, oracle.exact_matrix(queries, rows, name), kind)


@pytest.mark.parametrize(("name", "precision"), TILES)
def test_bounds_are_narrow_on_ordinary_data(instruction_set, name, precision, monkeypatch):
    """Infinite bounds would pass the tests above."""
    rows = data.make("plain", 210, 384)
    low, high, _ = bounds(rows[:200], rows[200:], tile_for(instruction_set, name, precision), monkeypatch)
    assert (high - low).mean() < (1.3 if precision == "int8" else 0.1) * low.std()


def test_the_longest_coded_rows_do_not_overflow(instruction_set, monkeypatch):
    rows = np.repeat(np.float32([[1], [-1]] * 4), 2**17, axis=1)
    low, high, keys = bounds(rows, rows, tile_for(instruction_set, "dot", "int8"), monkeypatch)
    assert not np.isnan(low).any()
    assert_enclosed(low, high, keys, oracle.exact_matrix(rows, rows, "dot"), "all ones")


def test_a_cutoff_is_never_below_its_key(random):
    keys = scan.KeyMap(1.0, 2.0**-7, 0.0, 2.0)
    for distance in 10 ** random.uniform(-30, 18, 500):
        assert Fraction(float(keys.key_above(distance))) >= (Fraction(distance) / 2**7) ** 2 / 2

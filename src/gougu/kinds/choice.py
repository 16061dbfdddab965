"""Which kind serves what, and which one `auto` takes."""

from gougu.kernels import isa
from gougu.kernels.formulas import Formula
from gougu.kernels.layout import Tile
from gougu.kernels.rows import AnyRows
from gougu.kernels.sparse import Sparse
from gougu.kinds.flat import Flat
from gougu.kinds.hnsw import Hnsw
from gougu.kinds.ivf import Ivf
from gougu.kinds.kdtree import KdTree
from gougu.kinds.kind import MOST_APPROXIMATE_DIMS, Kind
from gougu.kinds.lsh import Lsh
from gougu.search.panels import packing_cost
from gougu.search.scan import FEWEST_CODED_DIMS
from gougu.search.screen import pair_cost

KINDS: dict[str, type[Kind]] = {kind.name: kind for kind in (Flat, KdTree, Ivf, Hnsw, Lsh)}

_MOST_TREE_DIMS = 12
_CHEAP_QUERY = 4e4  # nanoseconds. No approximate kind is much faster than this
_MOST_LISTED_ROWS = 500_000  # a list's cost grows as the root of the rows, and a graph's far slower


def exact_cost(rows: int, dims: int, formula: Formula, queries: int) -> float:
    """Roughly the nanoseconds that the exact scan takes for each query."""
    is_coded = formula.is_product and dims >= FEWEST_CODED_DIMS
    tile = Tile(isa.INSTRUCTION_SETS[-1], formula, "int8" if is_coded else "float32", "bounds")
    return rows * pair_cost(tile, dims) + (rows * packing_cost(dims) + 2e5) / queries


def exact_kind(rows: AnyRows, formula: Formula) -> type[Kind]:
    count, dims = rows.shape
    suits_tree = not isinstance(rows, Sparse) and dims <= _MOST_TREE_DIMS and count >= 2 ** (dims + 2)
    return KdTree if suits_tree and KdTree.serves(formula) else Flat


def choose(rows: AnyRows, formula: Formula, recall: float) -> type[Kind]:
    (count, dims), exact = rows.shape, exact_kind(rows, formula)
    if recall == 1 or isinstance(rows, Sparse) or not Ivf.serves(formula) or dims > MOST_APPROXIMATE_DIMS:
        return exact
    if exact is KdTree or exact_cost(count, dims, formula, 1000) < _CHEAP_QUERY:
        return exact
    return Ivf if count <= _MOST_LISTED_ROWS else Hnsw

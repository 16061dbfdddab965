"""Chooses the scan for a search."""

from typing import TypeAlias

from gougu.kernels.formulas import Formula
from gougu.kernels.rows import AnyRows, Ids
from gougu.kernels.sparse import Sparse
from gougu.search import regions, tree_scan
from gougu.search.scan import Progress, Scan
from gougu.search.scorer import EVERY_ROW
from gougu.search.sparse_scan import SparseScan
from gougu.search.tree_scan import TreeScan

AnyScan: TypeAlias = Scan | SparseScan | TreeScan


def scan_for(
    data: AnyRows,
    queries: AnyRows | None,
    formula: Formula,
    *,
    subset: Ids = EVERY_ROW,
    skip_diagonal: bool = False,
    mutual: bool = False,
    progress: Progress | None = None,
) -> AnyScan:
    """Both sides are dense, or both are sparse. Only a dense scan can be `mutual`."""
    if isinstance(data, Sparse):
        return SparseScan(data, queries, formula, subset=subset, skip_diagonal=skip_diagonal, progress=progress)
    assert not isinstance(queries, Sparse)
    rows = len(subset) or len(data)
    asked = rows if queries is None else len(queries)
    if tree_scan.suits(rows, data.shape[1], asked, formula) and (queries is None or not mutual):
        return TreeScan(data, queries, formula, subset, skip_diagonal, mutual, progress)
    divided = regions.divide(data, subset, asked, formula)
    return Scan(
        data,
        queries,
        formula,
        subset=subset,
        regions=divided,
        skip_diagonal=skip_diagonal,
        mutual=mutual,
        progress=progress,
    )

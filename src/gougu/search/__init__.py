"""One blocked, threaded scan, and the collectors that it feeds.

`scan` cuts the pairs into tasks. Each task (`loops`) packs a block of rows, runs a tile over it, and offers the
pairs that survive to a collector: `lines`, `threshold`, `groups` or `matrix`. Tiles only ever rule pairs out,
on the strength of the proof in `bound`. Whatever is kept has been judged by the exact routine (`scorer`).

`sparse_scan` does the same job for sparse rows and `tree_scan` for few dimensions, and both feed the same collectors.

A collector is a NamedTuple of arrays, shared by all threads, with three methods:

    cutoff(query)                         no pair whose key is above this is of use
    offer(scorer, query, row, low, high)  a pair whose key lies between low and high, or anywhere if they are NaN
    accept(query, row, distance)          a pair that has been scored; returns whether it was of use
"""

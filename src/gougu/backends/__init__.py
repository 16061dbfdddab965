"""The same searches, for rows that are not all in this process's memory.

`shards` cuts a collection into blocks that are read when they are needed. The other modules run the search layer on a
block at a time, and merge what it finds. Since the exact routine gives a pair one distance wherever it is computed,
the merged result is the one that a single scan would give.
"""

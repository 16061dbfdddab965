"""The same searches, for rows that are not all in this process's memory.

`shards` describes a collection as `blocks`, which are read when a task needs them, and `runners` runs tasks here or on
Dask. The other modules give the layers below a block or two at a time, and merge what they find. The exact routine
gives a pair one distance wherever it is computed, so the merged result is the one that a single scan would give.
"""

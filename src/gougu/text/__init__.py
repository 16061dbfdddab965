"""Texts: as vectors, and on a terminal.

Each way to make vectors has `documents(texts)`, `queries(texts)` and the `metric` that suits it.
"""

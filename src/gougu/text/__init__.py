"""Turns texts into vectors. Each way has `documents(texts)`, `queries(texts)` and the `metric` that suits it."""

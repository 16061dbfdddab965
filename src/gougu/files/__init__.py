"""Vectors in, tables out."""

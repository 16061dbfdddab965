"""Neighbourhood recommendation, on the sparse scan. Users and items are numbers here.

`ratings` holds the table and centres it. `similarity` compares its rows, which are users or items, and `ease` learns
item weights instead. `ranking` turns either into top-N lists, and `predicting` into ratings.
"""

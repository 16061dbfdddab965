"""k-means.

`lloyd` is the loop, and `seeding` chooses where it starts. Both see the rows only as `Points`, which `dense` and
`sparse` provide: they find nearest centres through the search layer, and add up each cluster's rows.
"""

"""Exact search on an NVIDIA GPU, through PyTorch and Triton. Nothing else in gougu imports either.

The design is the CPU's. `packing` turns rows into 8-bit codes, in the frames and with the slack that `search.bound`
works out. `screen` multiplies codes on the tensor cores and applies the bound in the same kernel, so all that it writes
is one bit for each pair. `scoring` gives the marked pairs their exact distance, in the CPU's order of summation.
`engine` does one block's work with those, and `backends` brings the blocks and merges their results.

Products of codes are sums of integers and all else is float64 or covered by the slack, so TF32 never comes into it.
"""

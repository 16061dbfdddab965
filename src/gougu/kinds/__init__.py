"""The five kinds of index, and what looks after them. Nothing here knows the caller's ids: a row is its *slot*.

Slots are only ever appended, so an earlier row has a lower slot. A removed row keeps its slot, masked out, until
`collection` closes the gaps. `kind` says what a kind must do, and `calibration` measures how hard it must try.
"""

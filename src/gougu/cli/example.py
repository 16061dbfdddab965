"""`gougu example`."""

from typing import Annotated

import typer

import gougu as gg
from gougu.cli import console

_SHOWN_TEXTS = 7


def example(
    containing: Annotated[str, typer.Argument(help="Show the texts that contain this word.")] = "",
    k: Annotated[int, typer.Option("-k", min=1, help="How many neighbours.")] = 3,
) -> None:
    """Search 300 English and Chinese texts that come with gougu."""
    import numpy as np

    from gougu.example import VECTORS, texts

    sentences = texts()
    matching = [row for row, text in enumerate(sentences) if containing.lower() in text.lower()]
    if not matching:
        raise ValueError(f"no example text contains {containing!r}; try another word, such as coffee")
    found = gg.knn(np.load(VECTORS), k=k, metric="cosine")
    lines = [
        ("" if rank else sentences[query], f"{found.similarities[query, rank]:.2f}", sentences[row])
        for query in matching[:: -(-len(matching) // _SHOWN_TEXTS)]
        for rank, row in enumerate(found.ids[query])
    ]
    console.show(["text", "cosine", "nearest texts"], lines, numeric=["cosine"])
    console.note(f"For every neighbour: gougu search {VECTORS} --metric cosine")

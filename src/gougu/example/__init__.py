"""Three hundred short English and Chinese texts, with their embeddings.

A language model wrote the texts for this project. `tools/embed_example.py` makes the vectors from them, with
sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2 (Apache 2.0). They are not normalised.
"""

from pathlib import Path

VECTORS = Path(__file__).with_name("vectors.npy")


def texts() -> list[str]:
    """Text i is row i of `VECTORS`."""
    return Path(__file__).with_name("texts.txt").read_text(encoding="utf-8").splitlines()

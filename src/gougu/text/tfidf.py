"""TF-IDF, which needs no download and no word segmenter."""

from typing import Any

import numpy as np
import polars as pl
from scipy.sparse import csr_array

from gougu.api.measure import normalize

# Scripts that put no spaces between words. Their terms are single characters, and pairs of neighbours.
_UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}ー\p{Hangul}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}"


def _terms(texts: pl.Series) -> pl.DataFrame:
    """A row for each occurrence of a term."""
    text = pl.col("text")
    pairs = f"[{_UNSPACED}]{{2}}"
    found = [
        text.str.extract_all(rf"[{_UNSPACED}]|[\w&&[^{_UNSPACED}]]+|\p{{So}}"),
        text.str.extract_all(pairs),
        text.str.extract_all(r"^\W*[^\w\s]\W*$"),  # a text with no word is a term of its own
        # Matches never overlap, so the other half of the pairs is found with each run's first character gone.
        text.str.replace_all(f"[{_UNSPACED}]([{_UNSPACED}]*)", " $1").str.extract_all(pairs),
    ]
    table = texts.str.normalize("NFKC").str.to_lowercase().to_frame("text").with_row_index("row")
    return pl.concat([table.select("row", term=each).explode("term").drop_nulls() for each in found])


class TfIdf:
    """Weights are (1 + ln count) * (1 + ln((1 + texts) / (1 + texts with the term))), and rows have unit length."""

    metric = "cosine"

    def documents(self, texts: pl.Series) -> Any:
        """Also learns the terms and their weights."""
        terms = _terms(texts)
        self._vocabulary = terms.select(pl.col("term").unique().sort()).with_row_index("column")
        counts = self._counts(terms, len(texts))
        holders = np.bincount(counts.indices, minlength=counts.shape[1])
        self._rarity = 1 + np.log((1 + len(texts)) / (1 + holders))
        return self._weighted(counts)

    def learned(self) -> dict[str, Any]:
        """As JSON can hold it."""
        return {"terms": self.terms.to_list(), "rarity": self._rarity.tolist()}

    @staticmethod
    def having_learned(learned: dict[str, Any]) -> "TfIdf":
        tfidf = TfIdf()
        tfidf._vocabulary = pl.Series("term", learned["terms"], pl.String).to_frame().with_row_index("column")
        tfidf._rarity = np.array(learned["rarity"])
        return tfidf

    @property
    def terms(self) -> pl.Series:
        return self._vocabulary["term"]

    def queries(self, texts: pl.Series) -> Any:
        """Terms that no document has are ignored."""
        return self._weighted(self._counts(_terms(texts), len(texts)))

    def _counts(self, terms: pl.DataFrame, rows: int) -> Any:
        known = terms.join(self._vocabulary, on="term")
        places = known["row"].to_numpy(), known["column"].to_numpy()
        return csr_array((np.ones(len(known)), places), shape=(rows, max(len(self._vocabulary), 1)))

    def _weighted(self, counts: Any) -> Any:
        counts.data = ((1 + np.log(counts.data)) * self._rarity[counts.indices]).astype(np.float32)
        return normalize(counts)

"""Embeddings from a sentence-transformers model."""

import os
import sys
from typing import Any

import polars as pl


class Model:
    terms = None  # its dimensions have no names

    def __init__(self, name: str) -> None:
        os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
        try:
            from sentence_transformers import SentenceTransformer
            from transformers.utils import logging
        except ImportError:
            raise ValueError("--model needs the text extra; in gougu's folder, run: pip install '.[text]'") from None
        if not sys.stderr.isatty():
            logging.disable_progress_bar()
        try:
            self._model = SentenceTransformer(name)
        except Exception as error:  # the hub, the network and each file format have their own
            cause = str(error).strip().partition("\n")[0]
            raise ValueError(f"cannot load the model {name!r}: {cause}") from error
        self.metric: str = self._model.similarity_fn_name

    def documents(self, texts: pl.Series) -> Any:
        return self._model.encode_document(texts.to_list(), show_progress_bar=sys.stderr.isatty())

    def queries(self, texts: pl.Series) -> Any:
        return self._model.encode_query(texts.to_list(), show_progress_bar=sys.stderr.isatty() and len(texts) > 100)

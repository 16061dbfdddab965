"""Embeds the example's texts again. It needs sentence-transformers."""

import os

import numpy as np

from gougu import example

os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"

from sentence_transformers import SentenceTransformer

model = SentenceTransformer("sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2")
np.save(example.VECTORS, model.encode(example.texts()).astype(np.float16))

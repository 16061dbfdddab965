"""Sentence embeddings from all-MiniLM-L6-v2, through ONNX Runtime, which is far lighter than PyTorch."""

import os

import numpy as np

_MODEL = "Xenova/all-MiniLM-L6-v2"
_BATCH = 128


def model_file(model: str, name: str) -> str:
    os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
    from huggingface_hub import hf_hub_download

    return hf_hub_download(model, name)


def embed(texts: list[str]) -> np.ndarray:
    """A unit row for each text: the mean of its tokens' last states."""
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    from onnxruntime import InferenceSession
    from tokenizers import Tokenizer

    session = InferenceSession(model_file(_MODEL, "onnx/model_quantized.onnx"))
    tokenizer = Tokenizer.from_file(model_file(_MODEL, "tokenizer.json"))
    tokenizer.no_padding()
    tokenizer.enable_truncation(64)
    tokens = [encoding.ids for encoding in tokenizer.encode_batch(texts)]
    lengths = np.array([len(each) for each in tokens])

    rows = np.empty((len(texts), 384), np.float32)
    # A batch of texts of one length needs no padding.
    for length in np.unique(lengths):
        alike = np.flatnonzero(lengths == length)
        for batch in np.array_split(alike, -(-len(alike) // _BATCH)):
            ids = np.array([tokens[text] for text in batch])
            feed = {
                "input_ids": ids,
                "attention_mask": np.ones_like(ids),
                "token_type_ids": np.zeros_like(ids),
            }
            rows[batch] = session.run(None, feed)[0].mean(axis=1)
    return rows / np.linalg.norm(rows, axis=1, keepdims=True)

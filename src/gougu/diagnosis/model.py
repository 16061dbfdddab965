"""The metric that a model was trained for, from its configuration. No weights are read."""

import json
import os
import re
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from gougu.space.metrics import METRICS, Metric, as_metric

_SETTINGS, _MODULES, _ANY_MODEL = "config_sentence_transformers.json", "modules.json", "config.json"
_SERVICES = r"text-embedding-(3-|ada-002)|gemini-embedding|voyage-|embed-(english|multilingual)-|mistral-embed"
_E5 = r"(^|[-/])e5-(small|base|large)"
_WELL_KNOWN = {
    "cosine": rf"{_SERVICES}|{_E5}|(^|/)(bge|gte|nomic-embed)-|-cos-v\d|sentence-transformers/(all|paraphrase)-",
    "dot": r"-dot-|(^|[-/])dpr-|tas-b|contriever",
}


@dataclass(frozen=True)
class Intent:
    metric: Metric | None = None
    authority: str = ""  # who says so
    needs_prefixes: bool = False
    failure: str | None = None  # why the configuration could not be read

    @property
    def length_matters(self) -> bool:
        return self.metric not in (None, METRICS["cosine"])

    def __str__(self) -> str:
        return f"{self.metric}, from {self.authority}" if self.metric else "unknown"


def _files(model: str, names: list[str]) -> dict[str, Path]:
    """Those that the model has. Mirrors of the hub do not say whether it is a file or the model that they lack."""
    folder = Path(model).expanduser()
    if folder.is_dir():
        return {name: folder / name for name in names if (folder / name).is_file()}
    if not re.fullmatch(r"(\w[\w.-]*/)?\w[\w.-]*", model):
        raise FileNotFoundError("there is no such folder")
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    from huggingface_hub import errors, hf_hub_download

    found = {}
    for name in names:
        with suppress(errors.EntryNotFoundError, errors.RepositoryNotFoundError):
            found[name] = Path(hf_hub_download(model if "/" in model else f"sentence-transformers/{model}", name))
    if not found:
        raise ConnectionError("it is no folder, and the Hugging Face hub lacks it or cannot be reached")
    return found


def _configured(model: str) -> Intent:
    if not (files := _files(model, [_SETTINGS, _MODULES, _ANY_MODEL])):
        raise FileNotFoundError(f"it has no {_SETTINGS}, {_MODULES} or {_ANY_MODEL}")
    settings, modules = files.get(_SETTINGS), files.get(_MODULES)
    named = json.loads(settings.read_bytes()).get("similarity_fn_name") if settings else None
    last = [module["type"] for module in json.loads(modules.read_bytes())[-1:]] if modules else []
    return _intent(named, f"similarity_fn_name in {_SETTINGS}", last, _MODULES)


def _intent(named: str | None, authority: str, last_module: list[str], modules: str) -> Intent:
    metric = as_metric(named.removesuffix("_product")) if named else None
    # On unit vectors, dot and Euclidean rank as cosine does, so length says nothing whichever is named.
    is_normalised = any(name.endswith("Normalize") for name in last_module)
    if is_normalised and (metric is None or metric.name in ("dot", "euclidean")):
        return Intent(METRICS["cosine"], f"the final Normalize module in {modules}")
    return Intent(metric, authority)


def intent_of(model: Any, trained_for: str | Metric | None) -> Intent:
    """`model` is a name on the Hugging Face hub, a folder, or a loaded sentence-transformers model."""
    name = os.fspath(model) if isinstance(model, str | os.PathLike) else ""
    found = Intent()
    if trained_for is not None:
        found = Intent(as_metric(trained_for), "your word")
    elif hasattr(model, "similarity_fn_name"):
        found = _intent(
            model.similarity_fn_name, "the model's similarity_fn_name", [type(model[-1]).__name__], "the model"
        )
    elif model is not None and not name:
        raise ValueError(f"model must be a name, a folder or a sentence-transformers model, not {type(model).__name__}")
    elif name and not re.search(_SERVICES, name):
        try:
            found = _configured(name)
        except Exception as error:  # the hub, the network and JSON each have their own
            cause = str(error).strip().partition("\n")[0][:200]
            found = Intent(failure=f"The configuration of the model {name!r} could not be read: {cause}")
    known = [metric for metric, pattern in _WELL_KNOWN.items() if re.search(pattern, name, re.IGNORECASE)]
    if known and not found.metric:
        found = replace(found, metric=METRICS[known[-1]], authority="gougu's table of well-known models")
    return replace(found, needs_prefixes=bool(re.search(_E5, name, re.IGNORECASE)))

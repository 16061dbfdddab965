import gc
import logging
import os
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import HealthCheck, settings

from gougu.kernels import isa, pool
from gougu.search import scan, screen

pytest_plugins = ["tests.commands"]

os.environ.update(HF_HUB_DISABLE_TELEMETRY="1", ANONYMIZED_TELEMETRY="False", ORT_DISABLE_TELEMETRY="1")

gc.set_threshold(50_000)  # compiling makes millions of objects that stay

settings.register_profile(
    "gougu", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("gougu")


def modelled_vnni_step(sums, unsigned, signed):
    """What Intel's manual says that VPDPBUSD does."""
    for byte in range(4):
        sums = sums + ((unsigned >> 8 * byte) & 0xFF) * (signed << 24 - 8 * byte >> 24)
    return sums


def modelled_arm_step(sums, left, right):
    """What Arm's manual says that SDOT does."""
    for byte in range(4):
        sums = sums + (left << 24 - 8 * byte >> 24) * (right << 24 - 8 * byte >> 24)
    return sums


def runnable(chosen):
    """The instruction set, or on a CPU without it the same tile around a model of its step."""
    if chosen.runs_on(isa.host()):
        return chosen
    portable = isa.INSTRUCTION_SETS[-1]
    if chosen.add_halves:
        return replace(portable, name=f"modelled {chosen.name}", rows=chosen.rows, queries=chosen.queries)
    return replace(
        chosen, name=f"modelled {chosen.name}", step=modelled_arm_step if chosen.is_signed else modelled_vnni_step
    )


@pytest.fixture
def always_tiles(monkeypatch):
    """Small inputs take the paths that large ones do: tiles, many blocks, and steps that stop part-way."""
    monkeypatch.setattr(scan, "_SETUP_COST", 0)
    monkeypatch.setattr(scan, "packing_cost", lambda dims: 0)
    monkeypatch.setattr(scan, "STEP", 1e5)
    monkeypatch.setattr(scan, "_MOST_BATCH_QUERIES", 100)
    monkeypatch.setattr(pool, "SHORTEST_STEP", 2e4)
    monkeypatch.setattr(screen, "BLOCK_BYTES", 8192)


@pytest.fixture(params=[runnable(each) for each in isa.INSTRUCTION_SETS], ids=lambda each: each.name)
def instruction_set(request, monkeypatch, always_tiles):
    monkeypatch.setattr(isa, "in_use", lambda: request.param)
    return request.param


@pytest.fixture(params=["pair by pair", "tiles"])
def either_path(request):
    if request.param == "tiles":
        request.getfixturevalue("always_tiles")


@pytest.fixture
def use_threads(monkeypatch):
    return lambda count: monkeypatch.setattr(pool, "thread_count", lambda: count)


@pytest.fixture
def search_log(caplog):
    caplog.set_level(logging.DEBUG, "gougu.search")
    return caplog


@pytest.fixture
def random():
    return np.random.default_rng(0)

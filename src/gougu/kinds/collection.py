"""Keeps a kind and its calibration in step with a shelf of rows.

Each upkeep is due after a share of the rows has changed, so its cost for each change does not grow with their number.
"""

import math
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from gougu.kernels.formulas import Formula
from gougu.kernels.rows import AnyRows, Array, Ids
from gougu.kernels.sparse import Sparse
from gougu.kinds import choice
from gougu.kinds.calibration import USUAL_K, Calibration, calibrate, newest_fall_short
from gougu.kinds.flat import Flat
from gougu.kinds.kind import Kind
from gougu.storage.container import Stored, prefixed, require
from gougu.storage.shelf import Shelf

_MOST_DEAD_SHARE = 0.05
_RECALIBRATION_SHARE, _GLANCE_SHARE = 0.1, 0.01
# A named kind is used even where it is this many times slower than the exact scan, or takes this long for a query.
_PATIENCE, _PATIENT_QUERY = 4, 1e6
_WORTHWHILE = 0.5  # `auto` stays exact unless a kind takes less than this share of the time


@dataclass(frozen=True)
class Wishes:
    kind: str
    recall: float
    seed: int


@dataclass
class Wear:
    """Rows added or removed."""

    in_all: int = 0
    until_rebuilding: int = 0
    until_calibration: int = 0
    unglanced: int = 0  # rows added alone


class Collection:
    """While `kind` is None, as it is if an upkeep was interrupted, the exact scan serves."""

    def __init__(self, shelf: Shelf, formula: Formula, wishes: Wishes) -> None:
        self.shelf, self.formula, self.wishes = shelf, formula, wishes
        self.samples: Array | None = None
        self.kind: Kind | None = None
        self.calibration, self._wear = Calibration(), Wear()

    def change(self, forms: list[AnyRows], ids: Array, removed: Ids) -> None:
        old, wear, changes = self.shelf, self._wear, len(ids) + len(removed)
        live, dead = old.live + len(ids) - len(removed), len(old.ids) - old.live + len(removed)
        shelf, kept, old_rows = old, None, old.rows
        if dead > _MOST_DEAD_SHARE * live:  # gaps are closed first, so that the rows are copied only once
            kept = np.setdiff1d(np.flatnonzero(old.alive), removed, assume_unique=True)
            shelf, removed = old.kept(kept, len(ids)), removed[:0]
        kind, self.kind, first = self.kind, None, len(shelf.ids)
        try:
            shelf.change(forms, ids, removed)
        except BaseException:
            self.kind = kind
            raise
        self.shelf = shelf
        wear.in_all += changes
        wear.until_rebuilding -= changes
        wear.until_calibration -= changes
        rows: Any = shelf.rows
        if not kind or wear.until_rebuilding <= 0 or 2 * dead > live or rows.dtype != old_rows.dtype:
            self.rebuild()
            return
        if kept is not None:
            kind.compact(rows[:first], kept, old_rows)  # type: ignore[arg-type]
        if len(ids):
            kind.extend(rows, first, np.random.default_rng([self.wishes.seed, wear.in_all]))
        wear.unglanced += len(ids)
        self.kind = self._calibrated(kind) if wear.until_calibration <= 0 or self._has_drifted(kind) else kind

    def _has_drifted(self, kind: Kind) -> bool:
        shelf, count = self.shelf, min(self._wear.unglanced, len(self.shelf.ids))
        if kind.is_exact or count < max(_GLANCE_SHARE * shelf.live, 16):
            return False
        self._wear.unglanced = 0
        return newest_fall_short(kind, shelf.rows, shelf.alive, self.formula, self.calibration, count)  # type: ignore[arg-type]

    def rebuild(self) -> None:
        self.kind, wishes = None, self.wishes
        if self.shelf.live < len(self.shelf.ids):
            self.shelf = self.shelf.kept(np.flatnonzero(self.shelf.alive))
        self._wear.until_rebuilding, rows = self.shelf.live, self.shelf.rows
        if self.shelf.live and not isinstance(rows, Sparse):
            chosen = choice.KINDS.get(wishes.kind) or choice.choose(rows, self.formula, wishes.recall)
            self.kind = self._calibrated(
                chosen.build(rows, self.formula, np.random.default_rng([wishes.seed, self._wear.in_all]))
            )

    def recalibrate(self, wishes: Wishes, samples: Array | None) -> None:
        kind, self.kind, self.wishes, self.samples = self.kind, None, wishes, samples
        if kind and (wishes.kind != "auto" or not (kind.is_exact or wishes.recall == 1)):
            self.kind = self._calibrated(kind)
        else:
            self.rebuild()

    def _calibrated(self, kind: Kind) -> Kind:
        """The kind, or under `auto` an exact one if that is as fast."""
        shelf, is_auto = self.shelf, self.wishes.kind == "auto"
        rows: Any = shelf.rows
        self._wear.until_calibration, self._wear.unglanced = math.ceil(_RECALIBRATION_SHARE * shelf.live), 0
        if kind.is_exact:
            return kind
        exact = choice.exact_cost(shelf.live, rows.shape[1], self.formula, 1000)
        most_cost = 2 * exact if is_auto else max(_PATIENCE * exact, _PATIENT_QUERY)
        samples = None if self.samples is None else self.samples.astype(np.result_type(self.samples, rows), copy=False)
        self.calibration = calibrate(kind, rows, shelf.alive, self.formula, samples, self.wishes.recall, most_cost)
        if is_auto and kind.cost(rows, 1000, USUAL_K, self.calibration.effort(USUAL_K)) > _WORTHWHILE * exact:
            return Flat.build(rows, self.formula, np.random.default_rng())
        return kind

    @property
    def recall(self) -> float:
        return self.calibration.recall if self.kind and not self.kind.is_exact else 1.0

    def facts(self) -> dict[str, Any]:
        calibration = asdict(self.calibration)
        calibration["efforts"] = [effort if effort < math.inf else None for effort in self.calibration.efforts]
        return {"kind": self.kind and self.kind.name, "wear": asdict(self._wear), "calibration": calibration}

    def arrays(self) -> dict[str, Array]:
        arrays = self.shelf.arrays() | (prefixed(self.kind.name, self.kind.arrays()) if self.kind else {})
        return arrays if self.samples is None else arrays | {"samples": self.samples}

    @staticmethod
    def restore(stored: Stored, shelf: Shelf, formula: Formula, wishes: Wishes) -> "Collection":
        collection, facts, rows = Collection(shelf, formula, wishes), stored.facts, shelf.rows
        collection._wear = Wear(**{name: int(count) for name, count in facts["wear"].items()})
        ks, efforts, recalls = (facts["calibration"][name] for name in ("ks", "efforts", "recalls"))
        calibration = Calibration(
            tuple(map(int, ks)), tuple(float(each or math.inf) for each in efforts), tuple(map(float, recalls))
        )
        is_rising = calibration.ks[0] == 1 and (np.diff(calibration.ks) > 0).all()
        require(
            is_rising and len(ks) == len(efforts) == len(recalls) and all(each >= 1 for each in calibration.efforts),
            "its calibration is broken",
        )
        collection.calibration = calibration
        if "samples" in stored:
            collection.samples = stored.array("samples", None, None, rows.shape[1])
        if name := facts["kind"]:
            require(
                not isinstance(rows, Sparse) and shelf.live and choice.KINDS[name].serves(formula),
                "its kind does not fit its rows",
            )
            collection.kind = choice.KINDS[name].restore(rows, formula, stored.part(name))  # type: ignore[arg-type]
        return collection

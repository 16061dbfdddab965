"""One row of the table: the same job done by gougu and by each rival, checked and timed."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

HEADER = "| Work | Data | gougu | Fastest rival | Ratio | Must | Aim |\n|---|---|--:|---|--:|--:|--:|"

_PAUSE = 0.3  # BLAS and OpenMP threads spin on after a call, and would slow whoever is next
_SECONDS_A_ROUND = 0.4
_ROUNDS = 3
_MOST_EXCESS_LOSS = 0.002
_LONG_ENOUGH = 10  # seconds; such a run is not repeated


@dataclass
class Entrants:
    ours: Callable[[], Any]
    rivals: dict[str, Callable[[], Any]]
    accuracy: Callable[[Any], float] = lambda answer: 1.0  # the share of an answer that agrees with a float64 oracle
    calls: int = 1  # how many calls each entrant makes in one go
    loss: Callable[[Any], float] | None = None  # for answers that are only better or worse


@dataclass
class Race:
    work: str
    data: str
    must: float | None
    aim: float | None
    prepare: Callable[[], Entrants]

    def run(self) -> str:
        entrants = self.prepare()
        runners = {"gougu": entrants.ours, **entrants.rivals}
        seconds, accuracy, losses = {}, {}, {}
        for name, runner in runners.items():
            seconds[name], answer = _fastest(runner)
            accuracy[name] = entrants.accuracy(answer)
            losses[name] = entrants.loss(answer) if entrants.loss else 1.0
        if accuracy["gougu"] < 1:
            raise SystemExit(f"{self.work}, {self.data}: only {accuracy['gougu']:.2%} of gougu's answer is right")
        if seconds["gougu"] >= _LONG_ENOUGH:  # its only run may have compiled, so another takes its place
            seconds["gougu"] = _fastest(entrants.ours)[0]

        # Taking turns spreads the machine's slow spells over everyone who might win.
        lead = min(seconds[name] for name in entrants.rivals)
        contenders = ["gougu", *(name for name in entrants.rivals if seconds[name] < 1.3 * lead)]
        for name in contenders * (_ROUNDS - 1):
            if seconds[name] < _LONG_ENOUGH:
                seconds[name] = min(seconds[name], _fastest(runners[name])[0])

        rival = min(entrants.rivals, key=seconds.__getitem__)
        ours, theirs = (duration(seconds[name] / entrants.calls) for name in ("gougu", rival))
        caveat = f", {accuracy[rival]:.0%} right" if accuracy[rival] < 0.99 else ""
        excess = losses["gougu"] / losses[rival] - 1
        ours += f", inertia {excess:+.2%}" if entrants.loss else ""
        ratio = seconds[rival] / seconds["gougu"]
        return self.row(ours, f"{rival} {theirs}{caveat}", ratio, is_as_good=excess <= _MOST_EXCESS_LOSS)

    def row(self, ours: str, theirs: str, ratio: float, is_as_good: bool = True) -> str:
        verdict = f"{ratio:.2f}x" if ratio >= (self.must or 0) and is_as_good else f"{ratio:.2f}x (missed)"
        must, aim = (f"{target:g}x" if target else "" for target in (self.must, self.aim))
        return f"| {self.work} | {self.data} | {ours} | {theirs} | {verdict} | {must} | {aim} |"


def _fastest(runner: Callable[[], Any]) -> tuple[float, Any]:
    time.sleep(_PAUSE)
    times: list[float] = []
    while sum(times) < _SECONDS_A_ROUND:
        answer = None  # freed outside the timing
        start = time.perf_counter()
        answer = runner()
        times.append(time.perf_counter() - start)
    return min(times), answer


def duration(seconds: float) -> str:
    seconds = float(f"{seconds:.3g}")  # before the unit is chosen, so that 0.9999 is 1 s
    unit, size = next((each for each in (("s", 1), ("ms", 1e-3)) if seconds >= each[1]), ("µs", 1e-6))
    return f"{seconds / size:.3g} {unit}"

#!/usr/bin/env python3
"""Runs gougu from a clone, in a virtual environment (.venv) that it sets up on first use.

python3 run.py example     or any other gougu command
python3 run.py test        the tests; further arguments go to pytest
python3 run.py lint        ruff, mypy and import-linter
python3 run.py bench       the benchmarks
python3 run.py gpu         the tests and the benchmark that need an NVIDIA GPU
"""

import hashlib
import os
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent
ENVIRONMENT = ROOT / ".venv"
PROGRAMS = ENVIRONMENT / ("Scripts" if os.name == "nt" else "bin")

# For each extra of the package, the commands that go with it.
JOBS = {
    "test": [["pytest", "--numprocesses=auto"]],
    "lint": [["ruff", "check"], ["ruff", "format", "--check"], ["mypy"], ["lint-imports"]],
    "gpu": [
        ["python", "-m", "benchmarks.gpu", "--check"],
        ["pytest", "tests/test_gpu.py"],
        ["python", "-m", "benchmarks.gpu"],
    ],
    "bench": [["python", "-m", "benchmarks"]],
}


def run(program, *arguments, folder=None):
    if status := subprocess.call([PROGRAMS / program, *arguments], cwd=folder):
        sys.exit(status)


def install(extra):
    recipe = hashlib.sha256((ROOT / "pyproject.toml").read_bytes()).hexdigest()[:12]
    if any(ENVIRONMENT.glob(f"installed-{recipe}-{extra or '*'}")):
        return
    print(f"Installing gougu into {ENVIRONMENT}", file=sys.stderr)
    if not any(PROGRAMS.glob("pip*")):
        venv.create(ENVIRONMENT, with_pip=True, symlinks=os.name != "nt")
    run(
        "python",
        "-m",
        "pip",
        "install",
        "--quiet",
        "--editable",
        f".[{extra}]" if extra else ".",
        folder=ROOT,
    )
    (ENVIRONMENT / f"installed-{recipe}-{extra or 'core'}").touch()


def main(job="--help", *arguments):
    if sys.version_info < (3, 11):  # noqa: UP036
        sys.exit("gougu needs Python 3.11 or later")
    install({"gpu": "gpu,test"}.get(job, job) if job in JOBS else None)
    if job not in JOBS:
        run("gougu", job, *arguments)
    for command in JOBS.get(job, []):
        run(*command, *arguments, folder=ROOT)


if __name__ == "__main__":
    try:
        main(*sys.argv[1:])
    except KeyboardInterrupt:
        sys.exit(130)

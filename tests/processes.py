"""Runs Python in a process of its own."""

import os
import subprocess
import sys


def python(*arguments, check=True, **environment):
    done = subprocess.run(
        [sys.executable, *map(str, arguments)],
        env=os.environ | {"PYTHONUTF8": "1"} | {name: str(value) for name, value in environment.items()},
        capture_output=True,
        encoding="utf-8",
        timeout=300,
    )
    assert not check or done.returncode == 0, done.stderr
    return done

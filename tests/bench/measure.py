"""Shared by all rows: the context of a run, its results, and interleaved timing."""

import math
import re
import subprocess
import textwrap
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

BENCH_DIRECTORY = Path(__file__).resolve().parent

# Takes a run count, and returns the mean seconds per run.
Timer = Callable[[int], float]


class UnavailableError(Exception):
    """A row requires a missing file that is not part of the project."""


class CommandError(Exception):
    """A subprocess failed."""

    @classmethod
    def from_process(cls, status: int, errors: str) -> "CommandError":
        """The cause is shears' message, or else the last line of `errors`, without directories."""
        message = re.search(r"^shears: (.*?)(?:^stack traceback|\Z)", errors, re.MULTILINE | re.DOTALL)
        cause = message[1] if message else errors.strip().rpartition("\n")[2]
        if status < 0:
            cause = f"terminated by signal {-status}"
        return cls(textwrap.shorten(re.sub(r"(?<!\S)/\S*/", "", cause), 160))


def run_command(*arguments: object) -> str:
    process = subprocess.run(list(map(str, arguments)), capture_output=True, errors="replace", check=False)
    if process.returncode != 0:
        raise CommandError.from_process(process.returncode, process.stderr)
    return process.stdout


@dataclass
class Result:
    work: str
    peer: str
    peer_seconds: float
    seconds: float
    target: float = 0
    notes: str = ""
    curve: tuple[str, float] | None = None  # its series and sparsity in the plot
    in_table: bool = True
    has_failed: bool = False

    @property
    def speedup(self) -> float:
        return self.peer_seconds / self.seconds


@dataclass
class Context:
    build: Path
    cache: Path  # for generated models, which later runs reuse
    environments: Path  # the parent of the peers' Python environments
    native_isa: str
    peers: list[str]  # the names of the engines to time
    seconds: float  # the minimum for one call of `time_interleaved`
    quick: bool
    is_verbose: bool

    def run_shears(self, *arguments: object) -> str:
        return run_command(self.build / "shears", *arguments)

    def time_interleaved(
        self, *timers: Timer, round_seconds: float = 0.02, pause_seconds: float = 0
    ) -> list[float]:
        """Returns each timer's minimum over interleaved rounds of about `round_seconds` each.

        `pause_seconds` precedes each round, so that the previous timer's threads stop spinning.
        """
        deadline = time.monotonic() + (0 if self.quick else self.seconds)
        best_seconds = [timer(1) for timer in timers]
        round_count = 0
        while timers and (round_count < (1 if self.quick else 5) or time.monotonic() < deadline):
            for index, timer in enumerate(timers):
                time.sleep(pause_seconds)
                best_seconds[index] = min(
                    best_seconds[index], timer(max(1, math.ceil(round_seconds / best_seconds[index])))
                )
            round_count += 1
        return best_seconds


def format_duration(seconds: float) -> str:
    if not math.isfinite(seconds):
        return ""
    unit, size = ("s", 1) if seconds >= 1 else ("ms", 1e-3) if seconds >= 1e-3 else ("µs", 1e-6)
    return f"{float(f'{seconds / size:.3g}'):g} {unit}"


def check_agreement(actual: np.ndarray, expected: np.ndarray, tolerance: float = 1e-3) -> None:
    """`tolerance` is a fraction of the largest expected value."""
    np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance * np.abs(expected).max() + 1e-7)

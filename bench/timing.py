"""Timing whole processes."""

import os
import statistics
import subprocess
import tempfile
import time
from dataclasses import dataclass


@dataclass
class Timing:
    seconds: float
    peak_mb: int
    output: str = ""


def timed(command, expect=0, **environment):
    with tempfile.TemporaryFile("w+") as out, tempfile.TemporaryFile("w+") as err:
        began = time.perf_counter()
        process = subprocess.Popen(command, stdout=out, stderr=err, env=os.environ | environment)
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - began
        process.returncode = os.waitstatus_to_exitcode(status)
        out.seek(0), err.seek(0)
        if process.returncode != expect:
            raise SystemExit(f"{command[0]} exited {process.returncode}:\n{err.read()}")
        return Timing(seconds, usage.ru_maxrss // 1024, out.read())


def race(title, contestants, repeats):
    """They take turns, so that a busy spell on the machine falls on all alike."""
    results = {name: [] for name in contestants}
    for _ in range(repeats):
        for name, run in contestants.items():
            results[name].append(run())
    medians = {name: statistics.median(t.seconds for t in runs) for name, runs in results.items()}
    ours = next(iter(medians.values()))
    print(
        f"\n| {title} | Median s | All runs | Peak MB | Against the first |\n|---|---|---|---|---|"
    )
    for name, runs in results.items():
        every = ", ".join(f"{timing.seconds:.2f}" for timing in runs)
        peak = max(timing.peak_mb for timing in runs)
        print(
            f"| {name} | {medians[name]:.2f} | {every} | {peak} | {medians[name] / ours:.2f} |",
            flush=True,
        )

"""Side-by-side timing."""

import statistics
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import partial

import numpy as np
from threadpoolctl import threadpool_limits

import lsq_xp as lx
from lsq_xp._engine.threads import thread_count

ROUNDS = 5
# Long enough for the last runner's BLAS or OpenMP threads to stop spinning.
REST = 0.15


@dataclass
class Race:
    title: str
    ours: Callable
    peers: dict[str, Callable]
    check: Callable
    """Given our answer and a peer's, raises if they disagree.

    It returns how ours falls short, if it is sound but worse. The race is then lost at any speed.
    """
    target: float | None = None
    """How many times faster than the fastest peer we must be."""
    eager_target: float | None = None
    """The same without a compiler."""
    shortcuts: dict[str, Callable] = field(default_factory=dict)
    """Unstable ways, shown for scale."""
    shortcut_target: float | None = None
    """How many times faster than the fastest of those we must be."""
    calls: int = 1
    """How many calls each function makes. Times are printed for one."""
    eager: bool = True
    """Whether to time ours without a compiler too."""


def seconds(calls):
    """The median time of each call, over interleaved rounds of at least 50 ms each."""
    times = {name: [] for name in calls}
    for _ in range(ROUNDS):
        for name, call in calls.items():
            if sum(times[name]) > 5:
                continue
            time.sleep(REST)
            spent = []
            while sum(spent) < 0.05:
                start = time.perf_counter()
                call()
                spent.append(time.perf_counter() - start)
            times[name].append(statistics.median(spent))
    return {name: statistics.median(each) for name, each in times.items()}


def on_all_cores(function, *arrays):
    """NumPy and Python loops use one core, so they get a share of the batch on each."""
    shares = [np.array_split(array, thread_count()) for array in arrays]
    with threadpool_limits(1), ThreadPoolExecutor(thread_count()) as pool:
        return np.concatenate(list(pool.map(function, *shares)))


def verdict(met):
    return "met" if met else "MISSED"


def hold(race):
    """Run a race and print it. True if it met its targets."""

    def with_fuse(fuse):
        with lx.options(fuse=fuse):
            return race.ours()

    ours = {"lsq_xp": race.ours}
    if race.eager:
        ours["lsq_xp, no compiler"] = partial(with_fuse, "never")
    others, shortfalls = race.peers | race.shortcuts, []
    answers = {runner: call() for runner, call in ours.items()}
    for name, call in others.items():
        theirs = call()
        for runner, answer in answers.items():
            if shortfall := race.check(answer, theirs):
                shortfalls.append(f"  {runner} has {shortfall} of {name}: {verdict(False)}")

    times = seconds(ours | others)
    fastest = min(times[name] for name in race.peers)
    targets = dict(zip(ours, (race.target, race.eager_target), strict=False))
    met = not shortfalls
    print(f"\n{race.title}", *shortfalls, sep="\n")
    for name, spent in times.items():
        line = f"  {name:36}{1e3 * spent / race.calls:11.4f} ms"
        if name in ours:
            line += f"{fastest / spent:8.2f}x the fastest peer"
        if target := targets.get(name):
            met &= fastest / spent >= target
            line += f" (target {target:.3g}x: {verdict(fastest / spent >= target)})"
        print(line, flush=True)
    if race.shortcut_target:
        ratio = min(times[name] for name in race.shortcuts) / times["lsq_xp"]
        met &= (ok := ratio >= race.shortcut_target)
        print(f"  {ratio:.2f}x the unstable way (target {race.shortcut_target}x: {verdict(ok)})")
    return met

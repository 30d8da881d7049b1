"""Time our call and its peers in one process, and format the results."""

import time
import tracemalloc
from collections.abc import Callable
from dataclasses import dataclass

#: Idle BLAS and OpenMP threads spin for about this long, and would slow the next contender.
COOLDOWN_SECONDS = 0.12
SECONDS_PER_ROUND = 0.2
#: Contenders alternate, so that a slowdown of a shared machine affects all of them.
ROUND_COUNT = 3

TABLE_HEADER = "| Case | Ours | Fastest peer | Ratio | Target |\n|---|--:|--:|--:|--:|"


@dataclass(frozen=True)
class Metric:
    """A measurement that is not a ratio of times, such as memory or quality."""

    name: str
    measure: Callable[[], str]


@dataclass(frozen=True)
class LazyCase:
    """A timing whose input is created only if it runs.

    ``contenders`` returns our call and the peers: a dictionary of calls by name or, if they are
    slow to set up, a function that returns one.
    """

    name: str
    contenders: Callable[[], tuple]
    target: float = 1.0


def measure_peak_megabytes(call):
    """Return the peak memory that ``call`` allocates."""
    tracemalloc.start()
    try:
        call()
        return tracemalloc.get_traced_memory()[1] / 1e6
    finally:
        tracemalloc.stop()


def time_call(call):
    """Return the duration of one call in seconds."""
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def _time_round(call):
    """Return the minimum duration of the calls that fit in one round."""
    time.sleep(COOLDOWN_SECONDS)
    deadline = time.perf_counter() + SECONDS_PER_ROUND
    min_seconds = time_call(call)
    while time.perf_counter() < deadline:
        min_seconds = min(min_seconds, time_call(call))
    return min_seconds


def measure_best_times(*calls):
    """Return each call's minimum duration over all rounds."""
    rounds = [[_time_round(call) for call in calls] for _ in range(ROUND_COUNT)]
    return [min(durations) for durations in zip(*rounds, strict=True)]


def measure_best_time(call):
    return measure_best_times(call)[0]


def measure_case(case, include_peers=True):
    """Run a case and return a JSON-serialisable record of it."""
    if isinstance(case, Metric):
        return {"name": case.name, "value": case.measure()}
    our_call, peers = case.contenders()
    if not include_peers:
        return {"name": case.name, "seconds": measure_best_time(our_call)}
    peers = peers() if callable(peers) else peers
    seconds, *peer_seconds = measure_best_times(our_call, *peers.values())
    return {
        "name": case.name,
        "seconds": seconds,
        "peer_seconds": dict(zip(peers, peer_seconds, strict=True)),
        "ratio": min(peer_seconds) / seconds,
        "target": case.target,
    }


def format_duration(seconds):
    for unit, scale in (("s", 1), ("ms", 1e-3)):
        if seconds >= scale:
            return f"{seconds / scale:.3g} {unit}"
    return f"{seconds * 1e6:.3g} µs"


def format_row(record):
    """Format a record of :func:`measure_case` as one row of a Markdown table."""
    value = record["value"] if "value" in record else format_duration(record["seconds"])
    if "ratio" not in record:
        return f"| {record['name']} | {value} | | | |"
    peer, peer_seconds = min(record["peer_seconds"].items(), key=lambda item: item[1])
    ratio, target = record["ratio"], record["target"]
    ratio_text = f"{ratio:.2f}" if ratio >= target else f"**{ratio:.2f}**"
    return (
        f"| {record['name']} | {value} | {peer}, {format_duration(peer_seconds)} "
        f"| {ratio_text} | {target:g} |"
    )

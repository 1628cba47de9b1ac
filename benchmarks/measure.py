"""The time that something takes, and the peak memory of every process that works on it."""

import contextlib
import os
import statistics
import subprocess
import tempfile
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import psutil

# Reading PSS walks page tables. The sampler rests between readings so as to use this share of one core.
_SAMPLING_SHARE = 0.02
_LEAST_PAUSE_SECONDS = 0.05


class BenchmarkError(Exception):
    """A command failed, or gave the wrong rows."""


@dataclass
class Sample:
    seconds: float = 0
    peak_bytes: int = 0


def median(samples: Sequence[Sample]) -> Sample:
    return Sample(
        statistics.median(sample.seconds for sample in samples),
        int(statistics.median(sample.peak_bytes for sample in samples)),
    )


def total(samples: Sequence[Sample]) -> Sample:
    return Sample(sum(sample.seconds for sample in samples), max(sample.peak_bytes for sample in samples))


def memory(pids: Iterable[int]) -> int:
    """The PSS of these processes and their descendants: a shared page counts once."""
    family: set[psutil.Process] = set()
    for pid in pids:
        with contextlib.suppress(psutil.NoSuchProcess):
            parent = psutil.Process(pid)
            family |= {parent, *parent.children(recursive=True)}
    pss = 0
    for process in family:
        with contextlib.suppress(psutil.NoSuchProcess):
            pss += process.memory_full_info().pss
    return pss


@contextlib.contextmanager
def watching(read: Callable[[], int]) -> Iterator[list[int]]:
    """Gathers readings while the block runs."""
    readings: list[int] = []
    done = threading.Event()

    def watch() -> None:
        cost = 0.0
        while not done.wait(max(_LEAST_PAUSE_SECONDS, cost / _SAMPLING_SHARE)):
            before = time.thread_time()
            readings.append(read())
            cost = time.thread_time() - before

    watcher = threading.Thread(target=watch)
    watcher.start()
    try:
        yield readings
    finally:
        done.set()
        watcher.join()


@contextlib.contextmanager
def measuring(pids: Callable[[], Iterable[int]]) -> Iterator[Sample]:
    """The sample is filled in when the block ends."""
    # Otherwise the first fsync would pay for the files that were written in preparation.
    os.sync()
    sample = Sample()
    with watching(lambda: memory(pids())) as readings:
        started = time.perf_counter()
        yield sample
        sample.seconds = time.perf_counter() - started
    sample.peak_bytes = max(readings, default=0)


def command(
    arguments: Sequence[str | Path],
    folder: Path,
    env: Mapping[str, str],
    output: Path,
    servers: Callable[[], Iterable[int]] = tuple,
) -> Sample:
    """Runs a whole command, with `output` as its standard output. `servers` work on its behalf."""
    pids: list[int] = []
    with output.open("wb") as stdout, tempfile.TemporaryFile() as stderr:
        with measuring(lambda: [*pids, *servers()]) as sample:
            process = subprocess.Popen(
                arguments, cwd=folder, env=env, stdin=subprocess.DEVNULL, stdout=stdout, stderr=stderr
            )
            pids.append(process.pid)
            process.wait()
        if process.returncode:
            stderr.seek(0)
            said = (output.read_bytes()[-1500:] + stderr.read()[-1500:]).decode(errors="replace")
            raise BenchmarkError(f"{' '.join(map(str, arguments))} exited with {process.returncode}:\n{said}")
    return sample


def latency(call: Callable[[], object]) -> float:
    """The seconds of a call that is too short for a sample of memory."""
    started = time.perf_counter()
    call()
    return time.perf_counter() - started

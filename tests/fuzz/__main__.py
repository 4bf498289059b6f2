"""A long campaign: `PYTHONPATH=tests python -m fuzz --first 0 --count 5000`.

The first failure of each kind is shrunk and printed as a program. Each case runs in a process of
its own, so a crash or a hang is a failure like any other.
"""

import argparse
import multiprocessing
import sys
import time
from collections import defaultdict

from fuzz import gpu_schedules
from fuzz.cases import TARGETS, Case, Failure
from fuzz.choices import Choices, shrunk


def isolated_failure(case, options):
    context = multiprocessing.get_context("fork")
    receiver, sender = context.Pipe(duplex=False)
    child = context.Process(target=lambda: sender.send(case.failure(options.targets)))
    child.start()
    sender.close()
    try:
        return receiver.recv() if receiver.poll(options.patience) else Failure("too slow")
    except EOFError:
        return Failure("crash")
    finally:
        child.kill()
        child.join()


def report(seed, record, failure, options):
    def fails_alike(rest):
        found = isolated_failure(
            Case(Choices(record=rest), options.gpu, options.automatic), options
        )
        return found is not None and found.kind == failure.kind

    if failure.kind != "too slow":
        record = shrunk(record, fails_alike)
    case = Case(Choices(record=record), options.gpu, options.automatic)
    detail = (isolated_failure(case, options) or failure).detail
    notes = "".join(
        f"# {line}\n" for line in [f"Seed {seed}: {failure.kind}", *detail.splitlines()]
    )
    print(notes + case.standalone(options.targets), flush=True)


def main():
    parser = argparse.ArgumentParser(prog="python -m fuzz", description=__doc__)
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--count", type=int, default=1000, help="how many seeds to try")
    parser.add_argument("--seconds", type=float, default=float("inf"), help="when to stop early")
    parser.add_argument("--patience", type=float, default=30, help="seconds for one case")
    parser.add_argument("--targets", nargs="+", help="with --gpu, these may include opencl")
    parser.add_argument("--gpu", action="store_true", help="draw schedules for a GPU")
    parser.add_argument("--automatic", action="store_true", help="use the rules for CPUs")
    options = parser.parse_args()
    options.targets = options.targets or (gpu_schedules.TARGETS if options.gpu else TARGETS)
    # Load the compiler once, for every child. A driver would not survive the fork.
    Case(Choices(), options.gpu).failure([x for x in options.targets if x != "opencl"])
    start, tried, seeds = time.monotonic(), 0, defaultdict(list)
    while tried < options.count and time.monotonic() - start < options.seconds:
        seed, tried = options.first + tried, tried + 1
        choices = Choices(seed)
        if failure := isolated_failure(Case(choices, options.gpu, options.automatic), options):
            if failure.kind not in seeds:
                report(seed, choices.record, failure, options)
            seeds[failure.kind].append(seed)
    print(f"# {sum(map(len, seeds.values()))} of {tried} cases failed.")
    for kind, failed in seeds.items():
        print(f"# {len(failed)} of '{kind}', such as {failed[:8]}")
    return bool(seeds)


if __name__ == "__main__":
    sys.exit(main())

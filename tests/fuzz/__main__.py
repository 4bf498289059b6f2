"""A long campaign: `PYTHONPATH=tests python -m fuzz --first 0 --count 5000`.

The first failure of each kind is shrunk and printed as a program.
"""

import argparse
import os
import random
import sys
import time
from collections import Counter, defaultdict
from functools import partial

from fuzz import gpu_schedules, test_tensorize
from fuzz.automatic import check_chain
from fuzz.cases import TARGETS, Case, Failure, failure_from
from fuzz.choices import Choices, shrunk
from fuzz.test_device_pipelines import check_product
from fuzz.worker import Worker

import tenloom as tl

WEIGHTS = {
    "cpu": 8,
    "careless": 4,
    "gpu": 3,
    "device": 3,
    "automatic": 2,
    "tensorize": 2,
    "operators": 1,
    "product": 2,
}
X86 = "llvm -mtriple=x86_64-linux-gnu -mcpu="
CPUS = ["llvm", "llvm", "llvm", f"{X86}haswell", f"{X86}nehalem"]


def module_case(choices):
    from fuzz.models.modules import ModuleCase

    return ModuleCase(choices)


def graph_case(choices):
    from fuzz.models.graphs import GraphCase

    return GraphCase(choices)


def check_mutant(seed):
    from fuzz.models import mutants

    return mutants.check_mutant(seed)


# The families of models are slower, and need PyTorch or ONNX Runtime. They run only if asked for.
PIPELINES = {
    "modules": module_case,
    "graphs": graph_case,
    "cpu": Case,
    "careless": partial(Case, is_careless=True),
    "gpu": partial(Case, is_gpu=True),
    "device": partial(Case, is_device=True),
    "automatic": partial(Case, is_automatic=True),
}


def check_tensorize(seed):
    test_tensorize.check(seed, ["loops", "pad", "partial"][seed % 3], TARGETS[seed % 2])


CHECKS = {
    "tensorize": check_tensorize,
    "operators": check_chain,
    "product": check_product,
    "mutants": check_mutant,
}


def drawn_targets(family, seed):
    """Where a case runs, and what it is lowered for. The interpreter checks what a CPU will run."""
    rng = random.Random(seed + 0.5)
    if family == "gpu":
        return [rng.choice(gpu_schedules.TARGETS)], None
    if family == "device":
        return ["device"], None
    cpu = rng.choice(CPUS)
    return ["interp", cpu] if tl.target.Target(cpu).runs_here else ["interp"], cpu


def outcome(family, choices, targets):
    """A failure, "refused" or "right". The families in `CHECKS` take a seed for `choices`."""
    if family in PIPELINES:
        case = PIPELINES[family](choices)
        return case.failure(*targets) or ("refused" if case.was_refused else "right")
    try:
        return CHECKS[family](choices) or "right"
    except Exception as error:
        return failure_from(error, family)


def reproduction(worker, family, seed, failure, targets):
    def found(record):
        return worker.outcome(family, Choices(record=record), targets)

    program = ""
    if family in PIPELINES:
        choices = Choices(seed)
        PIPELINES[family](choices)
        record = choices.record
        if failure.kind != "too slow":
            record = shrunk(record, lambda rest: getattr(found(rest), "kind", "") == failure.kind)
            failure = found(record)
        program = PIPELINES[family](Choices(record=record)).standalone(*targets)
    notes = [f"Seed {seed} of '{family}': {failure.kind}", *failure.detail.splitlines()]
    return "".join(f"# {line}\n" for line in notes) + program


def main():
    parser = argparse.ArgumentParser(prog="python -m fuzz", description=__doc__)
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--count", type=int, default=1000, help="how many seeds to try")
    parser.add_argument("--seconds", type=float, default=float("inf"), help="when to stop early")
    parser.add_argument("--patience", type=float, default=120, help="seconds for one case")
    parser.add_argument("--only", choices=[*PIPELINES, *CHECKS], help="one family of cases")
    parser.add_argument("--targets", nargs="+", help="for the family gpu, these may include opencl")
    options = parser.parse_args()
    os.environ["TENLOOM_VERIFY"] = "1"
    worker, start = Worker(outcome, options.patience), time.monotonic()
    tally, seeds = defaultdict(Counter), defaultdict(list)
    for seed in range(options.first, options.first + options.count):
        family = (
            options.only
            or random.Random(-seed - 0.5).choices(*zip(*WEIGHTS.items(), strict=True))[0]
        )
        targets = (options.targets, None) if options.targets else drawn_targets(family, seed)
        found = worker.outcome(family, Choices(seed) if family in PIPELINES else seed, targets)
        tally[family]["failed" if isinstance(found, Failure) else found] += 1
        if isinstance(found, Failure):
            if found.kind not in seeds:
                print(reproduction(worker, family, seed, found, targets), flush=True)
            seeds[found.kind].append(seed)
        if time.monotonic() - start > options.seconds:
            break
    for family, counts in tally.items():
        print(f"# {family}: {', '.join(f'{n} {name}' for name, n in counts.most_common())}")
    for kind, failed in seeds.items():
        print(f"# {len(failed)} of '{kind}', such as {failed[:8]}")
    return bool(seeds)


if __name__ == "__main__":
    sys.exit(main())

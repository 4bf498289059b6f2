"""One build for every size, against a build for each."""

from __future__ import annotations

from harness import THREADS, best_times, table, threads
from model_cases import MINILM, RESNET, images, symbolic, text
from models import checked, first

import tenloom as tl

CASES = [
    (
        "MiniLM",
        MINILM,
        text(1, 128),
        [text(1, 8), text(1, 64), text(1, 512), text(8, 8), text(8, 128)],
    ),
    ("ResNet-50", RESNET, images(1), [images(1), images(8)]),
]


def report() -> str:
    rows = []
    for label, network, typical, calls in CASES:
        module = network.module()
        for_all = tl.compile(module, typical, symbolic=symbolic(typical))
        for inputs in calls:
            for_one = tl.compile(module, inputs)
            sides = {"all": lambda: for_all(**inputs), "one": lambda: for_one(**inputs)}
            checked(sides, first(module(**inputs)))
            name, x = next(iter(inputs.items()))
            row = [f"{label}, {'x'.join(str(x.shape[n]) for n in symbolic(inputs)[name])}"]
            for count in THREADS:
                with threads(count):
                    times = best_times(sides, rounds=2)
                row += f"{1e3 * times['all']:.2f}", f"{times['one'] / times['all']:.2f}x"
            rows.append(row)
    header = ["Call"]
    for count in THREADS:
        header += f"{count} thread{'s' * (count > 1)}, ms", "over a constant build"
    return table(header, rows)


if __name__ == "__main__":
    print(report())

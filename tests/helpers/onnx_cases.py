"""The onnx package's own node tests. To run some: python tests/helpers/onnx_cases.py 'Conv|Resize'

The argument is a regular expression for the cases' names, or an operator's name such as Conv.
"""

import functools
import re
import sys
import time
import warnings
from collections import Counter

import numpy as np
import onnx
from onnx.backend.test.case.node import collect_testcases

import tenloom as tl

RANDOM = re.compile("bernoulli|training_dropout(?!_zero)")


def _is_numeric(value):
    is_tensor = value.type.HasField("tensor_type")
    return is_tensor and value.type.tensor_type.elem_type != onnx.TensorProto.STRING


@functools.cache
def all_cases():
    """The deterministic cases of the default domain on numeric tensors, by name."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        cases = collect_testcases(None)
    return {
        case.name: case
        for case in cases
        if all(map(_is_numeric, [*case.model.graph.input, *case.model.graph.output]))
        and all(node.domain in ("", "ai.onnx") for node in case.model.graph.node)
        and not RANDOM.search(case.name)
    }


def as_array(value):
    is_stored = isinstance(value, onnx.TensorProto)
    return onnx.numpy_helper.to_array(value) if is_stored else np.asarray(value)


def check(case):
    """Raises a TenloomError if the case is refused, and anything else if it is wrong."""
    model = tl.compile(case.model)
    for inputs, outputs in case.data_sets:
        results = model(*map(as_array, inputs))
        compare(case, results if isinstance(results, tuple) else [results], outputs)


def compare(case, results, outputs):
    for got, expected in zip(results, map(as_array, outputs), strict=True):
        assert (got.dtype, got.shape) == (expected.dtype, expected.shape), (
            f"{got.dtype}{got.shape} is not {expected.dtype}{expected.shape}"
        )
        if "float" not in expected.dtype.name:
            np.testing.assert_array_equal(got, expected)
            continue
        # As in ONNX's own runner, which allows a bfloat16 two units in the last place.
        rtol = max(case.rtol, 2**-6) if expected.dtype.name == "bfloat16" else case.rtol
        wide = got.astype("float64"), expected.astype("float64")
        np.testing.assert_allclose(*wide, rtol=rtol, atol=case.atol)


def main(pattern):
    counts = Counter()
    for name, case in all_cases().items():
        if not re.search(pattern, name) and not (
            len(nodes := case.model.graph.node) == 1 and re.fullmatch(pattern, nodes[0].op_type)
        ):
            continue
        start, verdict, text = time.process_time(), "right", ""
        try:
            check(case)
        except Exception as fault:
            verdict = "refused" if isinstance(fault, tl.TenloomError) else "WRONG"
            text = " ".join(f"{type(fault).__name__}: {fault}".split())[:330]
        counts[verdict] += 1
        if (seconds := time.process_time() - start) > 1 or text:
            print(f"{verdict} {name} {seconds:.1f}s {text}", flush=True)
    print(dict(counts))


if __name__ == "__main__":
    main(sys.argv[1])

"""The onnx package's own node tests. Each is right, but for the few that are listed here."""

import re

import numpy as np
import onnx
import pytest
from helpers.onnx_cases import all_cases, as_array, check, compare
from onnx.reference import ReferenceEvaluator
from onnx.reference.op_run import OpRun

import tenloom as tl
from tenloom import relax
from tenloom.relax.frontend.onnx import from_onnx

# That Scan is of opset 8.
REFUSED = re.compile("test_(dequantizepacked_|image_decoder_|tfidfvectorizer_|scan_sum$)")
ATTENTION = "test_attention_4d_causal_fp16_expanded"
INVERSE_DFTS = "test_dft_inverse", "test_dft_inverse_opset19"
ROUNDED_OTHERWISE = ATTENTION, *INVERSE_DFTS
SHARDS = 32


def test_nearly_all_cases_must_be_right():
    right = [
        name for name in all_cases() if not REFUSED.match(name) and name not in ROUNDED_OTHERWISE
    ]
    assert len(right) >= max(0.98 * len(all_cases()), 1850)


@pytest.mark.parametrize("shard", range(SHARDS))
def test_each_case_is_right_or_is_listed_and_refused(shard):
    cases, faults = list(all_cases().values()), []
    for case in cases[shard * len(cases) // SHARDS : (shard + 1) * len(cases) // SHARDS]:
        if REFUSED.match(case.name):
            with pytest.raises(tl.TenloomError, match="does not support"):
                tl.compile(case.model)
        elif case.name not in ROUNDED_OTHERWISE:
            try:
                check(case)
            except (AssertionError, tl.TenloomError) as fault:
                faults.append(f"{case.name}: {fault}")
    assert not faults, "\n".join(faults)


def test_a_float16_attention_that_is_written_out_rounds_each_node_once():
    """The case's own values are from a softmax that rounds each of its steps to float16.

    Two of the 192 results here are then up to 0.123% away from those, and it allows 0.1%.
    """

    class Softmax(OpRun):
        def _run(self, x, axis=-1):
            powers = np.exp(x.astype("float64"))
            return ((powers / powers.sum(axis, keepdims=True)).astype(x.dtype),)

    case = all_cases()[ATTENTION]
    named = dict(zip((x.name for x in case.model.graph.input), case.data_sets[0][0], strict=True))
    expected = ReferenceEvaluator(case.model, new_ops=[Softmax]).run(None, named)
    compare(case, [tl.compile(case.model)(**named)], expected)


@pytest.mark.parametrize("name", INVERSE_DFTS)
def test_an_inverse_transform_is_numpys_in_float64(name):
    """The case's own values are NumPy's in float32: 1.9e-7 for an exact 0, where it allows 1e-7."""
    case = all_cases()[name]
    inputs, _ = case.data_sets[0]
    exact = np.fft.ifft(inputs[0].astype("float64") @ [1, 1j], axis=1)
    expected = np.stack([exact.real, exact.imag], -1).astype("float32")
    compare(case, [tl.compile(case.model)(*inputs)], [expected])


def test_cases_that_fold_at_import_are_right_too():
    count = 0
    for name, case in all_cases().items():
        if REFUSED.match(name) or len(case.model.graph.node) > 1:
            continue
        model, (inputs, outputs) = onnx.ModelProto(), case.data_sets[0]
        model.CopyFrom(case.model)
        for declared, values in zip(model.graph.input, map(as_array, inputs), strict=True):
            model.graph.initializer.append(onnx.numpy_helper.from_array(values, declared.name))
        result = from_onnx(model)["main"].body.body
        results = result.operands or [result]
        if all(isinstance(x, relax.Constant) for x in results):
            count += 1
            try:
                compare(case, [x.data.memory for x in results], outputs)
            except AssertionError as fault:
                pytest.fail(f"{name}: {fault}")
    assert count > 250

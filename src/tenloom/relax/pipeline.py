"""The passes that `build` runs on graphs, in order."""

from __future__ import annotations

from collections.abc import Callable

from tenloom.auto.tuning.log import LogName, best_schedule, log_path
from tenloom.ir.function import IRModule
from tenloom.ir.transform import Pass, Sequential
from tenloom.lowering.defined_function import DefinedFunction
from tenloom.relax import transform
from tenloom.relax.network.attention import fuse_attention
from tenloom.relax.network.coalescing import coalesce_axes
from tenloom.relax.network.inner_products import pair_terms
from tenloom.relax.network.layouts import assign_layouts
from tenloom.relax.network.linear_layers import unflatten_linear_layers
from tenloom.relax.network.normalizations import (
    fold_batch_norms,
    recognize_group_norms,
    split_group_norms,
)
from tenloom.relax.network.planning import flush_subnormals, note_typical_sizes, pack_weights
from tenloom.relax.network.softmax import recognize_softmax
from tenloom.relax.network.tied_weights import share_tied_weights
from tenloom.relax.network.transposed import split_transposed_convolutions
from tenloom.relax.network.winograd import use_winograd
from tenloom.relax.padding.skipping import skip_padding
from tenloom.relax.precision.decoding import fold_narrowly
from tenloom.relax.precision.formats import BITS
from tenloom.relax.precision.integers import multiply_quantized
from tenloom.relax.precision.narrowing import narrow_products
from tenloom.relax.state.in_place import update_in_place
from tenloom.relax.state.windows import write_windows
from tenloom.relax.transform.base import TUNED, reachable, with_graphs
from tenloom.relax.transform.legalize import legalize
from tenloom.relax.transform.memory import plan_memory
from tenloom.relax.transform.tidy import inline_calls
from tenloom.target import Target


def lowered(
    mod: IRModule, entries: list[str], target: Target, fast_math: bool, precision: str | None = None
) -> IRModule:
    """The graphs that `entries` need, as calls of kernels with their memory planned.

    The `PassContext` can disable each pass in the lists. The others are needed.
    """
    is_cpu = not (target.is_gpu or target.kind.is_accelerator)
    is_fast = is_cpu and fast_math
    on_operators = [
        transform.EliminateCommonSubexpr(),
        _optional("UnflattenLinearLayers", unflatten_linear_layers),
        is_cpu and _optional("MultiplyQuantized", lambda x: multiply_quantized(x, target.machine)),
        _optional("RecognizeSoftmax", recognize_softmax),
        _optional("FuseAttention", fuse_attention),
        transform.EliminateCommonSubexpr(),
        _optional("WriteWindows", write_windows),
        _optional("RecognizeGroupNorms", recognize_group_norms),
        is_cpu and _optional("SplitGroupNorms", lambda x: split_group_norms(x, target.machine)),
        _optional("FoldBatchNorms", fold_batch_norms),
        _optional("SplitTransposedConvolutions", split_transposed_convolutions),
    ]
    bits = BITS[precision] if precision else 32
    winograd = _optional("UseWinograd", lambda x: use_winograd(x, target.machine, bits))
    on_kernels = [
        Pass(lambda x, _: fold_narrowly(x, target, bool(precision)), "FoldConstant"),
        not target.is_gpu and _optional("AssignLayouts", assign_layouts),
        is_fast and precision and winograd,
        precision and Pass(lambda x, _: narrow_products(x, precision, target), "NarrowProducts", 0),
        transform.FuseOps(),
        transform.FuseTIR(),
        is_fast and not precision and winograd,
        is_cpu and _optional("ShareTiedWeights", lambda x: share_tied_weights(x, target.machine)),
        transform.RewriteDataflowReshape(),
        _optional("CoalesceAxes", coalesce_axes),
        is_fast and _optional("PairTerms", lambda x: pair_terms(x, target.machine)),
        _optional("PackWeights", pack_weights),
        is_fast and _optional("FlushSubnormals", flush_subnormals),
    ]
    mod = inline_calls(transform.FuseTIR()(reachable(mod, entries)), lambda graph: True)
    mod = Sequential([step for step in on_operators if step])(reachable(mod, entries))
    mod = Sequential([step for step in on_kernels if step])(skip_padding(legalize(mod, {})))
    mod = reachable(inline_calls(note_typical_sizes(mod), lambda graph: True), entries)
    mod = update_in_place(mod)
    return with_graphs(mod, lambda graph, _: plan_memory(graph))


def with_tuned_kernels(mod: IRModule, entries: list[str], target: Target, log: LogName) -> IRModule:
    """The module after plain fusion, if the `log` knows some kernels of that. They then stay."""
    if log is None and not log_path(log).exists():
        return mod
    fused = inline_calls(transform.FuseTIR()(reachable(mod, entries)), lambda graph: True)
    steps = (
        transform.EliminateCommonSubexpr,
        transform.FoldConstant,
        transform.FuseOps,
        transform.FuseTIR,
    )
    fused = Sequential([step() for step in steps])(legalize(reachable(fused, entries), {}))
    tuned = {
        name: kernel.with_attr(TUNED, True)
        for name, kernel in fused.items()
        if isinstance(kernel, DefinedFunction)
        and best_schedule(list(kernel.definition.outputs), target, log)
    }
    return IRModule({**fused, **tuned}) if tuned else mod


def _optional(name: str, change: Callable[[IRModule], IRModule]) -> Pass:
    return Pass(lambda mod, _: change(mod), name, 1)

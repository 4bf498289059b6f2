"""One translation of a model to a module, for what is known of its inputs."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NoReturn

import numpy as np

from tenloom.ir import expr as tir
from tenloom.ir.dtype import INT64
from tenloom.relax.block_builder import BlockBuilder
from tenloom.relax.expr import Expr, Var
from tenloom.relax.frontend.imported import Dimensions, Imported, Known, NeedsInput, Port
from tenloom.relax.frontend.onnx.checking import local_functions
from tenloom.relax.frontend.onnx.folding import SMALL
from tenloom.relax.frontend.onnx.scope import Scope
from tenloom.relax.frontend.onnx.values import (
    Narrow,
    Value,
    constant_value,
    dtype_of,
    elements,
    is_known,
    is_narrow,
    shape_of,
    tensors_in,
)
from tenloom.relax.frontend.onnx.weights import Weights
from tenloom.relax.sizes import size_vars
from tenloom.relax.struct_info import TensorStructInfo
from tenloom.topi.shapes import refuse

# The dtype and the dimensions that each input declares. None is an unknown rank.
Declared = Mapping[str, tuple[str, Dimensions | None]]


class Importer:
    """What all the scopes of a translation share."""

    def __init__(self, model: Any, opsets: Mapping[str, int], weights: Weights) -> None:
        self._opsets = opsets
        self.model, self.weights, self.builder = model, weights, BlockBuilder()
        self.functions = local_functions(model)
        # For each size that a broadcast gave, the sizes that met in it.
        self.broadcasts: dict[tir.Expr, frozenset[tir.Expr]] = {}
        self.extents: set[int | tir.Expr] = set()  # The sizes that were read from shapes.
        # What the translation gave for each variable, with its known operands still in place.
        self.bindings: dict[Expr, Expr] = {}
        self.seed, self.draws = Var("seed", TensorStructInfo((), INT64)), 0
        self.nodes = 0  # How many have been translated.
        self._params: list[Var] = []
        # The parameters and the sizes that each variable's elements, or each new size, depend on.
        self._origins: dict[Var | tir.Var, frozenset[Var | tir.Var]] = {}

    def translate(self, declared: Declared, known: Known) -> Imported:
        """The module, whose graph "main" gives a tuple of the model's outputs."""
        graph, inputs = self.model.graph, []
        for name, shape in _shapes(declared, known).items():
            dtype = declared[name][0]
            param = Var(name, TensorStructInfo(shape, "uint8" if is_narrow(dtype) else dtype))
            self._params.append(param)
            self._origins[param] = frozenset([param])
            if name in known.values:
                inputs.append(constant_value(np.array(known.values[name]).view(dtype), name))
            else:
                inputs.append(Narrow(param, dtype) if is_narrow(dtype) else param)
        with self.builder.function("main"):
            results: list[Any] = Scope(self, self._opsets).run(graph, inputs)
            for output, result in zip(graph.output, results, strict=True):
                if result is None or isinstance(result, list):
                    refuse(f"the output '{output.name}' is not a tensor")
            params = [*self._params, self.seed] if self.draws else self._params
            self.builder.emit_func_output(list(tensors_in(results)), params)
        taken = [_port(name, dtype) for name, (dtype, _) in declared.items()]
        given = [_port(x.name, dtype_of(y)) for x, y in zip(graph.output, results, strict=True)]
        return Imported(self.builder.get(), taken, given, has_seed=bool(self.draws))

    def derive(self, made: Iterable[Any], sources: Sequence[Value]) -> None:
        """Note that some tensors' elements, or some new sizes, come from those of other values."""
        if new := [x for x in made if isinstance(x, Var | tir.Var) and x not in self._origins]:
            self._origins |= dict.fromkeys(new, self._origins_of(tensors_in(list(sources))))

    def _origins_of(self, values: Iterable[Any]) -> frozenset[Var | tir.Var]:
        found: set[Var | tir.Var] = set()
        for value in values:
            if isinstance(value, Var | tir.Var):
                found |= self._origins.get(value, {value})
            elif isinstance(value, tir.Expr):
                found |= self._origins_of(value.free_vars)
            elif not is_known(value):
                found |= self._origins_of(value.operands)
            elif (items := elements(value)).dtype == object:
                found |= self._origins_of(x for x in items.flat if isinstance(x, tir.Expr))
        return frozenset(found)

    def demand(self, values: Iterable[Any], node: str, role: str) -> NoReturn:
        """Ask for the inputs that some tensors or sizes depend on, if they are small ones."""
        origins = self._origins_of(values)
        valued = [x for x in self._params if x in origins]
        shaped = [x for x in self._params if origins.intersection(size_vars(x.struct_info.shape))]
        explained = {*valued, *(size for x in shaped for size in size_vars(x.struct_info.shape))}
        if origins and origins <= explained and all(map(_is_setting, valued)):
            reason = f"{node} takes its {role} from it"
            raise NeedsInput(reason, *([x.name_hint for x in part] for part in (valued, shaped)))
        refuse(
            f"its {role} must be known before the model runs",
            "That may be a constant, a small input, or arithmetic on those and on shapes.",
        )


def _port(name: str, dtype: str) -> Port:
    return Port(name, dtype=dtype if is_narrow(dtype) else None)


def _is_setting(param: Var) -> bool:
    """Whether an input is too small to be the data, so that its values are likely to recur."""
    shape = shape_of(param)
    if not all(isinstance(extent, int) for extent in shape):
        return len(shape) == 1 and not dtype_of(param).is_float
    return bool(np.prod(shape) <= SMALL)


def _shapes(declared: Declared, known: Known) -> dict[str, list[Any]]:
    """Each input's shape. Dimensions of one name are one size, which a known shape may fix."""
    given = dict(known.shapes) | {name: x.shape for name, x in known.values.items()}
    if unranked := [k for k, (_, shape) in declared.items() if shape is None and k not in given]:
        raise NeedsInput("the model does not declare its rank", shapes=unranked)
    sizes: dict[str, Any] = {}
    for name, shape in given.items():
        for old, new in zip(declared[name][1] or (), shape, strict=False):
            if isinstance(old, str) and isinstance(new, int):
                sizes[old] = new

    def extent(dimension: int | str | None, place: str) -> Any:
        if isinstance(dimension, str):
            return sizes.setdefault(dimension, tir.Var(dimension, INT64))
        return tir.Var(place, INT64) if dimension is None else dimension

    return {
        name: [extent(x, f"{name}_{axis}") for axis, x in enumerate(given.get(name, shape) or ())]
        for name, (_, shape) in declared.items()
    }

"""An `ExportedProgram` as a module: its weights, its inputs and its results."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import torch
from torch.export import ExportedProgram
from torch.export.graph_signature import ConstantArgument, InputKind, OutputKind

from tenloom.ir import ops
from tenloom.ir.function import IRModule
from tenloom.relax.block_builder import BlockBuilder
from tenloom.relax.expr import Constant, Expr, Tuple, Var
from tenloom.relax.frontend.imported import Imported, Passing, Port
from tenloom.relax.frontend.parameters import Weight
from tenloom.relax.frontend.torch.guards import guards_of
from tenloom.relax.frontend.torch.symbols import numbers_in
from tenloom.relax.frontend.torch.tensors import (
    Weights,
    as_array,
    as_tensor,
    dtype_of,
    memory_of,
    require_values,
)
from tenloom.relax.frontend.torch.translator import Translator
from tenloom.relax.frontend.torch.writes.functional import functional, written_inputs
from tenloom.relax.frontend.torch.writes.stored import (
    NEW_STATE,
    STORED,
    Stored,
    state_of,
    stored_in,
)
from tenloom.relax.state import STATE
from tenloom.relax.struct_info import ShapeStructInfo
from tenloom.topi.shapes import refuse


class Variant(NamedTuple):
    """What a module does when the sizes named in `lengths` are 1, or are not, as that says.

    It is another `program` with `guards` of its own, or else there is a `reason` why none serves.
    """

    lengths: Mapping[str, bool]
    program: ExportedProgram | None = None
    guards: Sequence[Any] = ()
    reason: str = ""


def import_program(program: ExportedProgram, names: Mapping[str, str] | None = None) -> Imported:
    """What `tl.compile` builds. Its constants are the program's own weights, and not copies.

    `names` has the user's names for PyTorch's symbols. Symbols with one name are one size.
    """
    program, guards = _with_guards(program)
    return import_variants(program, names or {}, guards, [])


def import_variants(
    program: ExportedProgram,
    names: Mapping[str, str],
    guards: Sequence[Any],
    variants: Sequence[Variant],
    input_names: Sequence[str] = (),
) -> Imported:
    """`import_program` of a functional program, which serves where no variant does."""
    state = state_of([program, *(x.program for x in variants if x.program)])
    main = _Main(program, Weights(borrow=True), state, names, input_names)
    attrs = {STATE: [main.params().index(x) for x in main.state.values()]} if state else {}
    with main.builder.function("main", attrs=attrs):
        results = main.chosen(guards, variants)
        main.builder.emit_func_output(Tuple(results), main.params())
    outputs = [
        _port(spec.arg, fake)._replace(name=spec.arg.name or f"output_{n}")
        for n, (spec, fake) in enumerate(outputs_of(program))
        if spec.kind == OutputKind.USER_OUTPUT
    ]
    has_seed = bool(main.translator.draws)
    first = {name: as_array(tensor) for name, tensor in state.values()}
    written = written_inputs(program)
    return Imported(main.builder.get(), main.ports, outputs, written, has_seed, first)


def from_exported_program(
    exported_program: ExportedProgram,
    *,
    keep_params_as_input: bool = False,
    unwrap_unit_return_tuple: bool = False,
    no_bind_return_tuple: bool = False,
) -> IRModule:
    """A module whose graph "main" is the program, with a copy of its weights.

    The graph takes the program's inputs that are not fixed to a value, and then the buffers that it
    writes. It gives a tuple of its results, and then the new values of the inputs and the buffers
    that it writes. With `keep_params_as_input`, the weights are further parameters, under their own
    names. Last comes a seed, if the program is random.
    """
    if not isinstance(exported_program, ExportedProgram):
        what = f"from_exported_program was given a {type(exported_program).__name__}"
        refuse(what, "Give it what torch.export.export returns.")
    program, guards = _with_guards(exported_program)
    main = _Main(program, Weights(borrow=False), state_of([program]), {}, (), keep_params_as_input)
    attrs = {"num_input": len(main.params())} if keep_params_as_input else {}
    with main.builder.function("main", attrs=attrs):
        results = main.chosen(guards, [])
        result = results[0] if unwrap_unit_return_tuple and len(results) == 1 else Tuple(results)
        if isinstance(result, Tuple) and not no_bind_return_tuple:
            result = main.builder.emit(result)
        main.builder.emit_func_output(result, main.params())
    return main.builder.get()


def _with_guards(program: ExportedProgram) -> tuple[ExportedProgram, list[Any]]:
    """A second trace adds guards of its own. Those that only choose strides are left out."""
    own, result = guards_of(program), functional(program)
    return result, list(dict.fromkeys([*own, *guards_of(program, [])]))


def _inputs(program: ExportedProgram) -> Iterable[tuple[Any, Any]]:
    fakes = [x.meta.get("val") for x in program.graph.find_nodes(op="placeholder")]
    return zip(program.graph_signature.input_specs, fakes, strict=True)


def outputs_of(program: ExportedProgram) -> Iterable[tuple[Any, Any]]:
    """The spec of each output that is not state, and what PyTorch traced for it."""
    fakes = torch.fx.map_arg(program.graph.output_node().args[0], lambda x: x.meta.get("val"))
    pairs = zip(program.graph_signature.output_specs, fakes, strict=True)
    return [(spec, fake) for spec, fake in pairs if spec.kind not in NEW_STATE]


def _port(argument: Any, fake: Any) -> Port:
    if isinstance(argument, ConstantArgument):
        return Port(argument.name, Passing.FIXED, argument.value)
    return Port(argument.name, Passing.TENSOR if isinstance(fake, torch.Tensor) else Passing.NUMBER)


class _Main:
    """The graph "main" of a program, as it is built."""

    def __init__(
        self,
        program: ExportedProgram,
        weights: Weights,
        state: Mapping[object, Stored],
        names: Mapping[str, str],
        input_names: Sequence[str],
        takes_weights: bool = False,
    ) -> None:
        self.program, self.builder = program, BlockBuilder()
        self.translator = Translator(self.builder, weights)
        self._weights: dict[Constant, Var] | None = {} if takes_weights else None
        self.ports: list[Port] = []
        self._values: list[Any] = []  # For each port, what stands for it in the graph.
        self._params: list[Var] = []
        for spec, fake in _inputs(program):
            if spec.kind == InputKind.USER_INPUT:
                for number in numbers_in(fake):
                    self.translator.symbols.declare(number, names)
                name = input_names[len(self.ports)] if input_names else spec.arg.name
                self._add_input(_port(spec.arg, fake)._replace(name=name), fake)
        for name, tensor in state.values():
            require_values(tensor, name)
        self.state = {key: self.translator.parameter(*x) for key, x in state.items()}

    def _add_input(self, port: Port, fake: Any) -> None:
        symbols, value = self.translator.symbols, None
        if port.passing == Passing.TENSOR:
            self._params.append(value := self.translator.parameter(port.name, fake))
        elif port.passing == Passing.NUMBER:
            port, value = port._replace(passing=Passing.SIZE), symbols.size(fake)
            self._params.append(Var(port.name, ShapeStructInfo([value])))
        self.ports.append(port)
        self._values.append(value)

    def params(self) -> list[Var]:
        seed = [self.translator.seed] if self.translator.draws else []
        return [*self._params, *self.state.values(), *(self._weights or {}).values(), *seed]

    def chosen(self, guards: Sequence[Any], variants: Sequence[Variant]) -> list[Expr]:
        """The results of the first variant that applies, or else of the program."""
        if not variants:
            return self._results(self.program, guards)
        (lengths, program, own_guards, reason), *others = variants
        sizes = self.translator.symbols.named
        tests = [(ops.equal if x else ops.not_equal)(sizes[name], 1) for name, x in lengths.items()]
        if program is None:
            units = " and ".join(f"'{name}'" for name, is_one in lengths.items() if is_one)
            self.translator.check(
                ops.logical_not(ops.all_of(*tests)), f"{units} cannot be 1: {reason}"
            )
            return self.chosen(guards, others)
        sides = partial(self._results, program, own_guards), partial(self.chosen, guards, others)
        return list(self.builder.cond(ops.all_of(*tests), *sides))

    def _results(self, program: ExportedProgram, guards: Sequence[Any]) -> list[Expr]:
        translator, values = self.translator, iter(self._values)
        stored, state = stored_in(program), dict[object, Expr](self.state)
        with translator.symbols.scope(keep=program is self.program):
            given = [fake for spec, fake in _inputs(program) if spec.kind not in STORED]
            for fake, value in zip(given, self._values, strict=True):
                translator.define(fake, value)  # An extent may be a formula of later inputs'.
            nodes = program.graph.find_nodes(op="placeholder")
            args = [
                self._stored(*stored[spec.target], is_used=bool(node.users))
                if spec.kind in STORED
                else translator.conformed(next(values), fake)
                for node, (spec, fake) in zip(nodes, _inputs(program), strict=True)
            ]
            translator.assume(guards)
            results, specs = [], program.graph_signature.output_specs
            for value, spec in zip(
                translator.inline(program.graph_module, args), specs, strict=True
            ):
                if spec.kind in NEW_STATE:
                    state[memory_of(stored[spec.target].tensor)] = value
                else:
                    results.append(value)
            translator.finish()
            outputs = [
                (spec.kind != OutputKind.USER_OUTPUT, as_tensor(value, dtype_of(fake)))
                for value, (spec, fake) in zip(results, outputs_of(self.program), strict=True)
                if not isinstance(spec.arg, ConstantArgument)
            ]
        return [*(value for _, value in sorted(outputs, key=lambda x: x[0])), *state.values()]

    def _stored(self, name: str, tensor: torch.Tensor, is_used: bool) -> Expr | None:
        if not is_used and self._weights is None:
            return None
        if (key := memory_of(tensor)) in self.state:
            return self.state[key]
        constant = self.translator.weights.constant(tensor, name)
        if self._weights is None:
            return constant
        return self._weights.setdefault(constant, Weight(name, constant))

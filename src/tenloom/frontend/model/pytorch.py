"""PyTorch's modules, exported programs and `.pt2` files as sources of models."""

from __future__ import annotations

import inspect
import json
import zipfile
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.utils import _pytree as pytree

from tenloom.errors import ArgumentError, DefinitionError, diagnosis
from tenloom.frontend.jit.marks import Marks
from tenloom.frontend.model import trees
from tenloom.frontend.model.arrays import as_tensor
from tenloom.frontend.model.interface import Interface, input_slots
from tenloom.frontend.model.sources import Examples, Source
from tenloom.frontend.model.trees import Branch, Tree
from tenloom.relax.frontend.torch import import_program

# Export takes a length of 0 or 1 in an example to be a constant.
_LEAST_SYMBOLIC = 2


def module_source(module: torch.nn.Module, examples: Examples | None, symbolic: Any) -> Source:
    """Export a module for calls that are like `examples`."""
    name = type(module).__name__
    if examples is None:
        advice = "Give a tuple or a dict of them, as in tl.compile(module, (x,))."
        raise ArgumentError(diagnosis(f"compiling '{name}' needs example inputs", advice))
    positional, keywords = _parameter_names(module, examples)
    given = dict(zip(positional, examples.args, strict=True))
    given |= {key: examples.named[key] for key in keywords}
    marks = Marks(symbolic, name, given)
    shapes = torch.export.ShapesCollection()
    traced = {
        key: pytree.tree_map(partial(_stand_in, key, marks, shapes), value)
        for key, value in given.items()
    }
    args, kwargs = tuple(traced[x] for x in positional), {x: traced[x] for x in keywords}
    try:
        program = torch.export.export(
            module,
            args,
            kwargs,
            dynamic_shapes=shapes,
            prefer_deferred_runtime_asserts_over_guards=True,
        )
    except Exception as error:  # The module's own code runs here, and may raise anything.
        reason = f"{type(error).__name__}: {str(error).strip().partition(chr(10))[0]}"
        advice = "The module must run on the example inputs, and branch on data by torch.cond."
        what = f"torch.export cannot export '{name}'"
        raise DefinitionError(diagnosis(what, reason, advice)) from error
    return program_source(program, symbolic, name, [*positional, *keywords])


def _parameter_names(module: torch.nn.Module, examples: Examples) -> tuple[list[str], list[str]]:
    """Those of the examples by position, and of the examples by name in the order of `forward`."""
    signature = inspect.signature(module.forward)
    try:
        bound = signature.bind(*examples.args, **examples.named)
    except TypeError as error:
        what = f"the example inputs do not fit '{type(module).__name__}': {error}"
        takes = f"Its forward takes {', '.join(signature.parameters) or 'none'}."
        raise ArgumentError(diagnosis(what, takes)) from None
    names: list[str] = []
    for name, value in bound.arguments.items():
        match signature.parameters[name].kind:
            case inspect.Parameter.VAR_POSITIONAL:
                names += [f"{name}_{n}" for n in range(len(value))]
            case inspect.Parameter.VAR_KEYWORD:
                names += value
            case _:
                names.append(name)
    return names[: len(examples.args)], names[len(examples.args) :]


def _stand_in(parameter: str, marks: Marks, shapes: Any, value: Any) -> Any:
    """What export sees of an example. It is new, since a tensor given twice would be one input."""
    if isinstance(value, np.ndarray):
        value = as_tensor(value.astype(value.dtype.newbyteorder("=")))
    if type(value) is int and marks.is_variable(parameter):
        shapes[value := torch.export.dynamic_shapes._IntWrapper(value)] = torch.export.Dim.AUTO
    if not isinstance(value, torch.Tensor):
        return value
    axes = marks.of_axes(parameter, tuple(value.shape))
    shape = [max(x, _LEAST_SYMBOLIC) if n in axes else x for n, x in enumerate(value.shape)]
    tensor = torch.empty(shape, dtype=value.dtype, device=value.device)
    shapes[tensor] = dict.fromkeys(axes, torch.export.Dim.AUTO)
    return tensor


def read_program(path: Path) -> Any:
    """The program in a `.pt2` file. PyTorch unpickles parts of it, so it must be trusted."""
    try:
        with path.open("rb") as file:
            zipfile.ZipFile(file).close()  # PyTorch would log a long traceback for this fault.
            file.seek(0)
            return torch.export.load(file)
    except OSError as error:
        raise ArgumentError(diagnosis(f"cannot read '{path}': {error.strerror}")) from None
    except Exception as error:
        what = f"'{path}' is not a whole file from torch.export.save"
        raise ArgumentError(diagnosis(what, str(error).partition("\n")[0])) from error


def program_source(program: Any, symbolic: Any, name: str, names: Sequence[str] = ()) -> Source:
    """`names` are those of the arguments, where the program's own may differ from the user's."""
    args, kwargs = program.call_spec.in_spec.children()
    own = program.module_call_graph[0].signature.forward_arg_names or ()
    positional = [*(names or own), *(f"arg_{n}" for n in range(args.num_children))]
    keys = [*positional[: args.num_children], *kwargs.context]
    positions = count()
    specs = zip(keys, [*args.children(), *kwargs.children()], strict=True)
    parameters = {key: _tree(spec, positions) for key, spec in specs}
    marks = Marks(symbolic, name, parameters)
    imported = import_program(program, _size_names(program, parameters, marks))
    result = _tree(program.call_spec.out_spec, count())
    return Source(Interface(name, parameters, input_slots(imported)), lambda _: (imported, result))


def _size_names(program: Any, parameters: Mapping[str, Tree], marks: Marks) -> dict[str, str]:
    """The user's name for each of export's symbols, or else one that says where it comes from."""
    placeholders = [x for x in program.graph.nodes if x.op == "placeholder"]
    specs = zip(placeholders, program.graph_signature.input_specs, strict=True)
    nodes = [node for node, spec in specs if spec.kind.name == "USER_INPUT"]
    chosen: dict[str, str] = {}
    unnamed: dict[str, str] = {}
    for parameter, tree in parameters.items():
        for node in (nodes[n] for n in trees.leaves(tree)):
            if isinstance(value := node.meta.get("val"), torch.Tensor):
                lengths: Any = tuple(x if isinstance(x, int) else str(x) for x in value.shape)
                axes = marks.of_axes(parameter, lengths)
                for axis, symbol in enumerate(lengths):
                    if isinstance(symbol, str) and symbol.isidentifier():
                        unnamed.setdefault(symbol, f"{node.name}_{axis}")
                        if isinstance(mark := axes.get(axis), str):
                            chosen.setdefault(symbol, mark)
    return unnamed | chosen


def _tree(spec: Any, positions: Iterator[int]) -> Tree:
    if spec.is_leaf():
        return next(positions)
    children, context = [_tree(x, positions) for x in spec.children()], spec.context
    if spec.type in (tuple, list, dict):
        return Branch(spec.type.__name__, children, context)
    unflatten = pytree.SUPPORTED_NODES[spec.type].unflatten_fn
    origin = pytree.SUPPORTED_SERIALIZED_TYPES[spec.type].serialized_type_name
    stored = (origin, context) if _is_json(context) else (None, None)
    keys = _keys(context, len(children))
    kind = "tuple" if keys is None else "object" if all(type(x) is str for x in keys) else "dict"
    return Branch(kind, children, keys, *stored, lambda items: unflatten(items, context))


def _keys(context: Any, length: int) -> Sequence[Any] | None:
    """A container's keys are its context, or for a dataclass or a defaultdict a part of that."""
    for part in [context, *context] if isinstance(context, list) else []:
        is_list = isinstance(part, list) and len(part) == length
        if is_list and all(isinstance(x, str | int) for x in part):
            return list(part)
    return None


def _is_json(value: Any) -> bool:
    try:
        return bool(json.loads(json.dumps(value)) == value)
    except (TypeError, ValueError):
        return False

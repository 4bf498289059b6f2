"""PyTorch's modules, exported programs and `.pt2` files as sources of models."""

from __future__ import annotations

import inspect
import zipfile
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.utils import _pytree as pytree

from tenloom.driver.shipping.lfs import LFS_ADVICE, is_lfs_pointer
from tenloom.errors import ArgumentError, diagnosis
from tenloom.frontend.jit.marks import Marks
from tenloom.frontend.model import trees
from tenloom.frontend.model.arrays import as_tensor
from tenloom.frontend.model.interface import Interface, input_slots
from tenloom.frontend.model.sources import Examples, Source
from tenloom.frontend.model.trees import Branch, Tree
from tenloom.relax.frontend.imported import Imported
from tenloom.relax.frontend.torch import import_module, import_program, register_containers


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
    register_containers()
    given = pytree.tree_map_only((np.ndarray, np.generic), _as_example, given)
    leaves = [
        _mark(key, x, marks) for key, value in given.items() for x in pytree.tree_leaves(value)
    ]
    args, kwargs = [given[x] for x in positional], {x: given[x] for x in keywords}
    imported, call_spec = import_module(module, args, kwargs, leaves)
    return _source(name, imported, _parameters(call_spec.in_spec, positional), call_spec.out_spec)


def _as_example(array: Any) -> Any:
    return as_tensor(np.array(array, array.dtype.newbyteorder("=")))


def _mark(parameter: str, value: Any, marks: Marks) -> Any:
    if isinstance(value, torch.Tensor):
        return marks.of_axes(parameter, tuple(value.shape))
    return True if type(value) is int and marks.is_variable(parameter) else None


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


def read_program(path: Path) -> Any:
    """The program in a `.pt2` file. PyTorch unpickles parts of it, so it must be trusted."""
    register_containers()
    try:
        with path.open("rb") as file:
            if not is_lfs_pointer(file.peek()):
                zipfile.ZipFile(file).close()  # PyTorch would log a long traceback for this fault.
                file.seek(0)
                return torch.export.load(file)
    except OSError as error:
        raise ArgumentError(diagnosis(f"cannot read '{path}': {error.strerror}")) from None
    except Exception as error:  # PyTorch raises errors of every type.
        what = f"cannot read '{path}': it is not a whole file from torch.export.save"
        raise ArgumentError(diagnosis(what, str(error).partition("\n")[0])) from error
    raise ArgumentError(diagnosis(f"cannot read '{path}': it is a Git LFS pointer", LFS_ADVICE))


def program_source(program: Any, symbolic: Any, name: str) -> Source:
    """The sizes of a program are symbolic already, and `symbolic` can only name them."""
    register_containers()
    own = program.module_call_graph[0].signature.forward_arg_names or ()
    parameters = _parameters(program.call_spec.in_spec, own)
    sizes = _size_names(program, parameters, Marks(symbolic, name, parameters))
    return _source(name, import_program(program, sizes), parameters, program.call_spec.out_spec)


def _source(name: str, imported: Imported, parameters: Mapping[str, Tree], out_spec: Any) -> Source:
    """Its inputs and outputs are named as the user would reach them, such as "pair[0]"."""
    result = _tree(out_spec, count())
    taken = [path for key, tree in parameters.items() for path in trees.paths(tree, key)]
    named = replace(
        imported,
        inputs=[x._replace(name=y) for x, y in zip(imported.inputs, taken, strict=True)],
        outputs=[
            x._replace(name=y)
            for x, y in zip(imported.outputs, trees.result_paths(result), strict=True)
        ],
    )
    interface = Interface(name, parameters, input_slots(named), is_pytorch=True)
    return Source(interface, lambda _: (named, result))


def _parameters(in_spec: Any, names: Sequence[str]) -> dict[str, Tree]:
    """`names` start with those of the arguments that come by position."""
    (args, kwargs), positions = in_spec.children(), count()
    positional = [*names, *(f"arg_{n}" for n in range(len(names), args.num_children))]
    keys = [*positional[: args.num_children], *kwargs.context]
    specs = zip(keys, [*args.children(), *kwargs.children()], strict=True)
    return {key: _tree(spec, positions) for key, spec in specs}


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
    origin = pytree.SUPPORTED_SERIALIZED_TYPES[spec.type].serialized_type_name
    keys = _keys(context, len(children))
    kind = "tuple" if keys is None else "object" if all(type(x) is str for x in keys) else "dict"
    return Branch(kind, children, keys, origin, context, pytree.SUPPORTED_NODES[spec.type])


def _keys(context: Any, length: int) -> Sequence[Any] | None:
    """A container's keys are its context, or for a dataclass or a defaultdict a part of that."""
    for part in [context, *context] if isinstance(context, list) else []:
        is_list = isinstance(part, list) and len(part) == length
        if is_list and all(isinstance(x, str | int) for x in part):
            return list(part)
    return None

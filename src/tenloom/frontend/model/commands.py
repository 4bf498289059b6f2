"""`tenloom compile` and `tenloom profile`."""

from __future__ import annotations

import os
import zipfile
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from tenloom.errors import ArgumentError, DefinitionError, diagnosis
from tenloom.frontend.model.compiling import SUFFIXES, compiled, file_source, settled, with_padding
from tenloom.frontend.model.interface import Interface, Slot
from tenloom.frontend.model.model import load
from tenloom.frontend.model.sources import Examples
from tenloom.frontend.model.trees import unflatten
from tenloom.ir.dtype import as_dtype
from tenloom.ir.expr import Expr, Var
from tenloom.relax.frontend.imported import Passing
from tenloom.relax.sizes import size
from tenloom.runtime.shapes import evaluate
from tenloom.target import Target


def compile_file(
    path: Path,
    output: Path | None,
    library: Path | None,
    target: str | None,
    sizes: Mapping[str, int],
    inputs: Path | None,
    padding: str | None,
    precision: str | None,
) -> None:
    """Write a model file, or a library and its header, or both."""
    machine, examples = Target(target or "llvm"), _examples(inputs)
    source = settled(with_padding(file_source(path, examples, None), padding))
    output = output or (None if library else path.with_suffix(".tenloom"))
    for written in filter(None, [output, library]):
        if written.resolve() in (path.resolve(), inputs and inputs.resolve()):
            raise ArgumentError(diagnosis(f"writing '{written}' would replace what is being read"))
        if not os.access(written.parent, os.W_OK):
            raise ArgumentError(
                diagnosis(f"cannot write '{written}': no such folder can be written")
            )
    _require_known(source.interface.inputs, sizes)
    if not (examples or source.is_settled):
        what = f"'{path}' is built for the value or the shape of an input, and there is none"
        raise ArgumentError(diagnosis(what, "Give arrays with --inputs."))
    model = compiled(source, machine, examples, sizes, precision)
    if library:
        print(f"Wrote {library} and {model.export_for_c(library)}")
    if output:
        model.save(output)
        print(f"Wrote {output} ({output.stat().st_size / 1e6:.1f} MB)")
    print(model)


def profile_file(
    path: Path,
    target: str | None,
    sizes: Mapping[str, int],
    inputs: Path | None,
    padding: str | None,
    precision: str | None,
) -> None:
    """Print the profile of a model file or of a source, on the arrays given or on made-up ones."""
    examples = _examples(inputs)
    if path.suffix.lower() in SUFFIXES:
        machine, source = (
            Target(target or "llvm"),
            settled(with_padding(file_source(path, examples, None), padding)),
        )
        examples = examples or _made_up(source.interface, sizes)
        model = compiled(source, machine, examples, precision=precision)
    elif target or padding or precision:
        option = "target" if target else "padding" if padding else "precision"
        what = f"'{path}' is compiled already, so it cannot take another {option}"
        raise ArgumentError(diagnosis(what, f"Leave out --{option}, or give its source."))
    else:
        model = load(path)
        examples = examples or _made_up(model.interface, sizes)
    print(model.profile(*examples.args, **examples.named))


def _examples(path: Path | None) -> Examples | None:
    """The arrays of an `.npz` file. `np.savez` numbers those that it was given by position."""
    if path is None:
        return None
    try:
        with path.open("rb") as file, np.lib.npyio.NpzFile(file) as archive:
            named = dict(archive)
    except OSError as error:
        raise ArgumentError(diagnosis(f"cannot read '{path}': {error.strerror or error}")) from None
    except (ValueError, EOFError, zipfile.BadZipFile) as error:
        what = f"'{path}' is not a whole .npz file of numbers: {error}"
        raise ArgumentError(diagnosis(what, "Write one with np.savez.")) from None
    args: list[Any] = []
    while f"arr_{len(args)}" in named:
        args.append(named.pop(f"arr_{len(args)}"))
    return Examples(tuple(args), named)


def _made_up(interface: Interface, sizes: Mapping[str, int]) -> Examples:
    """Floats are random. Integers are 1, which is a token in a table, and hides none as a mask."""
    names = _require_known(interface.inputs, sizes)
    if missing := [name for name in names if name not in sizes]:
        what = f"the sizes of '{interface.name}' need values: {', '.join(missing)}"
        options = " ".join(f"--size {name}=N" for name in missing)
        raise ArgumentError(diagnosis(what, f"Add {options}, or give arrays with --inputs."))
    random = np.random.default_rng(0)

    def value(slot: Slot) -> Any:
        if slot.passing == Passing.FIXED:
            return slot.value
        if slot.shape is None or None in slot.shape:
            what = f"cannot make up input '{slot.name}', whose shape is not declared"
            raise ArgumentError(diagnosis(what, "Give arrays with --inputs."))
        extents = map(_extent, slot.shape)
        shape = [evaluate(x, {y: sizes[y.name] for y in x.free_vars}) for x in extents]
        if slot.dtype is None:
            return shape[0] if slot.passing == Passing.SIZE else shape
        dtype = as_dtype(slot.dtype)
        numbers = random.standard_normal(shape) if dtype.is_float else np.ones(shape)
        return np.asarray(numbers, dtype.numpy)

    values = [*map(value, interface.inputs)]
    return Examples(tuple(unflatten(x, values) for x in interface.parameters.values()), {})


def _require_known(inputs: Sequence[Slot], sizes: Mapping[str, int]) -> list[str]:
    """The names of the sizes in some inputs, which must include all those of `sizes`."""
    extents = [_extent(x) for slot in inputs for x in slot.shape or () if x is not None]
    names = [*dict.fromkeys(y for x in extents for y in sorted(z.name for z in x.free_vars))]
    for name in sizes.keys() - names:
        known = f"It has {', '.join(names)}." if names else "All its shapes are constant."
        raise ArgumentError(diagnosis(f"the model has no size named '{name}'", known))
    return names


def _extent(extent: Any) -> Expr:
    """A file may give a size any name, such as "batch size", and that is no arithmetic."""
    with suppress(DefinitionError):
        return size(extent)
    return Var(extent, as_dtype("int64"))

"""The model object, and its stored form."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path
from textwrap import shorten
from typing import Any

import numpy as np

from tenloom.driver.shipping.archive import Record
from tenloom.driver.shipping.records import READERS, restore
from tenloom.errors import ArgumentError, diagnosis
from tenloom.frontend.model import arrays, trees
from tenloom.frontend.model.interface import Interface, Slot, slots_from_json
from tenloom.frontend.model.profiling import Profile
from tenloom.frontend.model.shortcut import Shortcut, shortcut
from tenloom.frontend.model.state import State
from tenloom.frontend.model.versions import Need, Placed, Version, Versions
from tenloom.relax.backend.executable import Executable
from tenloom.relax.frontend.imported import Passing, is_narrow
from tenloom.runtime import autograd, devices
from tenloom.runtime.module import FileName, Storable, load_module
from tenloom.runtime.ndarray import DeviceArray
from tenloom.runtime.support.locks import cached_property
from tenloom.target.kinds import CPU

_VERSION = 2  # Of its stored form, which in version 1 had no state.
_SEEDS = 2**63 - 1


class Model(Storable):
    """What `tl.compile` and `tl.load` give.

    Any number of threads may call one at once. If it has state, their calls take turns.
    """

    def __init__(self, interface: Interface, versions: Versions, state: State, target: str) -> None:
        self.interface, self._versions, self.target = interface, versions, target
        self._state, self._device = state, devices.device(target)

    @property
    def inputs(self) -> Sequence[Slot]:
        """The `name`, `dtype` and `shape` of each input. A symbolic extent is its name."""
        return tuple(self.interface.inputs)

    @property
    def outputs(self) -> Sequence[Slot]:
        """As `inputs`, for the latest build. There are none before the first."""
        return next((tuple(x.outputs) for x in reversed(self._versions.kept.values())), ())

    @property
    def executables(self) -> list[Executable]:
        """The graph that each build so far has made, with its kernels."""
        return [version.built for version in self._versions.kept.values()]

    @property
    def state(self) -> dict[str, Any]:
        """A NumPy copy of each buffer that the model writes, by its name in the module."""
        return self._state.values()

    def reset(self) -> None:
        """Put back the values that those buffers had when the model was compiled."""
        self._state.reset()

    def __call__(self, /, *args: Any, **named: Any) -> Any:
        """Run the model. Its results are new arrays, of the kind that it was given."""
        if self._shortcut and (result := self._shortcut(args, named)) is not NotImplemented:
            return result
        values = self.interface.bind(args, named)
        arguments = bound_arguments(self.interface.inputs, values)
        version = self._versions.find(arguments)
        for position in version.written:
            arrays.require_writable(self.inputs[position], arguments[position], arguments)
        make = arrays.result_maker(values, arguments, self.interface.is_pytorch)
        with self._state.lock if self._state.first else nullcontext():
            placed, operands = self._operands(version, arguments, self._state)
            results = iter(placed.run(*operands))
        if self._device.device_type != CPU and DeviceArray not in map(type, arguments):
            results = iter(arrays.fetched([*results]))
        outputs = [_output(slot, results, make) for slot in version.outputs]
        for position, new in zip(version.written, results, strict=True):
            arrays.write_back(values[position], new)
        if any(getattr(x, "requires_grad", False) for x in values):
            tensors = [x for x in outputs if autograd.is_torch(type(x))]
            autograd.record_call(self.interface.name, values, tensors)
        return trees.unflatten(version.result, outputs)

    @cached_property
    def _shortcut(self) -> Shortcut | None:
        version = self._versions.only
        if version and self._device.device_type == CPU:
            return shortcut(self.interface, version, self._state, self._device)
        return None

    def profile(self, /, *args: Any, **named: Any) -> Profile:
        """Time each kernel on these inputs, into a table. They and the state stay as they are."""
        _, placed, operands = self.rehearsal(args, named)
        placed.run(*operands)  # Its errors have the inputs' own names.
        _, placed, operands = self.rehearsal(args, named)
        return Profile(placed.graph.profile(*operands))

    def rehearsal(
        self, args: tuple[Any, ...], named: dict[str, Any]
    ) -> tuple[Version, Placed, list[Any]]:
        """The build that serves a call, its graph, and that one's operands. The state is a copy."""
        arguments = bound_arguments(self.interface.inputs, self.interface.bind(args, named))
        version = self._versions.find(arguments)
        return version, *self._operands(version, arguments, self._state.copy())

    def with_build(self, version: Version, built: Executable) -> Model:
        """A copy, in which another build of the same graph stands for one of its versions."""
        versions = self._versions.replacing(version, replace(version, built=built, _placed={}))
        return Model(self.interface, versions, self._state.copy(), self.target)

    def _operands(
        self, version: Version, arguments: Sequence[Any], state: State
    ) -> tuple[Placed, list[Any]]:
        """The graph on the device of a call, and what it takes, copied there if need be."""
        device, operands = self._device, [x for x in arguments if x is not None]
        if device.device_type != CPU:
            homes = [x.device for x in operands if isinstance(x, DeviceArray)]
            device = next((x for x in homes if x.device_type == device.device_type), device)
        operands += [*state.on(device), *([_seed()] if version.has_seed else [])]
        if device.device_type != CPU:
            operands = arrays.sent(operands, device)
        return version.on(device, self.interface), operands

    def save(self, path: FileName) -> None:
        """Write one file for `tl.load`, which then needs neither PyTorch nor ONNX."""
        Storable.shipping().export_library(self, path, None)

    def export_for_c(
        self,
        path: FileName,
        *,
        name: str | None = None,
        cc: FileName | None = None,
        options: Sequence[str] | None = None,
    ) -> Path:
        """Write a `.so` or a `.o` with the C function `tl_` and `name`, and give its header's path.

        `name` is by default the model's. `cc` and `options` are the linker and its flags.
        """
        if (version := self._versions.only) is None:
            what = f"cannot export '{self.interface.name}' for C, since no one build serves it"
            why = "It is built anew for each value or shape of some of its inputs."
            raise ArgumentError(diagnosis(what, why, "Make those constants of the model."))
        if self._state.first:
            what = f"cannot export '{self.interface.name}' for C, since it has state"
            why = f"It writes its own '{next(iter(self._state.first))}'."
            raise ArgumentError(diagnosis(what, why, "Pass what it writes as inputs."))
        outputs = [x.name for x in version.outputs if x.passing != Passing.FIXED]
        outputs += [f"new_{self.inputs[position].name}" for position in version.written]
        name = name or self.interface.name
        return version.built.export_for_c(path, name=name, outputs=outputs, cc=cc, options=options)

    def to_record(self) -> Record:
        if not (kept := self._versions.kept):
            what = f"cannot store '{self.interface.name}', which is built only when it is called"
            why = "It depends on the value or the shape of an input, and has not had one yet."
            raise ArgumentError(diagnosis(what, why, "Give example inputs, or call it first."))
        versions = [
            {
                "needs": needs,
                "key": key,
                "outputs": x.outputs,
                "result": trees.to_json(x.result),
                "written": x.written,
                "has_seed": x.has_seed,
            }
            for (needs, key), x in kept.items()
        ]
        fields = {"target": self.target, **self.interface.to_json(), "versions": versions}
        fields["state"], blobs = self._state.stored()
        parts = [x.built.to_record() for x in kept.values()]
        return Record("model", _VERSION, fields, blobs, parts)

    def __copy__(self) -> Model:
        """A copy shares the code and the weights, which never change. Its state is its own."""
        return Model(self.interface, self._versions, self._state.copy(), self.target)

    def __deepcopy__(self, memo: object) -> Model:
        return self.__copy__()

    def __repr__(self) -> str:
        lines = [f"<Model '{self.interface.name}' for {self.target}"]
        lines += [f"  input  {x}" for x in self.inputs] + [f"  output {x}" for x in self.outputs]
        if first := self._state.first:
            size = sum(x.nbytes for x in first.values())
            lines.append(f"  state  {shorten(', '.join(first), 60)} ({size:,} bytes)")
        if not self._versions.only:
            lines.append(f"  built at the call, {len(self._versions.kept)} times so far")
        return "\n".join(lines) + ">"


def bound_arguments(inputs: Sequence[Slot], values: Sequence[Any]) -> list[Any]:
    """Each value as the graph takes it, or None for one that is fixed."""
    pairs = zip(inputs, values, strict=True)
    return [None if x.passing == Passing.FIXED else arrays.argument(x, y) for x, y in pairs]


def _output(slot: Slot, results: Any, make: Any) -> Any:
    match slot.passing:
        case Passing.TENSOR if is_narrow(slot.dtype or ""):
            return arrays.from_bits(next(results), f"{slot.dtype}")
        case Passing.TENSOR:
            return make(next(results))
        case Passing.NUMBER:
            return arrays.on_host(next(results)).item()
        case Passing.SIZE:
            return next(results)[0]
        case Passing.SHAPE:
            return tuple(next(results))
    return slot.value


def _seed() -> Any:
    """From the generator that the caller would seed: PyTorch's if it is in use, or else NumPy's."""
    if torch := sys.modules.get("torch"):
        return torch.randint(_SEEDS, (), device="cpu").numpy()
    return np.asarray(np.random.randint(_SEEDS, dtype=np.int64))


def load(path: FileName) -> Model:
    """The model that `Model.save` wrote. Its weights are mapped, so processes share them."""
    model = load_module(path)
    if not isinstance(model, Model):
        what = f"'{path}' holds no model, but {model!r}"
        raise ArgumentError(diagnosis(what, "Open it with tl.runtime.load_module."))
    return model


def read_model(record: Record) -> Model:
    interface = Interface.from_json(record.fields)
    kept = []
    for x, part in zip(record.fields["versions"], record.parts, strict=True):
        needs = tuple(Need(*need) for need in x["needs"])
        key = tuple((tuple(shape), value) for shape, value in x["key"])
        outputs, result = slots_from_json(x["outputs"]), trees.from_json(x["result"])
        version = Version(restore(part), outputs, result, x["written"], x["has_seed"])
        kept.append(((needs, key), version))
    state = State.restored(record.fields.get("state", ()), record.blobs)
    return Model(interface, Versions(interface.inputs, None, kept), state, record.fields["target"])


READERS["model"] = _VERSION, read_model

"""The builds of a model. Most have one. If an import needs an input's value, each value has one."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from tenloom.errors import ArgumentError, diagnosis
from tenloom.frontend.model.arrays import on_host
from tenloom.frontend.model.interface import Interface, Slot
from tenloom.frontend.model.trees import Tree
from tenloom.relax.backend.executable import Executable
from tenloom.relax.backend.vm import Graph, VirtualMachine
from tenloom.relax.frontend.imported import Known, NeedsInput, Passing
from tenloom.runtime.devices import Device
from tenloom.runtime.support.locks import fork_safe_lock

MOST_VERSIONS = 32


class Placed(NamedTuple):
    """A graph with its weights on a device, and the function that runs it on flat values."""

    graph: Graph
    run: Callable[..., tuple[Any, ...]]


@dataclass(frozen=True)
class Version:
    """A built graph, and what it gives. `written` and `has_seed` are as in `Imported`."""

    built: Executable
    outputs: Sequence[Slot]
    result: Tree
    written: Sequence[int] = ()
    has_seed: bool = False
    _placed: dict[Device, Placed] = field(default_factory=dict)

    def on(self, device: Device, interface: Interface) -> Placed:
        """The weights go to a device at its first call, so that a build needs no device."""
        if device not in self._placed:
            graph = VirtualMachine(self.built, device)["main"]
            labels = [f"input '{x.name}'" for x in interface.inputs if x.passing != Passing.FIXED]
            labels += ["the state"] * len(self.built.programs["main"].state)
            run = graph.flat(labels + ["the seed"] * self.has_seed)
            self._placed.setdefault(device, Placed(graph, run))
        return self._placed[device]


class Need(NamedTuple):
    """That a version is for one shape of an input, and perhaps for one value."""

    position: int
    is_value: bool


Needs = tuple[Need, ...]
# For each need, the shape and the bytes of the value in hexadecimal.
Key = tuple[tuple[tuple[int, ...], str], ...]


class Versions:
    """Versions by what they assume of the inputs. With no `build`, no more can be added.

    That is given the others, so that the new one can share their weights.
    """

    def __init__(
        self,
        inputs: Sequence[Slot],
        build: Callable[[Known, Sequence[Any], Iterable[Version]], Version] | None,
        kept: Iterable[tuple[tuple[Needs, Key], Version]] = (),
    ) -> None:
        self._inputs, self._build = inputs, build
        self._lock = fork_safe_lock()
        self._least_needs: Needs = ()
        self.kept = dict(kept)  # It is replaced and never changed, so reading takes no lock.

    @property
    def only(self) -> Version | None:
        """The version that serves every call, if there is one."""
        return self.kept.get(((), ()))

    def find(self, arguments: Sequence[Any]) -> Version:
        """The version for a call, which is built if need be."""
        if version := self._lookup(arguments):
            return version
        with self._lock:
            return self._lookup(arguments) or self._add(arguments)

    def replacing(self, old: Version, new: Version) -> Versions:
        kept = ((key, new if version is old else version) for key, version in self.kept.items())
        return Versions(self._inputs, self._build, kept)

    def _lookup(self, arguments: Sequence[Any]) -> Version | None:
        kept = self.kept
        for needs in {needs for needs, _ in kept}:
            if version := kept.get((needs, _key(needs, arguments))):
                return version
        return None

    def _add(self, arguments: Sequence[Any]) -> Version:
        if self._build is None:
            raise self._missing(arguments)
        needs = self._least_needs
        while True:
            try:
                version = self._build(self._known(needs, arguments), arguments, self.kept.values())
                break
            except NeedsInput as need:
                more = self._with(needs, need)
                if more == needs:
                    raise
                needs, self._least_needs = more, self._least_needs or more
        latest = [*self.kept.items()][1 - MOST_VERSIONS :]
        self.kept = dict([*latest, ((needs, _key(needs, arguments)), version)])
        return version

    def _with(self, needs: Needs, need: NeedsInput) -> Needs:
        names = [x.name for x in self._inputs]
        added = [Need(names.index(x), x in need.values) for x in (*need.values, *need.shapes)]
        return tuple(sorted({*needs, *added}))

    def _known(self, needs: Needs, arguments: Sequence[Any]) -> Known:
        shapes, values = {}, {}
        for position, is_value in needs:
            slot, array = self._inputs[position], arguments[position]
            _require_declared(slot, array.shape)
            shapes[slot.name] = array.shape
            if is_value:
                values[slot.name] = on_host(array).copy()
        return Known(shapes, values)

    def _missing(self, arguments: Sequence[Any]) -> ArgumentError:
        asked = [
            f"'{self._inputs[n].name}' = {on_host(arguments[n]).tolist()}"
            if is_value
            else f"'{self._inputs[n].name}' of shape {arguments[n].shape}"
            for n, is_value in sorted({need for needs, _ in self.kept for need in needs})
        ]
        return ArgumentError(
            diagnosis(
                f"this stored model has no version for {' and '.join(asked) or 'any inputs'}",
                "The model is built anew for each value or shape of some of its inputs.",
                f"It had {len(self.kept)} of those builds when it was stored.",
                "Compile it from its source, and call it with these inputs before you store it.",
            )
        )


def _key(needs: Needs, arguments: Sequence[Any]) -> Any:
    key: list[Hashable] = []
    for position, is_value in needs:
        array = arguments[position]
        key.append((array.shape, on_host(array).tobytes().hex() if is_value else ""))
    return tuple(key)


def _require_declared(slot: Slot, shape: tuple[int, ...]) -> None:
    """A known shape takes the declared one's place, so the graph cannot make this check."""
    if slot.shape is None:
        return
    pairs = zip(slot.shape, shape, strict=False)
    if len(shape) != len(slot.shape) or any(isinstance(x, int) and x != y for x, y in pairs):
        what = f"input '{slot.name}' cannot have the shape {shape}"
        raise ArgumentError(diagnosis(what, f"The model takes {slot}."))

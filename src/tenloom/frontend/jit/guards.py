"""Guards: the check, made at each call, that a trace would read what it read before.

A snapshot becomes one Python function of the call's arguments. For a method that reads
`self.eps * self.weight.shape[0] * SCALE`, it is like this:

    def guard(args):
        v1 = args[0]
        if not ((x := v1.eps) is c1 or same(x, c1)): return False
        v2 = v1.weight
        if not (type(v2) is c2 and layout(v2) == c3): return False
        if not ((x := c4.get('SCALE', MISSING)) is c5 or same(x, c5)): return False
        return True

It reaches an object from the arguments or the globals each time, and so keeps none alive. Where no
cheap check exists, the guard always fails, and each call traces the function again.
"""

from __future__ import annotations

import gc
import sys
import weakref
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

from tenloom.frontend.jit import values
from tenloom.frontend.jit.bytecode import Access, Use, Via
from tenloom.frontend.jit.forms import Path
from tenloom.frontend.jit.recording import Recording, predicted
from tenloom.frontend.jit.snapshot import Edge, Node, Snapshot, is_installed, is_library
from tenloom.frontend.jit.values import MISSING, is_atom

Guard = Callable[[Sequence[Any]], bool]

# In comparisons of two items, each some 20 ns. A small trace takes about as long.
_MOST_COST = 16384
_COST_OF_A_LINE, _BYTES_IN_A_COST = 4, 256
_ANY_USE: frozenset[Use] = frozenset([None])
_MEMOIZED: type = type(cache(len))
_LENGTH = Access(Via.LENGTH)


def _attributes(*names: str) -> frozenset[Use]:
    return frozenset(Access(Via.ATTRIBUTE, name) for name in names)


_OF_LAYOUT = {_LENGTH} | _attributes(
    *("shape", "dtype", "ndim", "size", "device", "itemsize", "nbytes"),
    *("dim", "numel", "element_size", "requires_grad", "is_cuda"),
)
_WRITES = _attributes("append", "appendleft", "extend", "insert", "add", "update", "clear")


class Guards:
    """What one trace of `function` depends on. `constants` are among the call's arguments."""

    def __init__(self, function: Callable[..., Any], constants: Mapping[Path, Any]) -> None:
        self._roots = [Edge(None, function)]
        self._roots += [
            Edge("args" + "".join(f"[{n}]" for n in path), value)
            for path, value in constants.items()
            if not is_atom(value)  # The key of the call holds it.
        ]
        roots = [function, *constants.values()]
        known = predicted(roots)
        self._snapshot = known or Snapshot(roots)
        self._recording = None if known else Recording(self._snapshot)

    def may_tell_from_variable(self, kind: type) -> bool:
        """Whether the function might treat a variable unlike an int or a float, with no error."""
        return self._snapshot.tests_types or (kind is int and self._snapshot.may_look_up_integers())

    def watch(self, function: Callable[..., Any], /, *args: Any) -> Any:
        """Make the call that is the trace."""
        return self._recording.run(function, *args) if self._recording else function(*args)

    def compile(self) -> Guard | None:
        """The guard, once the trace has run under `watch`. None needs no check."""
        if self._snapshot.blind_spot:
            return Unguarded(self._snapshot.blind_spot)
        writer = _Writer(self._snapshot)
        try:
            writer.write(self._roots)
        except _UnguardableError as error:
            return Unguarded(f"it reads {error}")
        if not writer.lines:
            return None
        body = "".join(f"\n  {line}" for line in writer.lines)
        text = f"def guard(args):\n try:{body}\n except Exception: return False\n return True"
        space = {**vars(values), "__name__": __name__, **writer.constants}
        exec(compile(text, f"{__file__}/guard", "exec"), space)
        guard: Guard = space.pop("guard")
        return guard


@dataclass
class Unguarded:
    """The guard of a function that has to be traced at each call."""

    reason: str

    def __call__(self, args: Sequence[Any]) -> bool:
        return False


class _UnguardableError(Exception):
    """Something that the trace may have read is opaque, or too large to compare at each call."""


class _Writer:
    """Writes a guard's lines. Each object has a variable, and is checked for what is done to it."""

    def __init__(self, snapshot: Snapshot) -> None:
        self.lines: list[str] = []
        self.constants: dict[str, Any] = {}
        self._snapshot, self._cost = snapshot, 0
        self._variables: dict[int, str] = {}
        self._uses: dict[int, set[Use]] = {}
        self._reached_codes: set[int] = set()
        self._done: set[tuple[int, object]] = set()
        self._waiting: deque[tuple[Edge, Iterable[Use]]] = deque()

    def write(self, roots: Sequence[Edge]) -> None:
        for source, value in roots:
            if source and id(value) not in self._variables:  # The call's key tells which it is.
                self._variables[id(value)] = self._assign(source)
                source = None
            self._waiting.append((Edge(source, value), _ANY_USE))
        for (_, access), (space, value) in [*self._snapshot.globals.items()]:
            if access.via is Via.GLOBAL and value is MISSING and not is_library(space):
                # It is a built-in, until a global takes its name.
                self._require(f"{access.key!r} not in {self._constant(space)}")
            elif access in self._snapshot.uses and value is not MISSING:
                is_fixed = access.via is Via.IMPORT or _is_fixed(space, value)
                source = None if is_fixed else f"{self._constant(space)}[{access.key!r}]"
                self._waiting.append((Edge(source, value), self._snapshot.uses[access]))
        while self._waiting:
            self._visit(*self._waiting.popleft())
        self._require_closures()

    def _require_closures(self) -> None:
        """A closure that ran was made in the trace, or has been reached, or cannot be guarded."""
        codes = self._snapshot.codes.values()
        inner = {id(x) for code in codes for x in code.co_consts}
        for code in codes:
            is_known = id(code) in inner or id(code) in self._reached_codes or is_installed(code)
            if (
                not is_known
                and {*code.co_freevars} - {"__class__"}
                and code.co_filename != "<string>"
            ):
                raise _UnguardableError(f"the closure of '{code.co_name}', through a library")

    def _visit(self, edge: Edge, uses: Iterable[Use]) -> None:
        source, value = edge
        if is_atom(value):
            if source:
                known = self._constant(value)
                self._require(f"(x := {source}) is {known} or same(x, {known})")
            return
        if value is sys.stdout or value is sys.stderr:
            return
        if (name := self._variables.get(id(value))) is None:
            name = self._variables[id(value)] = self._bind(source, value)
        elif source:
            self._require(f"{source} is {name}")
        known_uses = self._uses.setdefault(id(value), set())
        if not known_uses.issuperset(uses):
            known_uses.update(uses)
            self._inside(self._snapshot.node(value), name, known_uses)

    def _bind(self, source: str | None, value: Any) -> str:
        """A variable for what `source` gives, which must be `value` or could stand for it."""
        if not source:
            return self._constant(value)
        name = self._assign(source)
        kind: Any = type(value)
        is_compared = values.is_array(value) or isinstance(value, values.CONTAINERS)
        is_plain = not values.has_native_state(kind) and not values.is_ours(value)
        if is_compared or (is_plain and not values.has_identity(kind)) or kind is MethodType:
            self._require(f"type({name}) is {self._constant(kind)}")
        elif kind.__weakrefoffset__:
            self._require(f"{name} is {self._constant(weakref.ref(value))}() is not None")
        elif is_plain and kind is not object:
            self._require(f"id({name}) == {id(value)} and type({name}) is {self._constant(kind)}")
        else:
            self._require(f"{name} is {self._constant(value)}")
        return name

    def _inside(self, node: Node, name: str, uses: set[Use]) -> None:
        value = node.value
        if values.is_array(value):
            self._array(node, name, uses)
            return
        if isinstance(value, ModuleType):
            self._module(node, name, uses)
            return
        if isinstance(value, values.CONTAINERS):
            self._container(node, name, uses)
        elif values.is_opaque(value):
            raise _UnguardableError(f"an object of type {type(value).__name__}")
        if not self._is_new(node, "attributes"):
            return
        has_run = not isinstance(value, FunctionType) or self._has_run(value.__code__)
        if has_run and isinstance(value, FunctionType) and not is_installed(value.__code__):
            self._reached_codes.add(id(value.__code__))
            # A notebook that reloads a module replaces it.
            self._require(f"{name}.__code__ is {self._constant(value.__code__)}")
        if isinstance(value, _MEMOIZED):
            self._memoized(value)
        self._follow([x for x in node.parts if has_run or not x.source], name, _ANY_USE)
        for access, edges in [*node.edges.items()]:
            if access.via is Via.ITEM or (access.via is Via.CELL and not has_run):
                continue
            if access in self._snapshot.uses:
                self._follow(edges, name, self._snapshot.uses[access])
            else:  # Python may have called a special method.
                self._follow([x for x in edges if not x.source], name, _ANY_USE)

    def _memoized(self, function: Any) -> None:
        """What `functools.cache` holds after the trace must stay there, and may be changed."""
        held = [x for x in gc.get_referents(function) if x is not vars(function)]
        tables = [x for x in held if type(x) is dict]
        for table in tables:
            self._spend(len(results := [*table.values()]))
            self._require(f"starts_with({self._constant(table)}, {self._constant(results)})")
            held += results
        self._follow([Edge(None, x) for x in held if all(x is not y for y in tables)], "", _ANY_USE)

    def _has_run(self, code: CodeType) -> bool:
        return id(code) in self._snapshot.codes

    def _array(self, node: Node, name: str, uses: set[Use]) -> None:
        if self._is_new(node, "layout"):
            self._require(f"layout({name}) == {self._constant(node.layout)}")
        if not uses <= _OF_LAYOUT and self._is_new(node, "contents"):
            others = _attributes("grad", "base", "_base", *getattr(node.value, "__dict__", ()))
            if node.contents is None or not others.isdisjoint(self._snapshot.uses):
                raise _UnguardableError(f"an array of shape {tuple(node.value.shape)}")
            self._spend(len(node.contents) // _BYTES_IN_A_COST)
            self._require(f"data({name}) == {self._constant(node.contents)}")

    def _module(self, node: Node, name: str, uses: set[Use]) -> None:
        for access, (edge,) in [*node.edges.items()]:
            is_read = access in (self._snapshot.uses if None in uses else uses)
            if is_read and self._is_new(node, access):
                edge = Edge(None, edge.value) if _is_fixed(vars(node.value), edge.value) else edge
                self._follow([edge], name, self._snapshot.uses.get(access, _ANY_USE))
        # One that the module makes on demand, as NumPy does `random`, may be there next time.
        if not values.is_ours(node.value) and any(
            use and use.via is Via.ATTRIBUTE and use not in node.edges for use in uses
        ):
            raise _UnguardableError(f"what the module {node.value.__name__} makes on demand")

    def _container(self, node: Node, name: str, uses: set[Use]) -> None:
        reads = uses - _WRITES
        if _LENGTH in reads and self._is_new(node, _LENGTH):
            self._require(f"len({name}) == {node.layout}")
        entries = [x for x in reads if x and x.via is Via.ITEM and x in node.edges]
        for access in entries:
            if self._is_new(node, access):
                (edge,) = node.edges[access]
                if edge.value is MISSING and type(node.value) is defaultdict:
                    # Reading made it.
                    edge = Edge(edge.source, node.value.get(access.key, MISSING))
                self._follow([edge], name, self._snapshot.uses[access])
        if reads - {_LENGTH, *entries} and self._is_new(node, "contents"):
            if (items := node.contents) is None:
                raise _UnguardableError(f"a {type(node.value).__name__} of {node.layout:,} items")
            self._spend(len(items))
            listed = name if type(node.value) in (list, tuple) else f"items({name})"
            if all(map(is_atom, items)):
                self._require(f"are_same({listed}, {self._constant(items)})")
                return
            listed = self._assign(listed)
            self._require(f"len({listed}) == {len(items)}")
            self._follow([Edge(f"{{}}[{n}]", x) for n, x in enumerate(items)], listed, _ANY_USE)

    def _follow(self, edges: Iterable[Edge], owner: str, uses: Iterable[Use]) -> None:
        self._waiting += [(Edge(source and source.format(owner), x), uses) for source, x in edges]

    def _is_new(self, node: Node, aspect: object) -> bool:
        is_new = (key := (id(node), aspect)) not in self._done
        self._done.add(key)
        return is_new

    def _constant(self, value: Any) -> str:
        self.constants[name := f"c{len(self.constants)}"] = value
        return name

    def _assign(self, source: str) -> str:
        self.lines.append(f"{(name := f'v{len(self.lines)}')} = {source}")
        return name

    def _require(self, condition: str) -> None:
        self._spend(_COST_OF_A_LINE)
        self.lines.append(f"if not ({condition}): return False")

    def _spend(self, cost: int) -> None:
        self._cost += cost
        if self._cost > _MOST_COST:
            raise _UnguardableError("too many values to compare")


def _is_fixed(space: dict[str, Any], value: Any) -> bool:
    """Whether a module's global is never rebound: a library's code, or a constant such as pi."""
    if isinstance(value, ModuleType):
        return is_library(vars(value))
    is_constant = str(space.get("__name__")).partition(".")[0] in ("math", "numpy")
    return is_library(space) and (is_constant or callable(value))

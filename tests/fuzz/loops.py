"""The generator's own model of a schedule, which says whether the compiler may refuse it."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class Loop:
    """`roots` are the axes that it was made from, and `needs` those that its extent uses."""

    name: str
    kind: str
    roots: frozenset
    needs: frozenset = frozenset()
    is_loaded: bool = False  # Its extent comes from a tensor.
    is_ragged: bool = False  # It was made from an axis whose range varies.
    thread: str = ""

    def __str__(self):
        return self.name


def root(name, kind):
    return Loop(name, kind, frozenset([name]))


@dataclass
class Nest:
    """A stage. `reads` says of each tensor where it is read: a "value", a "bound" or the "init"."""

    tensors: list
    axes: list
    reads: dict
    states: list = field(default_factory=list)  # Of a scan.
    host: str | None = None
    host_loops: frozenset = frozenset()  # What became of the loop that it is attached at.
    is_inlined: bool = False
    is_factored: bool = False  # It reduces, even if no reduction loop is left.
    is_bound: bool = False  # Its loops have Python names in the text.
    written: list = field(default_factory=list)  # The schedule's order, if lowering changes it.

    def __post_init__(self):
        self.loops = list(self.axes)

    def __str__(self):
        return self.tensors[0]

    def of_kind(self, kind):
        return [loop for loop in self.loops if loop.kind == kind]


@dataclass
class Model:
    """`last` names the stages that no other reads, which stay at the root."""

    nests: dict
    last: list
    has_unbounded_factor: bool = False

    def may_be_refused(self):
        return self.has_unbounded_factor or any(
            _is_loaded_too_early(nest) or not self._is_placed_well(nest)
            for nest in self.nests.values()
        )

    def can_move(self, nest):
        scans = [other for other in self.nests.values() if other.states]
        return str(nest) not in self.last and not any(str(nest) in scan.reads for scan in scans)

    def readers(self, nest):
        """Each stage with loops that reads `nest`, with where it does."""
        for other in self.nests.values():
            roles = set().union(*(other.reads.get(tensor, ()) for tensor in nest.tensors))
            if roles:
                yield from self.readers(other) if other.is_inlined else [(other, roles)]

    def around(self, nest):
        """The stages that `nest` runs inside, each with the position of the loop that holds it."""
        found = {}
        while nest:
            host = self.nests[nest.host] if nest.host else self._scan_of(nest)
            if host is None or str(host) in found:
                return found
            last = max((n for n, x in enumerate(host.written) if x in nest.host_loops), default=-1)
            names = nest.host_loops.union(host.written[: last + 1])
            held = [n for n, x in enumerate(host.loops) if x.name in names or not nest.host]
            found[str(host)], nest = max(held, default=-1), host

    def _scan_of(self, nest):
        """The scan whose state `nest` depends on."""
        for other in self.nests.values():
            if set(other.states) & set(nest.reads):
                return other
            is_read = not nest.states and not other.states and set(other.tensors) & set(nest.reads)
            if is_read and (scan := self._scan_of(other)):
                return scan
        return None

    def _is_placed_well(self, nest):
        if not nest.host:
            return True
        host, position = self.nests[nest.host], self.around(nest)[nest.host]
        if host.is_inlined or position < 0:
            return False
        scan = self._scan_of(nest)
        if scan and self.around(nest).get(str(scan), -1) < len(scan.loops) - 1:
            return False
        outside = host.loops[: position + 1]
        for reader, roles in self.readers(nest):
            if reader is not host:
                if self.around(reader).get(nest.host, -1) < position:
                    return False
            elif ("init" in roles and any(x.kind == "reduction" for x in outside)) or (
                "bound" in roles and any(x.is_ragged for x in outside)
            ):
                return False
        return True


def _is_loaded_too_early(nest):
    return any(
        loop.is_loaded and loop.needs & later.roots
        for position, loop in enumerate(nest.loops)
        for later in nest.loops[position:]
    )

"""Loads and stores, each in the cheapest form that its pattern of offsets allows."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

from tenloom.codegen.llvm.builder import Builder
from tenloom.codegen.llvm.conversions import from_memory, to_memory
from tenloom.codegen.llvm.values import I1, I64, VOID, Type, Value, constant, memory_type, sequence
from tenloom.ir.dtype import DType

# Up to this stride, loading the gaps too and dropping them beats loading lane by lane.
MAX_SHUFFLED_STRIDE = 4
# Past this many lanes, an instruction for each would take too long to compile.
_MAX_SPELLED_LANES = 64
_MAX_TABLE = 32
PADDING = 64


@dataclass(frozen=True, slots=True)
class Memory:
    """Where a buffer is.

    `private_elements` is the size of a buffer in this function's own frame, and otherwise 0. No
    other thread can touch such a buffer meanwhile, so lanes that are masked off may be rewritten.
    With `has_spare_lanes` they hold nothing, and may be overwritten. A buffer that `is_padded` is
    this function's own too, and has `PADDING` bytes to spare after its last element.
    """

    pointer: Value
    private_elements: int = 0
    has_spare_lanes: bool = False
    is_padded: bool = False

    @property
    def is_table(self) -> bool:
        """Whether LLVM can keep it in registers, and look lanes up by shuffles."""
        return 0 < self.private_elements <= _MAX_TABLE


class Place(NamedTuple):
    """The elements that one access touches.

    Their offsets are `offset`, `offset + stride` and so on. With no stride, `offset` has them all.
    """

    memory: Memory
    dtype: DType
    lanes: int
    offset: Value
    stride: Value | None
    mask: Value | None

    @property
    def element(self) -> Type:
        return memory_type(self.dtype.element)

    @property
    def type(self) -> Type:
        return memory_type(self.dtype.with_lanes(self.lanes))

    @property
    def alignment(self) -> int:
        return self.dtype.element.itemsize

    @property
    def step(self) -> int | None:
        """The stride, if it is a constant."""
        return int(self.stride.ref) if self.stride and self.stride.is_constant else None


def load(code: Builder, place: Place) -> Value:
    if place.mask and _can_ignore_mask(place):
        place = place._replace(mask=None)
    return from_memory(code, _load(code, _in_scalars(code, place)), place.dtype)


def store(code: Builder, place: Place, value: Value) -> None:
    if place.mask and place.dtype.lanes == 1 and _can_ignore_mask(place):
        # LLVM keeps a buffer in registers only if all its accesses are plain.
        if not place.memory.has_spare_lanes:
            value = code.select(place.mask, value, load(code, place))
        place = place._replace(mask=None)
    elif place.mask and _can_blend(code, place):
        # With its first lane in range, the whole vector is in the buffer or its padding.
        starts_inside, whole = code.lane(place.mask, 0), place._replace(mask=None)
        with code.when(starts_inside):
            store(code, whole, code.select(place.mask, value, load(code, whole)))
        with code.when(code.op("xor", starts_inside, 1)):
            _store(code, place, to_memory(code, value, place.dtype))
        return
    _store(code, _in_scalars(code, place), to_memory(code, value, place.dtype))


def address(code: Builder, memory: Memory, dtype: DType, offset: Value) -> Value:
    """A generic pointer to an element, which may be out of range."""
    scalars = offset if dtype.lanes == 1 else code.op("mul", offset, dtype.lanes)
    start = code.cast("addrspacecast", memory.pointer, "ptr")
    return code.element_pointer(start, memory_type(dtype.element), scalars, inbounds=False)


def _can_ignore_mask(place: Place) -> bool:
    if not (place.step and place.offset.is_constant):
        return False
    first = int(place.offset.ref)
    ends = first, first + place.step * (place.lanes - 1)
    return all(0 <= end < place.memory.private_elements for end in ends)


def _can_blend(code: Builder, place: Place) -> bool:
    """Whether to load, blend and store: before AVX-512, a masked store takes tens of cycles."""
    is_dense = place.step == 1 and place.lanes > 1 and place.dtype.lanes == 1
    fits = place.memory.is_padded and place.lanes * place.dtype.itemsize <= PADDING
    return is_dense and fits and not code.target.has_feature("avx512f")


def _in_scalars(code: Builder, place: Place) -> Place:
    """An access to a buffer of vectors, as one to the scalars that they are made of."""
    width, mask = place.dtype.lanes, place.mask
    if width == 1:
        return place
    lanes = place.lanes * width
    owners = [lane // width for lane in range(lanes)]
    if mask:
        mask = code.splat(mask, lanes) if place.lanes == 1 else code.shuffle(mask, owners)
    if place.step == 1:
        offset, stride = code.op("mul", place.offset, width), place.stride
    else:
        starts = code.shuffle(code.op("mul", _offsets(code, place), width), owners)
        within = sequence("i64", (lane % width for lane in range(lanes)))
        offset, stride = code.op("add", starts, within), None
    return Place(place.memory, place.dtype.element, lanes, offset, stride, mask)


def _load(code: Builder, place: Place) -> Value:
    kind, step, mask = place.type, place.step, place.mask
    if step == 0 or place.lanes == 1:
        return code.splat(_load_one(code, place), place.lanes)
    if step is not None and -MAX_SHUFFLED_STRIDE <= step < 0:
        return _reversed(code, _load(code, _backwards(code, place)))
    if step == 1 and mask:
        return code.call(kind, "@llvm.masked.load", _aligned(code, place), mask, constant(kind, 0))
    if step == 1:
        return code.load(kind, _pointer(code, place), place.alignment)
    can_load_gaps = not mask or code.target.can_mask(place.alignment)
    is_short = place.lanes <= _MAX_SPELLED_LANES
    if step is not None and 0 < step <= MAX_SHUFFLED_STRIDE and can_load_gaps and is_short:
        return _load_with_gaps(code, place, step)
    if not (mask or place.stride) and is_short and place.memory.is_table:
        return _look_up(code, place)
    if mask or not place.stride or not is_short:
        pointers, mask = _scattered(code, place)
        return code.call(kind, "@llvm.masked.gather", pointers, mask, constant(kind, 0))
    result = Value(kind, "poison")
    for lane, pointer in enumerate(_lane_pointers(code, place, place.stride)):
        result = code.with_lane(result, lane, code.load(place.element, pointer, place.alignment))
    return result


def _look_up(code: Builder, place: Place) -> Value:
    """Lane by lane from a small private table. Of constant offsets, LLVM makes a shuffle."""
    result = Value(place.type, "poison")
    for lane in range(place.lanes):
        one = place._replace(lanes=1, offset=code.lane(place.offset, lane))
        result = code.with_lane(result, lane, _load_one(code, one))
    return result


def _load_one(code: Builder, place: Place) -> Value:
    """The one element that all lanes read, unless all are masked off."""
    if not place.mask:
        return code.load(place.element, _pointer(code, place), place.alignment)
    wanted = place.mask if place.lanes == 1 else code.call(I1, "@llvm.vector.reduce.or", place.mask)
    before = code.block
    with code.when(wanted):
        loaded = code.load(place.element, _pointer(code, place), place.alignment), code.block
    return code.phi(loaded, (constant(place.element, 0), before))


def _load_with_gaps(code: Builder, place: Place, step: int) -> Value:
    """Two whole loads, one from each end, so that nothing past the last lane is read."""
    span, half = step * (place.lanes - 1) + 1, (step * place.lanes + 1) // 2

    def part(first: int) -> Value:
        mask = place.mask
        if mask:
            owners = (at // step if at % step == 0 else place.lanes for at in range(first, span))
            mask = code.mix(mask, constant(mask.type, 0), list(owners)[:half])
        offset = code.op("add", place.offset, first)
        return _load(code, Place(place.memory, place.dtype, half, offset, constant(I64, 1), mask))

    skip = span - half
    low, high = part(0), part(skip)
    picks = (at if at < half else half + at - skip for at in range(0, span, step))
    return code.mix(low, high, list(picks))


def _store(code: Builder, place: Place, value: Value) -> None:
    step, mask = place.step, place.mask
    if step == -1:
        _store(code, _backwards(code, place), _reversed(code, value))
    elif step == 1 and not mask:
        code.store(value, _pointer(code, place), place.alignment)
    elif mask and place.lanes == 1:
        with code.when(mask):
            code.store(value, _pointer(code, place), place.alignment)
    elif mask and step == 1:
        code.call(VOID, "@llvm.masked.store", value, _aligned(code, place), mask)
    elif mask or not place.stride or place.lanes > _MAX_SPELLED_LANES:
        code.call(VOID, "@llvm.masked.scatter", value, *_scattered(code, place))
    else:
        for lane, pointer in enumerate(_lane_pointers(code, place, place.stride)):
            code.store(code.lane(value, lane), pointer, place.alignment)


def _reversed(code: Builder, vector: Value) -> Value:
    return code.shuffle(vector, range(vector.type.lanes)[::-1])


def _backwards(code: Builder, place: Place) -> Place:
    """The same elements, last lane first."""
    assert place.step is not None
    return place._replace(
        offset=code.op("add", place.offset, place.step * (place.lanes - 1)),
        stride=constant(I64, -place.step),
        mask=place.mask and _reversed(code, place.mask),
    )


def _pointer(code: Builder, place: Place) -> Value:
    """The first lane's address. It is known to be in range only if no mask can switch it off."""
    return code.element_pointer(place.memory.pointer, place.element, place.offset, not place.mask)


def _aligned(code: Builder, place: Place) -> str:
    pointer = _pointer(code, place)
    return f"{pointer.type} align {place.alignment} {pointer.ref}"


def _offsets(code: Builder, place: Place) -> Value:
    return code.ramp(place.offset, place.stride, place.lanes) if place.stride else place.offset


def _scattered(code: Builder, place: Place) -> tuple[str, Value]:
    """The addresses and the mask of a gather or a scatter."""
    pointers = _aligned(code, place._replace(offset=_offsets(code, place), stride=None))
    return pointers, place.mask or constant(Type("i1", place.lanes), 1)


def _lane_pointers(code: Builder, place: Place, stride: Value) -> list[Value]:
    pointers = [_pointer(code, place)]
    while len(pointers) < place.lanes:
        pointers.append(code.element_pointer(pointers[-1], place.element, stride))
    return pointers

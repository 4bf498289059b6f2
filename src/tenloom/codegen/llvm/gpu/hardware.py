"""What NVPTX and AMDGPU spell differently: a kernel's head, ids, barriers, shuffles and PTX."""

from __future__ import annotations

from tenloom.codegen.kernels import require_within_warp
from tenloom.codegen.llvm.builder import Builder
from tenloom.codegen.llvm.conversions import convert
from tenloom.codegen.llvm.values import I32, VOID, Type, Value, constant, register_type
from tenloom.ir.dtype import HANDLE, INT32, UINT64, DType
from tenloom.ir.foreign import Address, ForeignCall
from tenloom.ir.stmt import Thread
from tenloom.target import Target
from tenloom.target.instructions import INSTRUCTIONS, Operand

GLOBAL, SHARED = Type("ptr addrspace(1)"), Type("ptr addrspace(3)")
_SPACES = {Operand.SHARED: SHARED, Operand.GLOBAL: GLOBAL}
_ALL_LANES = constant(I32, -1)


def _is_nvidia(target: Target) -> bool:
    return target.architecture == "nvptx64"


def most_local_bytes(target: Target) -> int:
    """LLVM ends the process on an AMD frame of 128 KB, and spills need room in that too."""
    return (512 if _is_nvidia(target) else 64) * 1024


def define_kernel(code: Builder, symbol: str, params: list[str], threads: int | None) -> None:
    """The size of a block decides how many registers each of its threads may have."""
    most = threads or code.target.max_num_threads
    if _is_nvidia(code.target):
        convention, bound = "ptx_kernel", f'"nvvm.maxntid"="{most}"'
    else:
        convention, bound = "amdgpu_kernel", f'"amdgpu-flat-work-group-size"="1,{most}"'
    code.define(f"{convention} void @{symbol}", params, "convergent", bound)


def position(code: Builder, thread: Thread, limit: int) -> Value:
    """The index along an axis, known to be below `limit`. The hardware's own has 32 bits."""
    if _is_nvidia(code.target):
        register = "nvvm.read.ptx.sreg." + ("ctaid" if thread.is_block else "tid")
    else:
        register = "amdgcn.workgroup.id" if thread.is_block else "amdgcn.workitem.id"
    call = f"call range(i32 0, {limit}) i32 @llvm.{register}.{thread.value[-1]}()"
    return code.cast("zext", code.emit(I32, call), "i64")


def barrier(code: Builder, may_leave: bool) -> None:
    """With `may_leave`, some threads may have returned. Neither vendor's GPU waits for those."""
    if _is_nvidia(code.target):
        form = "sync" if may_leave else "sync.aligned"
        code.call(VOID, f"@llvm.nvvm.barrier.cta.{form}.all", constant(I32, 0))
    else:
        code.write('fence syncscope("workgroup") release')
        code.call(VOID, "@llvm.amdgcn.s.barrier")
        code.write('fence syncscope("workgroup") acquire')


def shuffle(code: Builder, value: Value, dtype: DType, distance: int) -> Value:
    """What `Shuffle` means. The hardware moves one 32-bit word at a time."""
    require_within_warp(distance, code.target.processor.warp_size, code.target)
    if dtype.lanes > 1:
        result = value
        for lane in range(dtype.lanes):
            moved = shuffle(code, code.lane(value, lane), dtype.element, distance)
            result = code.with_lane(result, lane, moved)
        return result
    if dtype == HANDLE:
        address = shuffle(code, convert(code, value, HANDLE, UINT64), UINT64, distance)
        return convert(code, address, UINT64, HANDLE)
    if dtype.is_bool or dtype.itemsize < 4:
        word = _shuffle_word(code, code.cast("zext", value, "i32"), distance)
        return code.cast("trunc", word, value.type.element)
    words = code.bitcast(value, Type("i32", dtype.itemsize // 4))
    if words.type == I32:
        return code.bitcast(_shuffle_word(code, words, distance), value.type)
    return code.bitcast(shuffle(code, words, INT32.with_lanes(2), distance), value.type)


def _shuffle_word(code: Builder, word: Value, distance: int) -> Value:
    if _is_nvidia(code.target):
        choice = constant(I32, distance), constant(I32, 31)
        return code.call(I32, "@llvm.nvvm.shfl.sync.bfly.i32", _ALL_LANES, word, *choice)
    below = code.call(I32, "@llvm.amdgcn.mbcnt.lo", _ALL_LANES, constant(I32, 0))
    lane = code.call(I32, "@llvm.amdgcn.mbcnt.hi", _ALL_LANES, below)
    address = code.op("shl", code.op("xor", lane, distance), 2)
    return code.call(I32, "@llvm.amdgcn.ds.bpermute", address, word)


def inline_assembly(code: Builder, call: ForeignCall, args: list[Value]) -> Value:
    """`args` are the values of the call's own. Results go through its addresses, so it has none."""
    instruction = INSTRUCTIONS[call.name]
    results: list[tuple[Value, Type]] = []
    outputs, inputs, tied = [], list[tuple[str, Value]](), list[tuple[str, Value]]()
    for kind, node, value in zip(instruction.operands, call.args, args, strict=True):
        if kind in _SPACES:
            inputs.append(("l", code.cast("addrspacecast", value, _SPACES[kind].element)))
        elif isinstance(node, Address):
            held = register_type(node.buffer.dtype)
            if kind is Operand.TOTAL:
                tied.append((str(len(results)), code.load(held, value, 4)))
            results.append((value, held))
            outputs.append("=f" if held.is_float else "=r")
        else:
            inputs.append(("n" if kind is Operand.CONSTANT else "r", value))
    constraints = [
        *outputs,
        *(x for x, _ in inputs + tied),
        *["~{memory}"] * instruction.orders_memory,
    ]
    text = instruction.text.replace("%", "$")
    returned = code.call(
        Type(f"{{{', '.join(str(x) for _, x in results)}}}") if results else VOID,
        f'asm sideeffect "{text}", "{",".join(constraints)}"',
        *(x for _, x in inputs + tied),
        attributes=" convergent",
    )
    for number, (pointer, held) in enumerate(results):
        code.store(code.emit(held, f"extractvalue {returned}, {number}"), pointer, 4)
    return returned

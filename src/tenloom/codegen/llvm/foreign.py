"""Calls to C functions, LLVM intrinsics and Python functions.

A Python call goes through the runtime with an array of i64 slots. Slot 0 receives the result. The
arguments follow, an `Address` as its pointer and then its layout. Integers are extended to 64 bits,
and floats are the bits of doubles.
"""

from __future__ import annotations

import re
from collections.abc import Sequence
from contextlib import suppress

from tenloom.codegen.common import describe, foreign_calls, passed
from tenloom.codegen.llvm import imports
from tenloom.codegen.llvm.builder import Builder, Module
from tenloom.codegen.llvm.conversions import convert, reinterpret
from tenloom.codegen.llvm.frame import StackFrame
from tenloom.codegen.llvm.gpu.hardware import inline_assembly
from tenloom.codegen.llvm.values import (
    I32,
    I64,
    VOID,
    Type,
    Value,
    constant,
    extension,
    global_name,
    register_type,
)
from tenloom.errors import TargetError, diagnosis
from tenloom.ir.dtype import FLOAT64, INT64, DType, as_dtype
from tenloom.ir.foreign import ForeignCall, Language
from tenloom.ir.function import Function

_CALL_PYTHON = "declare i32 @tenloom_call_python(ptr, i64, ptr) nounwind"
_HALVES = {"float16": "half", "bfloat16": "bfloat"}
_DTYPES = {"half": "float16", "bfloat": "bfloat16", "float": "float32", "double": "float64"}
_DTYPES |= {"i1": "bool", "ptr": "handle"} | {f"i{bits}": f"int{bits}" for bits in (8, 16, 32, 64)}


class ForeignCalls:
    """Emits the foreign calls of one kernel, and links in the code that they need."""

    def __init__(self, function: Function, module: Module) -> None:
        self._module = module
        self._sites: dict[ForeignCall, int] = {}
        self._declarations: dict[str, str] = {}
        self._library: imports.Library | None = None
        if function.llvm_imports:
            called = {x.name for x in foreign_calls(function) if x.language is Language.C}
            self._library = imports.load(function.llvm_imports, called, module.target)

    @property
    def python_calls(self) -> tuple[ForeignCall, ...]:
        return tuple(self._sites)

    def linked(self) -> str:
        """The finished module's text."""
        text = self._module.text()
        for symbol, declaration in self._declarations.items():
            # A built-in function may have declared the same one of the C library.
            if not re.search(rf"^declare .*{re.escape(symbol)}\(", text, re.MULTILINE):
                text += f"\n{declaration}\n"
        return text if self._library is None else self._library.link_into(text, self._module.target)

    def call(self, frame: StackFrame, node: ForeignCall, args: list[Value], is_used: bool) -> Value:
        """`args` are the values of `passed(node)`."""
        if node.language is Language.PYTHON:
            return self._call_python(frame, node, args)
        if node.language is Language.PTX:
            return inline_assembly(frame.code, node, args)
        if node.language is Language.LLVM:
            return self._call_intrinsic(frame.code, node, args, is_used)
        if self._library and node.name in self._library.signatures:
            signature = self._library.signatures[node.name]
            return self._call_imported(frame.code, node, args, signature, is_used)
        imports.require_symbol(node.name, frame.code.target)
        dtypes = [arg.dtype for arg in node.args]
        return self._call_c(frame.code, node.name, node.dtype, dtypes, args)

    def _call_intrinsic(
        self, code: Builder, node: ForeignCall, args: list[Value], is_used: bool
    ) -> Value:
        symbol = global_name(node.name)
        native = _to_native(code, args, [x.dtype for x in node.args])

        def call(kind: Type) -> Value:
            is_overloaded = imports.require_intrinsic(
                node.name, kind, native, describe(node), code.target
            )
            # LLVM upgrades every call to an older form that is declared, and else only the first.
            if not is_overloaded:
                types = ", ".join(str(arg.type) for arg in native)
                declaration = f"declare {kind} {symbol}({types})"
                if self._declarations.setdefault(symbol, declaration) != declaration:
                    what = f"the call {describe(node)} has other types than an earlier one"
                    raise TargetError(diagnosis(what, "Give them the same with tir.reinterpret."))
            return code.call(kind, symbol, *native)

        if not is_used:
            # No dtype says void, so that is tried first. The second try says what is wrong.
            with suppress(TargetError):
                return call(VOID)
        return code.bitcast(call(_native_type(node.dtype)), register_type(node.dtype))

    def _call_imported(
        self,
        code: Builder,
        node: ForeignCall,
        args: list[Value],
        signature: imports.Signature,
        is_used: bool,
    ) -> Value:
        """Convert as a C caller that saw the prototype would: an index may meet an `int`."""
        given = [arg.dtype for arg in node.args]
        taken = [
            _counterpart(text, dtype) for text, dtype in zip(signature.params, given, strict=False)
        ]
        result = _counterpart(signature.result, node.dtype) if is_used else _dtype(signature.result)
        has_result = result is not None or (signature.result == "void" and not is_used)
        dtypes = [dtype for dtype in taken if dtype is not None]
        if not (has_result and len(signature.params) == len(given) == len(dtypes)):
            raise TargetError(
                diagnosis(
                    f"the call {describe(node)} does not fit the imported function",
                    f"It is defined as {signature}. Give the call those types.",
                )
            )
        args = [convert(code, *each) for each in zip(args, given, dtypes, strict=True)]
        value = self._call_c(code, node.name, result, dtypes, args, " alwaysinline")
        return convert(code, value, result, node.dtype) if result and is_used else value

    def _call_c(
        self,
        code: Builder,
        name: str,
        result: DType | None,
        dtypes: Sequence[DType],
        args: Sequence[Value],
        attributes: str = "",
    ) -> Value:
        symbol, kind = global_name(name), _native_type(result) if result else VOID
        native = _to_native(code, args, dtypes)
        types = ", ".join(str(arg.type) for arg in native)
        self._declarations.setdefault(symbol, f"declare {kind} {symbol}({types})")
        spelled = [f"{x.type}{extension(t)} {x.ref}" for x, t in zip(native, dtypes, strict=True)]
        value = code.call(kind, symbol, *spelled, attributes=attributes)
        return code.bitcast(value, register_type(result)) if result else value

    def _call_python(self, frame: StackFrame, node: ForeignCall, args: list[Value]) -> Value:
        code, dtypes = frame.code, [arg.dtype for arg in passed(node)]
        if any(dtype.lanes > 1 for dtype in (node.dtype, *dtypes)):
            raise TargetError(
                diagnosis(
                    f"the call {describe(node)} passes a vector to or from Python",
                    "Pass scalars or buffers.",
                )
            )
        slots = code.alloca(8 * (len(args) + 1), 8, "slots")
        code.store(constant(I64, 0), slots, 8)
        for slot, (arg, dtype) in enumerate(zip(args, dtypes, strict=True), 1):
            wide = convert(code, arg, dtype, _slot_dtype(dtype))
            code.store(wide, code.element_pointer(slots, I64, slot), 8)
        site = constant(I64, self._sites.setdefault(node, len(self._sites)))
        code.module.include(_CALL_PYTHON)
        frame.require_success(code.call(I32, "@tenloom_call_python", frame.failure, site, slots))
        returned = _slot_dtype(node.dtype)
        result = reinterpret(code, code.load(I64, slots, 8), INT64, returned)
        return convert(code, result, returned, node.dtype)


def _native_type(dtype: DType) -> Type:
    """The type that outside code knows, which has 16-bit floats as floats."""
    return Type(_HALVES.get(dtype.element, register_type(dtype).element), dtype.lanes)


def _to_native(code: Builder, args: Sequence[Value], dtypes: Sequence[DType]) -> list[Value]:
    return [code.bitcast(arg, _native_type(dtype)) for arg, dtype in zip(args, dtypes, strict=True)]


def _slot_dtype(dtype: DType) -> DType:
    return FLOAT64 if dtype.is_float else INT64


def _dtype(llvm_type: str) -> DType | None:
    vector = re.fullmatch(r"<([0-9]{1,3}) x (\w+)>", llvm_type)
    element, lanes = (vector[2], int(vector[1])) if vector else (llvm_type, 1)
    return as_dtype(_DTYPES[element]).with_lanes(lanes) if element in _DTYPES else None


def _counterpart(llvm_type: str, ours: DType) -> DType | None:
    """The dtype of `llvm_type`, if it is the same sort of thing as ours, of whatever width."""
    theirs = _dtype(llvm_type)
    if theirs is None or _sort(theirs) != _sort(ours):
        return None
    # LLVM's integers have no sign, so take the one that the program gave.
    return as_dtype(f"u{theirs}") if ours.is_unsigned and theirs.is_signed else theirs


def _sort(dtype: DType) -> tuple[int, bool, bool]:
    return dtype.lanes, dtype.is_float, dtype.element == "handle"

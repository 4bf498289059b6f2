"""A built graph for C programs: an object or a library with its weights, and a header.

    int32_t tl_main(const float *x, int64_t n, tl_main_results *results);
    void tl_main_free(tl_main_results *results);
    void tl_main_free_scratch(void);

The structure of results is laid out as the slots that the native function fills.
"""

from __future__ import annotations

import tempfile
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NoReturn

from tenloom.codegen.c.dialect import Dialect
from tenloom.codegen.c.text import comment
from tenloom.codegen.llvm import emit_kernel
from tenloom.codegen.llvm.builder import Builder, Module
from tenloom.codegen.llvm.entry import emit_entry
from tenloom.codegen.llvm.values import I32, I64, PTR, VOID, Type, Value, constant, identifier
from tenloom.driver.kernel import target_for
from tenloom.driver.shipping.embedding import Embedded
from tenloom.driver.shipping.files import as_path, write_file
from tenloom.driver.shipping.header import declaration, header_names, header_of
from tenloom.driver.shipping.linking import create_shared, listed
from tenloom.driver.shipping.reporting import format_of, reporting
from tenloom.driver.shipping.standalone import exporting, object_of, why_not_for_c
from tenloom.errors import ArgumentError, TargetError, diagnosis
from tenloom.ir.dtype import as_dtype
from tenloom.ir.expr import LE, ZERO, Var
from tenloom.relax.backend import codegen
from tenloom.relax.backend.codegen import CONSTANTS, PLACE_SHIFT, REFUSED, RELEASE
from tenloom.relax.backend.executable import Executable
from tenloom.relax.backend.failures import in_step, no_memory
from tenloom.relax.backend.program import Fault, KernelCall, Program, Require, prototype
from tenloom.runtime.module import FileName
from tenloom.runtime.native import RUN
from tenloom.runtime.signature import Signature
from tenloom.target import Target

_CALL = "tenloom.call"
_RESULTS, _FAILURE = Value(PTR, "%results"), Value(PTR, "%failure")


def export_for_c(
    built: Executable,
    file_name: FileName,
    name: str | None,
    outputs: Sequence[str] | None,
    cc: FileName | None,
    options: Sequence[str] | None,
) -> Path:
    """What `Executable.export_for_c` does."""
    path, target = as_path(file_name), _target(built)
    if path.suffix == ".h" or not path.name:
        _refuse(
            f"'{file_name}' cannot be the library", "Name a .so or a .o. Its .h goes beside it."
        )
    if path.suffix == ".o" and (cc or options):
        _refuse("an object file is not linked, so it takes neither cc nor options")
    functions = _functions(built, name, outputs)
    archive = Embedded(built.to_record())
    chunks = object_of(archive, [x.module(built, archive, target) for x in functions], target)
    if path.suffix == ".o":
        write_file(path, *chunks)
    else:
        with tempfile.TemporaryDirectory(prefix="tenloom-") as folder:
            write_file(own := Path(folder) / "graph.o", *chunks)
            create_shared(path, [own], options, cc)
    header = path.with_suffix(".h")
    write_file(header, header_of([x.declarations() for x in functions], target).encode())
    return header


def _refuse(what: str, *details: str) -> NoReturn:
    raise ArgumentError(diagnosis(what, *details))


def _target(built: Executable) -> Target:
    target, kernels = Target(built.target), list[Any](built.kernels.values())
    reasons = [] if target.kind.base == "llvm" else [f"It is built for '{target}', not 'llvm'."]
    for why in filter(None, [*reasons, *map(why_not_for_c, kernels)]):
        raise TargetError(diagnosis("cannot export this graph for C", why))
    return target_for(kernels[0].code.processor) if kernels else target


def _functions(built: Executable, name: str | None, outputs: Any) -> list[_Function]:
    programs = list(built.programs.values())
    if len(programs) > 1 and outputs is not None:
        _refuse(f"outputs name the results of one graph, but there are {len(programs)}")
    functions = []
    for program in programs:
        own = program.name if name is None else name
        own = f"{name}_{program.name}" if name and len(programs) > 1 else own
        count = len(program.outputs)
        names = [f"output{n}" for n in range(count)] if outputs is None else outputs
        if len(members := listed("outputs", names)) != count:
            _refuse(f"'{program.name}' has {count} results, but outputs names {len(members)}")
        functions.append(_Function(f"tl_{identifier(str(own))}", program, members))
    for symbol, count in Counter(x for function in functions for x in function.symbols).items():
        if count > 1:
            _refuse(f"two graphs would both define {symbol} in C", "Rename one of them.")
    return functions


class _Function:
    """One graph, as C sees it. `members` name its results."""

    def __init__(self, symbol: str, program: Program, members: Sequence[str]) -> None:
        self._symbol, self._members = symbol, members
        self._sizes = prototype(program.name, program.inputs).sizes
        self._arrays = [x for x in program.inputs if x.dtype]
        checks = [_not_negative(program, size) for size in self._sizes]
        self._program = replace(program, body=[*checks, *program.body])
        # Whether each slot of the results holds memory, and not an extent.
        self._words = [
            is_memory
            for x in program.outputs
            for is_memory in [True] * bool(x.dtype) + [False] * len(x.shape)
        ]
        self.symbols = [symbol, f"{symbol}_free", f"{symbol}_free_scratch", f"{symbol}_results"]

    def declarations(self) -> str:
        """Its part of the header."""
        call, free, free_scratch, results = self.symbols
        function, parts = prototype(call, self._arrays), []
        if self._words:
            parts.append("\n".join(["typedef struct {", *self._member_lines(), f"}} {results};"]))
        parts.append(declaration(call, function, self._sizes, results if self._words else None))
        if self._words:
            note = (
                "Frees what a call gave. A call that failed gave nothing, which may be freed too."
            )
            parts.append(f"{comment(note)}\nvoid {free}({results} *results);")
        note = "Frees the scratch that is kept from call to call."
        return "\n\n".join([*parts, f"{comment(note)}\nvoid {free_scratch}(void);"])

    def _member_lines(self) -> list[str]:
        names, lines = header_names(), list[str]()
        with names.scope():
            for member, value in zip(self._members, self._program.outputs, strict=True):
                kind = value.dtype and Dialect().variable(as_dtype(value.dtype), "*data")
                fields = [f"{kind};"] if kind else []
                fields += [f"int64_t shape[{len(value.shape)}];"] if value.shape else []
                if fields:
                    note = comment(f"{value.dtype or 'sizes'}{list(value.shape)}")
                    name = names.bind(Var(member))
                    lines += f"  {note}", f"  struct {{ {' '.join(fields)} }} {name};"
        return lines

    def module(self, built: Executable, archive: Embedded, target: Target) -> str:
        """LLVM IR with all that it calls, and with only its `symbols` visible."""
        program, texts = self._program, []
        symbols, checks = dict[Any, str](), {}
        for number, kernel in enumerate(dict.fromkeys(built.kernels[x] for x in program.kernels)):
            assert kernel.program
            source = emit_kernel(kernel.program.function, target)
            entry = emit_entry(Signature(kernel.program.function), source.symbol, target)
            symbols[kernel], checks[kernel] = codegen.step_symbol(number), source.checks
            texts.append(exporting({RUN: symbols[kernel]}, [source.text + entry], target))
        named = {name: symbols[built.kernels[name]] for name in program.kernels}
        texts.append(codegen.emit_program(program, named, target))
        texts.append(_constants(built, archive))
        texts.append(self._entries(self._formats(built, checks), target))
        call, free, free_scratch, _ = self.symbols
        return exporting({call: call, free: free, RELEASE: free_scratch}, texts, target)

    def _formats(self, built: Executable, checks: Mapping[Any, Sequence[Any]]) -> dict[int, str]:
        """The message for each value that a failure's first word may have."""
        formats = {}
        for place, step in enumerate(self._program.instructions):
            if isinstance(step, Require):
                message = format_of(step.message).replace("\n", "\n  ")
                formats[place << PLACE_SHIFT | REFUSED] = message
            elif isinstance(step, KernelCall):
                kernel = built.kernels[step.kernel]
                for cause, check in enumerate(checks[kernel], 1):
                    # A name may hold a percent sign, so names are put in before conversions are.
                    text = "".join(x if isinstance(x, str) else "\0" for x in check.message)
                    pieces = in_step(text, self._program, step, kernel.prototype).split("\0")
                    values = [x for x in check.message if not isinstance(x, str)]
                    parts = [x for pair in zip(pieces, [*values, ""], strict=True) for x in pair]
                    formats[place << PLACE_SHIFT | cause] = format_of(parts)
        return formats

    def _entries(self, formats: Mapping[int, str], target: Target) -> str:
        module = Module(target)
        module.include(f"declare i32 @{RUN}(ptr, ptr)", "declare void @tenloom_free(ptr)")
        params = self._define_call(Builder(module))
        self._define_free(Builder(module))
        before, after = no_memory(self._program, "\0").split("\0")
        too_large = f"{format_of([before])}%llu{format_of([after])}"
        return module.text() + reporting(self._symbol, params, _CALL, formats, too_large)

    def _define_call(self, code: Builder) -> list[str]:
        """Put the arguments in slots, and copy the results out of them. Give the parameters."""
        first_size = len(self._program.inputs)
        args = {x.place: Value(PTR, f"%array{x.place}") for x in self._arrays}
        args |= {n: Value(I64, f"%size{n}") for n, _ in enumerate(self._sizes, first_size)}
        slots = code.alloca(8 * (first_size + len(self._sizes) + len(self._words)), 8, "slots")
        for slot, arg in args.items():
            code.store(arg, code.element_pointer(slots, I64, slot), 8)
        given = code.element_pointer(slots, I64, first_size + len(self._sizes))
        code.store(self._no_results, given, 8)
        status = code.call(I32, f"@{RUN}", slots, _FAILURE)
        params = list(map(str, args.values()))
        if self._words:
            code.store(code.load(self._no_results.type, given, 8), _RESULTS, 8)
            params.append(str(_RESULTS))
        code.write(f"ret {status}")
        code.define(f"internal i32 @{_CALL}", [*params, str(_FAILURE)])
        return params

    def _define_free(self, code: Builder) -> None:
        for slot in (n for n, is_memory in enumerate(self._words) if is_memory):
            memory = code.load(PTR, code.element_pointer(_RESULTS, I64, slot), 8)
            code.call(VOID, "@tenloom_free", memory)
        code.store(self._no_results, _RESULTS, 8)
        code.write("ret void")
        code.define(f"void @{self.symbols[1]}", [str(_RESULTS)])

    @property
    def _no_results(self) -> Value:
        return Value(Type(f"[{len(self._words)} x i64]"), "zeroinitializer")


def _not_negative(program: Program, size: Var) -> Require:
    """An array in Python would guarantee it."""
    what = f"the size '{size.name}' of '{program.name}' must not be negative, but is "
    return Require(LE(ZERO, size), Fault.ARGUMENT, [what, size])


def _constants(built: Executable, archive: Embedded) -> str:
    """The table of the constants, which are read where the archive has them."""
    offsets = [constant(I64, archive.offset_of(x.memory)) for x in built.constants]
    rows = ", ".join(f"ptr getelementptr (i8, ptr @{archive.symbol}, {x})" for x in offsets)
    table = f"@{CONSTANTS} = constant [{len(offsets)} x ptr] [{rows}]"
    return f"@{archive.symbol} = external constant i8\n{table}"

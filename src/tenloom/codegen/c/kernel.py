"""A flat function as one file of C.

The kernel is `int32_t symbol(params..., an int64_t for each size, int64_t *failure)`. It reports
failure as the LLVM back end's kernels do: see `codegen.llvm.kernel`.
"""

from __future__ import annotations

from tenloom.codegen.c import helpers
from tenloom.codegen.c.dialect import Dialect
from tenloom.codegen.c.frame import FunctionState
from tenloom.codegen.c.names import identifier
from tenloom.codegen.c.standard import HEADERS
from tenloom.codegen.c.statements import Statements
from tenloom.codegen.c.text import comment, function_head, identifiers, indented
from tenloom.codegen.common import KernelSource
from tenloom.ir.buffer import Buffer
from tenloom.ir.expr import Var
from tenloom.ir.function import Function
from tenloom.runtime.slots import FAILURE_SLOTS

_CONTRACT = f"Returns 0, or 1 with the reason in the {FAILURE_SLOTS} words of its last argument."


def emit_kernel(function: Function) -> KernelSource:
    dialect = Dialect()
    frame = FunctionState(function, dialect)
    statements = Statements(function, frame)
    # The prefix keeps a kernel named `exp` or `main` from standing in for another function.
    symbol = f"tenloom_kernel_{identifier(function.name)}"
    with frame.names.scope() as excuses:
        params = [_declare(x, function, frame) for x in (*function.params, *function.sizes)]
        params.append(f"int64_t *{frame.names.bind(frame.failure)}")
        body = statements.block(function.body)
    head = function_head(f"int32_t {symbol}", params)
    kernel = "\n".join([comment(_CONTRACT), *head, *indented([*excuses, *body, "return 0;"]), "}"])

    foreign = frame.foreign
    own = ["\n".join(foreign.declarations()), *helpers.definitions(kernel, dialect), kernel]
    used = {*identifiers("\n".join(own))} - foreign.imported_functions
    includes = "\n".join(f"#include <{name}>" for name, names in HEADERS.items() if used & names)
    imports = [text.strip("\n") for text in foreign.imports]
    text = "\n\n".join(filter(None, [includes, *imports, *own])) + "\n"
    return KernelSource(text, symbol, tuple(statements.checks), foreign.python_calls)


def _declare(param: Buffer | Var, function: Function, frame: FunctionState) -> str:
    if isinstance(param, Var):
        return frame.dialect.variable(param.dtype, frame.names.bind(param))
    memory = frame.lanes.memory(param)
    name, is_written = frame.names.bind(memory), param in function.outputs
    if is_written:
        frame.names.read(memory)  # A store through a pointer uses it.
    return frame.dialect.pointer(memory, name, is_written)

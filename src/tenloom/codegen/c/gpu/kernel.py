"""A function's kernels as one file of OpenCL C or CUDA C. `codegen.kernels` has their interface."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from tenloom.codegen.c import helpers
from tenloom.codegen.c.expressions import evaluate
from tenloom.codegen.c.frame import FunctionState
from tenloom.codegen.c.gpu.dialects import Cuda, GpuDialect, OpenCL
from tenloom.codegen.c.gpu.failures import Guarded, Leave, guard_failures, leave_at_start
from tenloom.codegen.c.gpu.statements import GpuStatements
from tenloom.codegen.c.text import function_head, identifiers, indented
from tenloom.codegen.kernels import GpuSource, Kernel
from tenloom.ir.buffer import Buffer
from tenloom.ir.dtype import BOOL, INDEX, INT64
from tenloom.ir.expr import Div, Expr, FloorDiv, FloorMod, Mod, Var
from tenloom.ir.function import Function
from tenloom.ir.gpu import Barrier
from tenloom.ir.stmt import Allocate, Block, Check, Let, Stmt
from tenloom.ir.visit import expressions, rewrite, rewrite_statements, statements

_POOL = "tenloom_dynamic"


def emit_opencl(function: Function, kernels: Sequence[Kernel]) -> GpuSource:
    source = _emit(function, kernels, OpenCL)
    if "double" not in identifiers(source.text):
        return source
    return replace(source, text=f"#pragma OPENCL EXTENSION cl_khr_fp64 : enable\n\n{source.text}")


def emit_cuda(function: Function, kernels: Sequence[Kernel]) -> GpuSource:
    return _emit(function, kernels, Cuda)


def _emit(function: Function, kernels: Sequence[Kernel], language: type[GpuDialect]) -> GpuSource:
    texts: list[str] = []
    alignments: dict[Buffer, int] = {}
    for kernel in kernels:
        own = replace(function, params=kernel.params, body=kernel.launch.body)
        has_barrier = any(isinstance(stmt, Barrier) for stmt in statements(own.body))
        dialect = language(kernel.index_type, has_barrier)
        writer = GpuStatements(own, kernel, FunctionState(own, dialect), dialect)
        texts.append("\n".join(_definition(kernel, writer)))
        for buffer, boundary in writer.alignments.items():
            alignments[buffer] = max(boundary, alignments.get(buffer, 1))
    dialect = language()
    generated = [*helpers.definitions("\n".join(texts), dialect), *texts]
    imports = [text.strip("\n") for text in dict.fromkeys(function.c_imports)]
    return GpuSource("\n\n".join([*imports, *map(dialect.respelled, generated)]) + "\n", alignments)


def _definition(kernel: Kernel, writer: GpuStatements) -> list[str]:
    frame, dialect = writer.frame, writer.dialect
    plain = _with_divisions_first(kernel)
    body = guard_failures(plain, writer.failed)
    if kernel.follows_check:
        body = (leave_at_start(plain), *body)
    with frame.names.scope():
        params = [_parameter(param, kernel, frame) for param in kernel.params]
        if kernel.checks:
            record = Buffer("failure", INT64, ())
            params.append(dialect.pointer(record, frame.names.bind(frame.failure), is_written=True))
        pool_params, pool = dialect.dynamic_shared(_POOL) if kernel.shared.dynamic else ([], [])
        lines = [
            *pool,
            *_shared(kernel, writer),
            *_state(kernel, body, writer),
            *_ids(kernel, writer),
        ]
        lines += writer.block(body)
    return [*function_head(dialect.qualified(kernel), params + pool_params), *indented(lines), "}"]


def _with_divisions_first(kernel: Kernel) -> Block:
    """The body, in which a thread divides its place by a size only once.

    That takes some twenty instructions, and a C compiler moves no division out of a branch.
    """
    launch, known = kernel.launch, {*kernel.params, *(axis.var for axis in kernel.launch.axes)}
    names: dict[Expr, Var] = {}

    def named(node: Expr) -> Expr:
        is_division = isinstance(node, Div | Mod | FloorDiv | FloorMod) and node.dtype == INDEX
        if not is_division or node.has_load or not node.operands[1].free_vars:
            return node
        if node not in names and known.issuperset(node.free_vars):
            known.add(names.setdefault(node, Var("part")))
        return names.get(node, node)

    def changed(stmt: Stmt) -> Block:
        is_kept = isinstance(stmt, Allocate | Check)  # The kernel knows them by identity.
        return (stmt if is_kept else stmt.map_exprs(lambda expr: rewrite(expr, named)),)

    body = rewrite_statements(launch.body, changed)
    return (*(Let(var, value) for value, var in names.items()), *body) if names else launch.body


def _parameter(param: Buffer | Var, kernel: Kernel, frame: FunctionState) -> str:
    if isinstance(param, Var):
        dtype = kernel.passed_as(param) if param.dtype == BOOL else param.dtype
        return frame.dialect.variable(dtype, frame.names.bind(param))
    memory = frame.lanes.memory(param)
    return frame.dialect.pointer(memory, frame.names.bind(memory), param in kernel.written)


def _shared(kernel: Kernel, writer: GpuStatements) -> list[str]:
    frame, dialect = writer.frame, writer.dialect
    lines = [dialect.shared(writer.array(buffer)) for buffer in kernel.shared.static]
    for buffer, offset in kernel.shared.dynamic.items():
        before, (place,) = evaluate(frame, [offset])
        memory = frame.lanes.memory(buffer)
        lines += [*before, dialect.carved(memory, frame.names.bind(memory), f"{_POOL}[{place}]")]
    return lines


def _state(kernel: Kernel, body: Block, writer: GpuStatements) -> list[str]:
    """The variables that failed checks need."""
    bind, inside = writer.frame.names.bind, list(statements(body))
    lines = []
    if any(isinstance(stmt, Leave) and stmt.together for stmt in inside):
        lines += writer.dialect.ballot_box(bind(writer.ballot))
    if kernel.follows_check:
        lines.append(
            f"bool {bind(writer.failed)} = {writer.frame.names.read(writer.frame.failure)}[0] != 0;"
        )
    elif any(isinstance(stmt, Guarded) for stmt in inside):
        lines.append(f"bool {bind(writer.failed)} = false;")
    return lines


def _ids(kernel: Kernel, writer: GpuStatements) -> list[str]:
    used = {var for expr in expressions(kernel.launch.body) for var in expr.free_vars}
    return [
        f"const {writer.frame.declared(axis.var)} = {writer.dialect.hardware_id(axis.thread)};"
        for axis in kernel.launch.axes
        if axis.var in used
    ]

"""The function that C calls: it starts the runtime, and words a failure as Python would."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from tenloom.driver.shipping.embedding import byte_array
from tenloom.ir.dtype import UINT64
from tenloom.ir.expr import Expr
from tenloom.runtime.slots import FAILURE_SLOTS


def format_of(message: Sequence[str | Expr]) -> str:
    """A check's message for `printf`."""
    return "".join(map(_conversion, message))


def reporting(
    name: str, params: Sequence[str], callee: str, formats: Mapping[int, str], no_memory: str
) -> str:
    """LLVM IR for `name`, which passes its `params` and a failure record to `callee`.

    `formats` has the message for each value of the record's first word, but that of an allocation.
    """
    numbers = {text: n for n, text in enumerate(dict.fromkeys([no_memory, *formats.values()]))}
    texts = [text.encode(errors="replace") + b"\0" for text in numbers]
    arrivals = [f"[@format.{n}, %case{n}]" for n in numbers.values()]
    record, slots = f"[{FAILURE_SLOTS} x i64]", range(FAILURE_SLOTS)
    cases = [f"i64 {cause}, label %case{numbers[text]}" for cause, text in formats.items()]
    return "\n".join(
        [
            *(f"@format.{n} = private constant {byte_array(x)}" for n, x in enumerate(texts)),
            f"define i32 @{name}({', '.join(params)}) nounwind {{",
            f"  %failure = alloca {record}",
            f"  store {record} zeroinitializer, ptr %failure",
            "  call void @tenloom_start()",
            f"  %status = call i32 @{callee}({', '.join([*params, 'ptr %failure'])})",
            "  %failed = icmp ne i32 %status, 0",
            "  br i1 %failed, label %choose, label %done",
            "choose:",
            f"  %words = load {record}, ptr %failure",
            *(f"  %word{n} = extractvalue {record} %words, {n}" for n in slots),
            f"  switch i64 %word0, label %case0 [{' '.join(cases)}]",
            *(f"case{n}:\n  br label %report" for n in numbers.values()),
            "report:",
            f"  %format = phi ptr {', '.join(arrivals)}",
            "  %message = call ptr @tenloom_last_error()",
            "  call i32 (ptr, i64, ptr, ...) @snprintf(ptr %message, i64 512, ptr %format,",
            f"    {', '.join(f'i64 %word{n}' for n in slots[1:])})",
            "  ret i32 1",
            "done:",
            "  ret i32 0",
            "}",
            "declare void @tenloom_start()",
            "declare ptr @tenloom_last_error()",
            "declare i32 @snprintf(ptr, i64, ptr, ...)",
        ]
    )


def _conversion(part: str | Expr) -> str:
    if isinstance(part, str):
        return part.replace("%", "%%").replace("\0", " ")
    return "%llu" if part.dtype == UINT64 else "%lld"

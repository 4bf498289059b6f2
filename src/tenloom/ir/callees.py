"""What a call applies: an operator, or a function of the module."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NoReturn

from tenloom.errors import DefinitionError, diagnosis
from tenloom.ir.support.registry import Registry

_ops: Registry[Op] = Registry()


class Op:
    """An operator. There is one for each name, such as "relax.add" or "tir.exp".

    `infer` gives the struct info of a graph's call. A scalar function has none, and any name.
    """

    def __init__(self, name: str, infer: Any = None) -> None:
        self.name, self.infer = name, infer
        _ops[name] = self

    @staticmethod
    def get(op_name: str) -> Op:
        """The operator with a name such as "relax.add" or "tir.exp"."""
        if op_name not in _ops and str(op_name).startswith("tir."):
            return Op(op_name)
        if (op := _ops.find(op_name)) is None:
            advice = 'Names are as in "relax.add" and "relax.nn.relu".'
            raise DefinitionError(diagnosis(f"no operator is named {op_name!r}", advice))
        return op

    def completed(self, attrs: Mapping[str, Any]) -> Mapping[str, Any]:
        """The attributes as a call keeps them: each in its one form, with the defaults."""
        return attrs

    def same_as(self, other: object) -> bool:
        return self is other

    def __repr__(self) -> str:
        return f"Op({self.name})"

    def __str__(self) -> str:
        return self.name


@dataclass(frozen=True, repr=False)
class GlobalVar:
    """The name of a function of the module. Calling it needs the `function`, for its signature.

    If it `is_attached`, the function joins any module that its caller joins.
    It is no value, but `call_tir` has it as an operand, and so it reads as a leaf of a graph.
    """

    name_hint: str
    function: Any = field(default=None, compare=False)
    is_attached: bool = field(default=False, compare=False)

    struct_info = None
    operands = ()

    @property
    def name(self) -> str:
        return self.name_hint

    def __call__(self, /, *args: Any, **keywords: Any) -> Any:
        if not hasattr(self.function, "called_as"):
            refuse_call(self.name)
        return self.function.called_as(self, args, keywords)

    def rebuilt(self, operands: Sequence[Any], sizes: Mapping[Any, Any]) -> GlobalVar:
        return self

    def same_as(self, other: object) -> bool:
        return self is other

    def __repr__(self) -> str:
        return f"Module.{self.name}"


def refuse_call(name: str) -> NoReturn:
    what = f"'{name}' is not a graph function of the module"
    raise DefinitionError(diagnosis(what, "Call a T.prim_func with R.call_tir."))

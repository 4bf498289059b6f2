"""The table of translations, by operator, and what each is told about its node."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypeVar

import torch

from tenloom.ir.dtype import DType
from tenloom.relax.expr import Expr
from tenloom.relax.frontend.torch.tensors import as_tensor, dtype_of
from tenloom.relax.struct_info import Shape
from tenloom.topi.dtypes import working_type

if TYPE_CHECKING:
    from tenloom.relax.frontend.torch.translator import Translator

Translation = TypeVar("Translation", bound=Callable[..., Any])

TRANSLATIONS: dict[str, Callable[..., Any]] = {}


def translates(names: str) -> Callable[[Translation], Translation]:
    """Make a function the translation of some operators, as in "add.Tensor abs prims.erfc".

    A name with no overload is the default one, and a name with no namespace is ATen's. Higher-order
    operators are named as "higher_order.cond".

    The function takes a `Context` and then the schema's arguments, with defaults filled in. Those
    that are keyword-only come by keyword, less `dtype` and the ones that only place a result in
    memory. A tensor is a value of the graph, and a SymInt is an integer or a size. Where the schema
    has a Scalar, or Python passed a number for a tensor, it is a number, a size, or a tensor with
    no axes: `Context.cast` takes them all.

    It gives a value, or a sequence with a value or None for each result. Results are converted to
    the dtypes that PyTorch gives, and held to its shapes. It gives `NotImplemented` to leave the
    node to PyTorch's decomposition, and raises a `TenloomError` to refuse it.
    """

    def register(translation: Translation) -> Translation:
        for name in names.split():
            assert name not in TRANSLATIONS, f"{name} has two translations"
            TRANSLATIONS[name] = translation
        return translation

    return register


@dataclass(frozen=True)
class Context:
    """A node that is being translated. `values` has the translations of the nodes before it."""

    translator: Translator
    node: torch.fx.Node
    values: Mapping[torch.fx.Node, Any]

    @property
    def result(self) -> Any:
        """PyTorch's fake tensor for the result, or for the first of several."""
        fake = self.node.meta["val"]
        return next(x for x in fake if x is not None) if isinstance(fake, list | tuple) else fake

    @property
    def dtype(self) -> DType:
        """The type of `result`."""
        return dtype_of(self.result)

    @property
    def work(self) -> DType:
        """The type to compute `result` in, which is float32 for a 16-bit float."""
        return working_type(self.dtype)

    @property
    def shape(self) -> Shape:
        """The shape of `result`, unless that depends on data."""
        return self.translator.symbols.shape(self.result)

    def fake(self, position: int) -> Any:
        """What PyTorch traced for a positional argument, such as a tensor with its strides."""
        return torch.fx.map_arg(self.node.args[position], lambda x: x.meta["val"])

    def is_used(self, position: int) -> bool:
        """Whether the graph reads one of several results. If not, None may stand for it."""
        readers = self.node.users
        return any(x.op == "output" or (x.args[1] == position and x.users) for x in readers)

    def cast(self, value: Any, dtype: object = None) -> Expr:
        """A tensor, a number or a size as a tensor of `dtype`, which by default is `work`."""
        return as_tensor(value, dtype or self.work)

"""The decisions that the rules make, which a search may make differently."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any, TypeVar, cast

Option = int | str
T = TypeVar("T", bound=Option)


class Choices:
    """Answers each decision with what `wanted` says of it, or else with the rule's own answer.

    Once a schedule is made, `offered` has the options of each decision that came up, the rule's
    first and then the most promising, and `taken` has the answers. One answer can change which
    decisions follow, so a wish that is not on offer is passed over.
    """

    def __init__(self, wanted: Mapping[str, Option] | None = None) -> None:
        self.wanted = dict(wanted or {})
        self.offered: dict[str, tuple[Option, ...]] = {}
        self.taken: dict[str, Option] = {}
        self.placements: list[Any] = []  # On an accelerator, which unit each stage was given.

    def pick(self, name: str, default: T, others: Iterable[T]) -> T:
        options = self.offered[name] = tuple(dict.fromkeys([default, *others]))
        wish = self.wanted.get(name, default)
        self.taken[name] = options[options.index(wish)] if wish in options else default
        return cast(T, self.taken[name])

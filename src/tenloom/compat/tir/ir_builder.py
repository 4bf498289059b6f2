"""`ir_builder`, whose loops once took their kind as `for_type`."""

from tenloom.compat.keywords import also_taking
from tenloom.tensor.handwritten import builder

__all__ = ["IRBuilder", "create"]


class IRBuilder(builder.IRBuilder):
    for_range = also_taking(builder.IRBuilder.for_range, for_type="kind")


create = IRBuilder

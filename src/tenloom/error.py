"""The errors, under the names of `tvm.error`."""

from tenloom.errors import TenloomError as TVMError

# TVM reports most faults of a user's program as internal ones, so this is what programs catch.
InternalError = TVMError

__all__ = ["InternalError", "TVMError"]

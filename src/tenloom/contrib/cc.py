"""The system's C compiler."""

from tenloom.driver.shipping.linking import create_shared

__all__ = ["create_shared"]

"""What a device is and what it can do."""

from tenloom.target.target import Target, TargetKind

__all__ = ["Target", "TargetKind"]

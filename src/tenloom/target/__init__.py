"""What a device is and what it can do."""

from tenloom.target.kinds import TargetKind, register
from tenloom.target.scopes import Scope
from tenloom.target.target import Target

__all__ = ["Scope", "Target", "TargetKind", "register"]

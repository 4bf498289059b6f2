"""Devices: where arrays live."""

from __future__ import annotations

from dataclasses import dataclass

from tenloom.errors import TargetError, diagnosis
from tenloom.target import Target

CPU = 1  # DLPack's number for host memory.
_DEVICE_TYPES = {"cpu": CPU, "llvm": CPU, "interp": CPU}


@dataclass(frozen=True)
class Device:
    """A kind of memory, as DLPack numbers them, and which one of that kind."""

    device_type: int
    device_id: int

    @property
    def exist(self) -> bool:
        return self.device_type == CPU

    def sync(self) -> None:
        """Wait for the device's work. A call on the CPU has finished when it returns."""

    def __repr__(self) -> str:
        return f"cpu({self.device_id})"


def cpu(dev_id: int = 0) -> Device:
    """The host."""
    return Device(CPU, dev_id)


def device(dev_type: str | int | Target | Device, dev_id: int = 0) -> Device:
    """The device with a name or a DLPack number, or the one that a target runs on."""
    if isinstance(dev_type, Device):
        return dev_type
    if isinstance(dev_type, int) and dev_type in _DEVICE_TYPES.values():
        return Device(dev_type, dev_id)
    name = str(dev_type).strip().partition(" ")[0]
    if name not in _DEVICE_TYPES:
        raise TargetError(
            diagnosis(f"unknown device {name!r}", f"Use one of: {', '.join(_DEVICE_TYPES)}.")
        )
    return Device(_DEVICE_TYPES[name], dev_id)

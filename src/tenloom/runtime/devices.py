"""Devices: where arrays live."""

from __future__ import annotations

import numbers
import os
import threading
from collections.abc import Callable
from dataclasses import dataclass
from types import MappingProxyType

from tenloom.errors import ArgumentError, TargetError, diagnosis
from tenloom.runtime.gpu.driver import Driver
from tenloom.target import Target
from tenloom.target.kinds import CPU, CUDA, KINDS, OPENCL, ROCM

_NAMES = {CPU: "cpu", CUDA: "cuda", OPENCL: "opencl", ROCM: "rocm"}

_opened: dict[Device, Driver] = {}
_opening = threading.Lock()


@dataclass(frozen=True)
class Device:
    """A kind of memory, as DLPack numbers them, and which one of that kind.

    Naming a GPU needs no hardware. Using one that is missing raises `TargetError`.
    """

    device_type: int
    device_id: int

    kDLCPU, kDLCUDA, kDLOpenCL, kDLROCM = CPU, CUDA, OPENCL, ROCM
    MASK2STR = MappingProxyType(_NAMES)
    STR2MASK = MappingProxyType({x: n for n, x in _NAMES.items()} | {"llvm": CPU, "gpu": CUDA})

    def _gpu_attribute(self) -> None:
        """As in TVM, the CPU and a device that is missing answer None."""
        if self.device_type != CPU and self.exist:
            raise ArgumentError(
                diagnosis(f"cannot read the attributes of {self}", "Ask its target.")
            )

    compute_version = device_name = max_clock_rate = warp_size = property(_gpu_attribute)
    max_shared_memory_per_block = max_threads_per_block = multi_processor_count = warp_size

    def __post_init__(self) -> None:
        if not isinstance(self.device_id, numbers.Integral) or self.device_id < 0:
            raise TargetError(
                diagnosis(f"{self.device_id!r} is not a device's number", "They count from 0.")
            )

    @property
    def exist(self) -> bool:
        try:
            return self.device_type == CPU or driver_of(self) is not None
        except TargetError:
            return False

    def sync(self) -> None:
        """Wait for the device's work. A call on the CPU has finished when it returns."""
        if self.device_type != CPU:
            driver_of(self).synchronize()

    def empty_cache(self) -> None:
        """Wait for a GPU, and give it back the memory that tenloom keeps for later arrays."""
        if self.device_type != CPU:
            driver_of(self).empty_pool()

    def __repr__(self) -> str:
        if self.device_type not in _NAMES:
            return f"Device({self.device_type!r}, {self.device_id})"
        return f"{_NAMES[self.device_type]}({self.device_id})"


def cpu(dev_id: int = 0) -> Device:
    """The host."""
    return Device(CPU, dev_id)


def cuda(dev_id: int = 0) -> Device:
    """An NVIDIA GPU."""
    return Device(CUDA, dev_id)


def opencl(dev_id: int = 0) -> Device:
    """An OpenCL device. They are numbered across all platforms, GPUs first."""
    return Device(OPENCL, dev_id)


def rocm(dev_id: int = 0) -> Device:
    """An AMD GPU. Code is generated for it, but tenloom has no driver to run that code."""
    return Device(ROCM, dev_id)


def device(dev_type: str | int | Target | Device, dev_id: int = 0) -> Device:
    """The device with a name or a DLPack number, or the one that a target runs on."""
    if isinstance(dev_type, Device):
        return dev_type
    if isinstance(dev_type, int) and dev_type in _NAMES:
        return Device(dev_type, dev_id)
    name = str(dev_type).strip().partition(" ")[0]
    if name == "cpu":
        return cpu(dev_id)
    if name not in KINDS:
        raise TargetError(
            diagnosis(f"unknown device {name!r}", f"Use one of: cpu, {', '.join(KINDS)}.")
        )
    return Device(KINDS[name].device_type, dev_id)


def enabled(target: str | Target) -> bool:
    """Whether tenloom knows a target, and this machine has a device to run its code on."""
    try:
        return device(target).exist
    except TargetError:
        return False


def driver_of(gpu: Device) -> Driver:
    """The driver of a GPU, which is opened when it is first needed."""
    driver = _opened.get(gpu) or _open(gpu)
    if driver.process != os.getpid():
        raise TargetError(
            diagnosis(
                f"cannot use {gpu} in a process that was forked after the device was opened",
                "Start the process with multiprocessing's method 'spawn'.",
            )
        )
    return driver


def _open(gpu: Device) -> Driver:
    from tenloom.runtime.gpu import cuda, opencl

    drivers: dict[int, Callable[[int], Driver]] = {CUDA: cuda.Cuda, OPENCL: opencl.OpenCL}
    if gpu.device_type not in drivers:
        raise TargetError(
            diagnosis(
                f"cannot use {gpu}: tenloom has no driver to run code on it",
                "Take the code from get_source(), or run the schedule on 'opencl' or 'interp'.",
            )
        )
    with _opening:
        if gpu not in _opened:
            _opened[gpu] = drivers[gpu.device_type](gpu.device_id)
        return _opened[gpu]

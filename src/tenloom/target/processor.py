"""Processors: the host, and the CPUs and GPUs that a target names."""

from __future__ import annotations

import difflib
import json
import re
import subprocess
import sys
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from tenloom.errors import TargetError, diagnosis

_TRIPLE = re.compile(
    r"(?P<architecture>x86_64|aarch64|arm64)(-(unknown|pc|apple|conda|none))?"
    r"-(?P<system>linux|darwin|macosx?|windows)[0-9.]{0,12}(-(gnu|musl|android|msvc))?"
)
_BASELINE_CPU = {"x86_64": "x86-64", "aarch64": "generic"}
_BASELINE_FEATURE = {"x86_64": "sse2", "aarch64": "neon"}
# Each kind's triple and default chip. OpenCL and CUDA compile for the device that they find.
_GPUS = {
    "opencl": ("spir64-unknown-unknown", ""),
    "cuda": ("nvptx64-nvidia-cuda", ""),
    "nvptx": ("nvptx64-nvidia-cuda", "sm_75"),
    "rocm": ("amdgcn-amd-amdhsa", "gfx90a"),
}

# On older chips LLVM has no shuffle, and ends the process when it meets one.
_GPU_WITH_SHUFFLES = re.compile(r"sm_([7-9][0-9]|1[0-9][0-9])[af]?|gfx[891].*")

# An Arm host reports few of its features. These are the others that code generation can use.
_ARM_FEATURES = (
    *("neon", "fp-armv8", "fullfp16", "fp16fml", "dotprod", "i8mm", "bf16", "lse", "rdm", "rcpc"),
    *("complxnum", "fptoint", "sha3", "sve", "sve2", "sme", "mops", "cssc"),
)
# No kernel uses these, and virtual machines often hide them.
_SYSTEM_FEATURES = frozenset(
    {"clflushopt", "clwb", "clzero", "enqcmd", "fsgsbase", "invpcid", "mwaitx", "pconfig", "pku"}
    | {"ptwrite", "rdpid", "rdpru", "sgx", "shstk", "uintr", "waitpkg", "wbnoinvd", "xsaves"}
)


@dataclass(frozen=True)
class Processor:
    """A CPU as LLVM is told of it, with the features that it then has and is known to lack."""

    triple: str
    cpu: str
    features: str
    enabled: frozenset[str]
    lacking: frozenset[str] = frozenset()

    @property
    def warp_size(self) -> int:
        """How far a shuffle reaches on an NVIDIA or AMD GPU. AMD's have 32 from gfx10 on."""
        return 64 if self.cpu.startswith(("gfx8", "gfx9")) else 32

    @property
    def architecture(self) -> str:
        return self.triple.partition("-")[0].replace("arm64", "aarch64")

    @property
    def system(self) -> str:
        return _platform(self.triple)[1]

    @property
    def required(self) -> frozenset[str]:
        """The features that code for this CPU may use."""
        return self.enabled - _SYSTEM_FEATURES

    def can_run(self, other: Processor) -> bool:
        is_alike = _platform(other.triple) == _platform(self.triple)
        return is_alike and self.lacking.isdisjoint(other.required)


def _platform(triple: str) -> tuple[str, str]:
    """The architecture and the operating system, each under one name."""
    parts = _TRIPLE.fullmatch(triple)
    if parts is None:
        raise TargetError(
            diagnosis(
                f"unknown triple {triple!r}",
                "Use x86_64 or aarch64 on Linux, macOS or Windows, such as aarch64-linux-gnu.",
            )
        )
    system = "darwin" if parts["system"].startswith("macos") else parts["system"]
    return parts["architecture"].replace("arm64", "aarch64"), system


@cache
def host_processor() -> Processor:
    import llvmlite.binding as llvm

    from tenloom.target import probe

    triple, cpu = llvm.get_process_triple(), llvm.get_host_cpu_name()
    system = _platform(triple)[1]
    # LLVM has no feature list for Apple's CPUs, whose names say everything.
    is_apple_silicon = triple.startswith(("arm64", "aarch64")) and system == "darwin"
    known: dict[str, bool] = {} if is_apple_silicon else dict(llvm.get_host_cpu_features())
    # LLVM reads the list in order, and turning a feature on turns on those that it builds on.
    ordered = sorted(known, key=lambda name: (not known[name], name))
    features = ",".join(("+" if known[name] else "-") + name for name in ordered)
    if _platform(triple)[0] == "aarch64":
        implied = probe.enabled_features(triple, cpu, features, _ARM_FEATURES)
        known = {name: name in implied for name in _ARM_FEATURES} | known
    enabled = frozenset(name for name in known if known[name])
    return Processor(triple, cpu, features, enabled, frozenset(known) - enabled)


@cache
def find_processor(mtriple: str = "", mcpu: str = "", mattr: str = "") -> Processor:
    """The CPU that a target's options describe."""
    host = host_processor()
    triple = _with_vendor(mtriple) if mtriple else host.triple
    architecture = _platform(triple)[0]
    changes = mattr.split(",") if mattr else []
    if mcpu == "native" or not (mtriple or mcpu):
        if architecture != host.architecture:
            raise TargetError(diagnosis(f"this machine is not {architecture}", "Name its -mcpu."))
        if triple == host.triple and not changes:
            return host
        cpu, features = host.cpu, ",".join(filter(None, [host.features, mattr]))
    else:
        cpu, features = mcpu or _BASELINE_CPU[architecture], mattr
    for change in changes:
        if not change.startswith(("+", "-")):
            raise TargetError(
                diagnosis(f"feature {change!r} has no sign", "Write -mattr=+avx2,-fma.")
            )
    report = _probe(triple, cpu, features)
    _require_known("CPU", cpu, report["cpus"], architecture)
    for change in changes:
        _require_known("feature", change[1:], report["features"], architecture)
    enabled = frozenset(report["enabled"])
    baseline = _BASELINE_FEATURE[architecture]
    if baseline not in enabled or "soft-float" in enabled:
        raise TargetError(
            diagnosis(
                f"cannot generate {architecture} code for CPU {cpu!r} with features {mattr!r}",
                f"Use a 64-bit CPU that has {baseline} and hardware floating point.",
            )
        )
    return Processor(triple, cpu, features, enabled)


@cache
def find_gpu(kind: str, arch: str = "", mcpu: str = "") -> Processor:
    """The GPU that the options of a built-in kind describe."""
    triple, default = _GPUS[kind]
    if arch and mcpu and arch != mcpu:
        raise TargetError(diagnosis(f"-arch={arch} contradicts -mcpu={mcpu}", "Give only one."))
    gpu = Processor(triple, arch or mcpu or default, "", frozenset())
    if gpu.cpu == default:
        return gpu
    if kind != "cuda":
        chips = [x for x in _probe(triple, "", "")["cpus"] if _GPU_WITH_SHUFFLES.fullmatch(x)]
        _require_known("GPU", gpu.cpu, chips, gpu.architecture)
    elif not re.fullmatch(r"sm_[0-9]{2,3}[af]?", gpu.cpu):
        raise TargetError(diagnosis(f"unknown CUDA architecture {gpu.cpu!r}", "Write -arch=sm_80."))
    return gpu


@cache
def oldest_local_gpu() -> int | None:
    """75 if this machine has an sm_75 and nothing older. Asking CUDA itself would forbid a fork."""
    command = ["nvidia-smi", "--query-gpu=compute_cap", "--format=csv,noheader"]
    try:
        listing = subprocess.run(command, capture_output=True, text=True, timeout=30).stdout
    except (OSError, subprocess.TimeoutExpired):
        return None
    versions = re.findall(r"^(\d+)\.(\d)$", listing, re.MULTILINE)
    return min((int(major + minor) for major, minor in versions), default=None)


def _with_vendor(triple: str) -> str:
    """LLVM reads a triple by position, so `aarch64-linux-gnu` would have `linux` as its vendor."""
    _platform(triple)
    return re.sub(r"^(\w+)-(?=linux|darwin|macos|windows)", r"\1-unknown-", triple)


def run_apart(script: Path, request: object) -> tuple[dict[str, Any], int, str]:
    """Give JSON to a script in a process of its own, which LLVM is free to end.

    The result is the last line of JSON that it printed, its exit status and its complaints.
    """
    command, text = [sys.executable, "-P", str(script)], json.dumps(request)
    answer = subprocess.run(command, input=text, capture_output=True, text=True, errors="replace")
    report = json.loads((answer.stdout or "{}").splitlines()[-1])
    return report, answer.returncode, answer.stderr.strip()


def _probe(triple: str, cpu: str, features: str) -> Any:
    report, _, complaints = run_apart(Path(__file__).with_name("probe.py"), [triple, cpu, features])
    if not report:
        raise TargetError(diagnosis(f"could not ask LLVM about CPU {cpu!r}", complaints))
    return report


def _require_known(what: str, name: str, known: list[str], architecture: str) -> None:
    if name not in known:
        close = difflib.get_close_matches(name, known)
        hint = f"Did you mean {' or '.join(close)}?" if close else f"Use: {', '.join(known)}."
        raise TargetError(diagnosis(f"unknown {architecture} {what} {name!r}", hint))

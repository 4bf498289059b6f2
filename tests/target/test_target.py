import pickle
import platform

import pytest

from tenloom.errors import TargetError
from tenloom.target import Target

X86 = "llvm -mtriple=x86_64-linux-gnu"
ARM = "llvm -mtriple=aarch64-linux-gnu"


def test_the_default_is_this_machine():
    target = Target()
    machine = platform.machine().lower()
    assert target.architecture == {"amd64": "x86_64", "arm64": "aarch64"}.get(machine, machine)
    assert target.runs_here
    assert target.has_feature("sse2" if target.architecture == "x86_64" else "neon")


@pytest.mark.parametrize(
    ("spec", "vector_bytes", "has", "lacks"),
    [
        (X86, 16, ["sse2"], ["avx", "fma", "sse4.1"]),
        (f"{X86} -mcpu=haswell", 32, ["avx2", "fma", "f16c"], ["avx512f"]),
        (f"{X86} -mcpu=haswell -mattr=-avx", 16, ["sse4.2"], ["avx2", "fma", "f16c"]),
        (f"{X86} -mcpu=cascadelake", 64, ["avx512vnni", "avx512bw"], ["avx512fp16"]),
        (ARM, 16, ["neon"], ["dotprod", "sve"]),
        (f"{ARM} -mcpu=neoverse-n1", 16, ["dotprod", "fullfp16"], ["i8mm"]),
    ],
)
def test_a_cpu_has_the_features_that_its_maker_lists(spec, vector_bytes, has, lacks):
    target = Target(spec)
    assert target.vector_bytes == vector_bytes
    assert [name for name in has + lacks if target.has_feature(name)] == has


def test_code_for_another_architecture_does_not_run_here():
    assert not Target(ARM if Target().architecture == "x86_64" else X86).runs_here


def test_the_order_of_options_does_not_matter():
    target = Target("llvm  -mcpu=haswell --mtriple=x86_64-linux-gnu")
    assert str(target) == f"{X86} -mcpu=haswell"
    assert len({target, Target(str(target)), Target(target)}) == 1
    assert pickle.loads(pickle.dumps(target)).has_feature("avx2")


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ("", "unknown target ''"),
        ("lvm", "unknown target 'lvm'"),
        (3, "cannot use a int"),
        ("llvm -cpu=haswell", "unknown option '-cpu=haswell'"),
        ("llvm -mcpu", "unknown option '-mcpu'"),
        ("llvm -mcpu=a -mcpu=b", "given twice"),
        ("interp -mcpu=haswell", "no options"),
        ("llvm -mtriple=mips-linux-gnu", "unknown triple"),
        (f"{X86} -mcpu=haswel", "Did you mean haswell"),
        (f"{X86} -mcpu=i386", "64-bit CPU"),
        (f"{X86} -mattr=avx2", "has no sign"),
        (f"{X86} -mattr=+neon", "unknown x86_64 feature 'neon'"),
        (f"{X86} -mattr=-sse2", "has sse2"),
    ],
)
def test_a_bad_target_is_refused_by_name(spec, message):
    with pytest.raises(TargetError, match=message):
        Target(spec)

import pickle
import platform

import pytest

from tenloom.errors import TargetError
from tenloom.target import Target, register
from tenloom.target.kinds import KINDS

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
        ("c -mcpu=haswell", "no options"),
        ("opencl -thread_warp_size=32", "unknown option"),
        ("cuda -max_num_threads=0", "at least 1, but got '0'"),
        ("nvptx -max_num_threads=99999999999", r"below 2\*\*31"),
        ({"kind": "llvm", "mattr": [1]}, "feature '1' has no sign"),
        ("cuda -max_shared_memory_per_block=48k", "must be an integer"),
        ("interp -thread_warp_size=24", "power of 2"),
        ("cuda -arch=ampere", "Write -arch=sm_80"),
        ("nvptx -arch=sm_80 -mcpu=sm_90", "contradicts"),
        ("rocm -mcpu=gfx90b", "Did you mean .*gfx90a"),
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


@pytest.mark.parametrize(
    ("spec", "keys", "chip", "limits"),
    [
        ("opencl", ("opencl", "gpu"), "", (256, 32768, 1)),
        ("cuda -arch=sm_90 -max_num_threads=512", ("cuda", "gpu"), "sm_90", (512, 49152, 32)),
        ("nvptx -mcpu=sm_86", ("cuda", "gpu"), "sm_86", (1024, 49152, 32)),
        ("rocm", ("rocm", "gpu"), "gfx90a", (256, 65536, 64)),
    ],
)
def test_a_gpu_has_its_kinds_limits_unless_options_replace_them(spec, keys, chip, limits):
    gpu = Target(spec)
    assert (gpu.keys, gpu.cpu) == (keys, chip)
    assert (gpu.max_num_threads, gpu.max_shared_memory_per_block, gpu.thread_warp_size) == limits
    assert gpu.is_gpu and gpu.vector_bytes == 16 and not gpu.can_mask(4) and not gpu.runs_here


def test_a_registered_gpu_differs_from_its_base_only_as_told():
    register("my-gpu", base="rocm", max_num_threads=2048)
    try:
        gpu = Target("my-gpu -thread_warp_size=32")
        assert (gpu.kind.name, gpu.kind.base, gpu.architecture) == ("my-gpu", "rocm", "amdgcn")
        assert (gpu.max_num_threads, gpu.thread_warp_size) == (2048, 32)
        assert Target("rocm").max_num_threads == 256
    finally:
        del KINDS["my-gpu"]


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("cuda", {"base": "rocm"}, "a new name"),
        ("two words", {"base": "rocm"}, "one word"),
        ("new", {"base": "metal"}, "unknown base 'metal'"),
        ("new", {"base": "rocm", "threads": 4}, "unknown limit 'threads'"),
        ("new", {"base": "rocm", "max_num_threads": 2.5}, "must be an integer"),
        ("new", {"base": "llvm", "max_num_threads": 4}, "has no max_num_threads"),
    ],
)
def test_a_bad_registration_is_refused(name, options, message):
    with pytest.raises(TargetError, match=message):
        register(name, **options)

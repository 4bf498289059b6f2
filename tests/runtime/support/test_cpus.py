import ctypes
import re
import sys
from importlib.resources import files

import pytest

from tenloom.codegen.llvm import compile_ir
from tenloom.runtime.support import cpus, jit
from tenloom.target import Target


def v1(group, quota):
    return {f"cpu/{group}/cpu.cfs_quota_us": quota, f"cpu/{group}/cpu.cfs_period_us": 100000}


CGROUPS = {
    "version 2": ("0::/", {"cpu.max": "300000 100000"}, 3),
    "a part of a CPU": ("0::/", {"cpu.max": "5000 100000"}, 1),
    "rounded up": ("0::/a b", {"a b/cpu.max": "125000 50000"}, 3),
    "no limit": ("0::/a", {"a/cpu.max": "max 100000"}, None),
    "a parent's": ("0::/a/b", {"a/b/cpu.max": "9000 1000", "a/cpu.max": "4000 1000"}, 4),
    "another group's": ("0::/a", {"b/cpu.max": "1000 1000"}, None),
    "version 1": ("5:cpuset:/b\n4:cpu,cpuacct:/a\n0::/", v1("a", 250000) | v1("b", 1), 3),
    "version 1 without a limit": ("4:cpu:/a", v1("a", -1), None),
    "in a container": ("9:name=systemd:/x\n4:cpuacct,cpu:/docker/f00d", v1(".", 200000), 2),
    "no cgroups": (None, {}, None),
}


def from_python(root):
    return min(cpus.quotas(root), default=None)


def from_c(root):
    """What a shipped library finds, with its paths made relative to the current folder."""
    text = files("tenloom.driver.shipping").joinpath("linux.ll").read_text()
    text = re.sub(r'\[(\d+) x i8\] c"/', lambda x: f'[{int(x[1]) - 1} x i8] c"', text)
    text = text.replace("internal i64 @least_quota", "i64 @least_quota")
    library = jit.load_object(compile_ir(text, Target()).object_code, ["least_quota"], {})
    found = ctypes.CFUNCTYPE(ctypes.c_int64)(library["least_quota"])()
    return None if found == -1 else found


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux has cgroups")
@pytest.mark.parametrize("quota", [from_python, from_c])
@pytest.mark.parametrize("case", CGROUPS)
def test_the_least_quota_of_the_cgroups_limits_the_cpus(case, quota, tmp_path, monkeypatch):
    groups, limits, expected = CGROUPS[case]
    contents = {f"sys/fs/cgroup/{name}": text for name, text in limits.items()}
    for name, text in (contents | ({"proc/self/cgroup": groups} if groups else {})).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(cpus.os, "sched_getaffinity", lambda _: range(64))
    assert quota(tmp_path) == expected
    assert cpus.usable_cpus(tmp_path) == (expected or 64)

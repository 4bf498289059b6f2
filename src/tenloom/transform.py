"""Passes over whole modules, under the names of `tvm.transform`."""

from tenloom.ir.transform import ModulePass, Pass, PassContext, PassInfo, Sequential, module_pass

__all__ = ["ModulePass", "Pass", "PassContext", "PassInfo", "Sequential", "module_pass"]

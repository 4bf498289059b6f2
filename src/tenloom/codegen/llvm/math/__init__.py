"""Floating-point functions, written as LLVM IR."""

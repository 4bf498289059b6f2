"""`tvm.tir`: TVM's own passes, analyses and pointers."""

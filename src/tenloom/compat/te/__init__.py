"""`tvm.te`: the ways to define a tensor that only TVM has."""

"""`tvm.topi`: TVM's defaults, its further operators, and its schedules."""

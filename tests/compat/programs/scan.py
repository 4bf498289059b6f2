"""Scans with one stage, several stages in a group, and two states."""

import numpy as np
import tvm
import tvm.testing
from tvm import te

m, n = te.var("m"), te.var("n")
X = te.placeholder((m, n), name="X")
x = np.random.default_rng(0).random((6, 45), "float32")
State = te.placeholder((m, n))
Init = te.compute((1, n), lambda _, i: X[0, i])


def run(s, Out):
    out = tvm.nd.array(np.zeros_like(x))
    tvm.build(s, [X, Out], "llvm", name="scan")(tvm.nd.array(x), out)
    return out.numpy()


Step = te.compute((m, n), lambda t, i: State[t - 1, i] + X[t, i])
Sums = tvm.te.scan(Init, Step, State, inputs=[X])
s = te.create_schedule(Sums.op)
s[Step].vectorize(s[Step].split(Step.op.axis[1], factor=8)[1])
tvm.testing.assert_allclose(run(s, Sums), x.cumsum(0), rtol=1e-6)

Half = te.compute((m, n), lambda t, i: State[t - 1, i] * 0.5, name="Half")
Shifted = te.compute((m, n), lambda t, i: Half[t, i] + 1, name="Shifted")
Step = te.compute((m, n), lambda t, i: Shifted[t, i] + X[t, i], name="Step")
Decay = te.scan(Init, Step, State, inputs=[X])
s = te.create_schedule(Decay.op)
cell = s.create_group(outputs=Shifted, inputs=State)
cell.compute_at(s[Step], s[Step].split(Step.op.axis[1], factor=32)[0])
assert s[Half].group == cell and s[Half].attach_stage == s[Step]
expected = x.copy()
for t in range(1, len(x)):
    expected[t] += expected[t - 1] * 0.5 + 1
tvm.testing.assert_allclose(run(s, Decay), expected, rtol=1e-6)

Other = te.placeholder((m, n))
Sums, Late = te.scan(
    [Init, te.compute((1, n), lambda _, i: 0.0)],
    [
        te.compute((m, n), lambda t, i: State[t - 1, i] + X[t, i]),
        te.compute((m, n), lambda t, i: Other[t - 1, i] + State[t - 1, 0]),
    ],
    [State, Other],
    inputs=[X],
)
late = run(te.create_schedule(Sums.op), Late)
tvm.testing.assert_allclose(late[1:, 7], x[:-1, 0].cumsum().cumsum(), rtol=1e-6)
print("done")

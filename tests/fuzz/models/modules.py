"""Random PyTorch modules at real sizes, each written as the text of its `forward`."""

import io
import warnings

import torch
from fuzz.models import steps
from fuzz.models.comparison import ModelCase
from fuzz.models.drafts import Draft

import tenloom as tl


def eager_cond(test, then, otherwise, operands):
    """`torch.cond` takes a second to trace its branches."""
    return (then if test else otherwise)(*operands)


class ModuleDraft(Draft):
    def steps(self, rank):
        return steps.ANY_RANK | steps.BY_RANK.get(rank, {})

    def constant(self, values):
        return f"self.{super().constant(values)}"

    def run(self, line):
        holder = module_of("forward = None", {k: x for k, x in self.weights.items() if k in line})
        for scope in self.scopes:
            scope |= {name: torch.as_tensor(scope[name]) for name in self.declared}
            scope |= {"torch": torch, "F": torch.nn.functional, "cond": eager_cond, "self": holder}
            exec(line, scope)


def module_of(text, weights, cond=eager_cond):
    exec(text, scope := {"torch": torch, "F": torch.nn.functional, "cond": cond})
    module = type("Drawn", (torch.nn.Module,), {"forward": scope["forward"]})()
    for name, values in weights.items():
        module.register_buffer(name, torch.tensor(values))
    return module.eval()


class ModuleCase(ModelCase):
    """The module is compiled as it is, or from the ONNX file that PyTorch writes of it."""

    def __init__(self, choices):
        super().__init__(choices, draft := ModuleDraft(choices))
        heading = f"def forward(self, {', '.join(draft.declared)}):"
        ending = f"return [{', '.join(map(str, draft.results))}]"
        self.text = "\n    ".join([heading, *draft.lines, ending])
        self.symbolic = {
            name: {axis: x for axis, x in enumerate(shape) if isinstance(x, str)}
            for name, shape in draft.declared.items()
        }
        self.through_onnx = choices.chance("onnx", 0.35) and "cond(" not in self.text

    def expected(self, is_exact):
        dtype = torch.float64 if is_exact else torch.float32
        module = module_of(self.text, self.draft.weights).to(dtype)
        for call in self.draft.calls:
            inputs = [torch.tensor(x, dtype=dtype) for x in call]
            yield [x.numpy().copy() for x in [*module(*inputs), *inputs]]

    def compiled(self):
        if self.through_onnx and (exported := self._exported()):
            self.text += "  # Through ONNX."
            return tl.compile(exported, self.draft.calls[0], **self.options)
        return tl.compile(*self._source(), symbolic=self.symbolic, **self.options)

    def _source(self):
        module = module_of(self.text, self.draft.weights, torch.cond)
        return module, tuple(map(torch.tensor, self.draft.calls[0]))

    def _exported(self):
        """None if the file does not do what the module does, as ONNX Runtime's results show."""
        import onnx
        from fuzz.models.graphs import session

        file, names = io.BytesIO(), list(self.symbolic)
        options = {"input_names": names, "dynamic_axes": self.symbolic, "dynamo": False}
        try:
            with warnings.catch_warnings(action="ignore"):
                torch.onnx.export(*self._source(), file, **options)
            runner = session(model := onnx.load_from_string(file.getvalue()))
            for call, expected in zip(self.draft.calls, self.expected(False), strict=True):
                found = runner.run(None, dict(zip(names, call, strict=True)))
                torch.testing.assert_close([*found, *call], expected, rtol=1e-2, atol=1e-2)
        except Exception:
            return None
        return model

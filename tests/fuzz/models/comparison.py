"""What the families of random models share: the options of a build, and the check of results."""

import pickle
import re

import numpy as np
from fuzz.cases import Failure, failure_from

import tenloom as tl

AVX2 = "llvm -mtriple=x86_64-linux-gnu -mcpu=haswell"
# The error allowed, as a share of the results' size, on top of 20 times a float32 reference's.
TOLERANCES = {None: 1e-4, "bfloat16": 0.1, "int8": 0.2}


class ModelCase:
    """A subclass has its `text`, the model when `compiled`, and what is `expected` of each call.

    That is the results and then the inputs, which a model may write. They come exact and rounded.
    """

    def __init__(self, choices, draft):
        self.draft = draft
        target = choices.pick("target", {"llvm": 4, AVX2: 1})
        self.options = {
            "target": target if tl.target.Target(target).runs_here else "llvm",
            "precision": choices.pick("precision", {None: 8, "bfloat16": 1, "int8": 1}),
        }
        self.is_stored, self.was_refused = choices.chance("stored", 0.2), False

    def failure(self, *_):
        """None if every call is right, or PyTorch cannot export the module for its sizes."""
        stage = "compiling"
        try:
            self.model = self.compiled()
            if self.is_stored:
                self.model = pickle.loads(pickle.dumps(self.model))
            calls = self.arrays(), self.expected(True), self.expected(False)
            for number, (inputs, exact, rounded) in enumerate(zip(*calls, strict=True)):
                stage = "calling" if number else "calling with the example"
                results = self.model(*inputs)
                found = [*([results] if isinstance(results, np.ndarray) else results), *inputs]
                for position, arrays in enumerate(zip(found, exact, rounded, strict=True)):
                    if fault := self._mismatch(*arrays):
                        return Failure("wrong result", f"Call {number}, array {position}: {fault}")
        except Exception as error:
            reason = {"compiling": "torch.export cannot", "calling": "was exported for"}.get(stage)
            self.was_refused = (
                isinstance(error, tl.TenloomError) and reason and reason in str(error)
            )
            self.error = error
            return None if self.was_refused else failure_from(error, stage)
        return None

    def arrays(self):
        return [[x.copy() for x in call] for call in self.draft.calls]

    def standalone(self, *_):
        shapes = {
            k: x.shape for k, x in self.draft.weights.items() if re.search(rf"{k}\b", self.text)
        }
        notes = self.options, self.draft.declared, shapes
        return "".join(f"# {x}\n" for x in notes) + self.text

    def _mismatch(self, found, exact, rounded):
        if (found.shape, found.dtype) != (rounded.shape, rounded.dtype):
            return f"{found.dtype}{found.shape} for {rounded.dtype}{rounded.shape}"
        error, usual, size = (
            np.abs(x).max(initial=0) for x in (found - exact, rounded - exact, exact)
        )
        allowed = 20 * usual + TOLERANCES[self.options["precision"]] * size
        return None if error <= allowed else f"an error of {error:.3g} in values up to {size:.3g}"

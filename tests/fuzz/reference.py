"""`te` and `tir` in NumPy alone, so that the text of a definition also gives its answer.

An axis is an array along a dimension of its own. Both branches of a condition are evaluated, so a
read out of range gives an arbitrary element: the generator never lets one be chosen.
"""

from functools import cached_property, reduce

import ml_dtypes
import numpy as np


class Tensor:
    def __init__(self, evaluate):
        self._evaluate = evaluate

    @cached_property
    def array(self):
        return self._evaluate()

    def __getitem__(self, indices):
        indices = indices if isinstance(indices, tuple) else (indices,)
        if not self.array.size:
            return np.zeros((), self.array.dtype)
        pairs = zip(indices, self.array.shape, strict=True)
        return self.array[tuple(np.clip(_wide(i), 0, extent - 1) for i, extent in pairs)]


def _wide(value):
    return np.asarray(value).astype(np.int64)


def _limits(dtype):
    dtype = np.dtype(dtype)
    if dtype.kind == "b":
        return np.False_, np.True_
    info = np.iinfo(dtype) if dtype.kind in "iu" else ml_dtypes.finfo(dtype)
    return dtype.type(info.min), dtype.type(info.max)


def _extremes(dtype):
    return _limits(dtype) if dtype.kind in "biu" else (-np.inf, np.inf)


class Reference:
    """Stands for both modules. `given` has the inputs and the variables by name."""

    def __init__(self, given):
        self._given, self._tensors = given, []
        self._rank, self._reduced, self._in_range = 0, [], True
        self.sum = self.comm_reducer(np.add, lambda dtype: 0)
        self.min = self.comm_reducer(np.minimum, lambda dtype: _extremes(dtype)[1])
        self.max = self.comm_reducer(np.maximum, lambda dtype: _extremes(dtype)[0])

    if_then_else = staticmethod(np.where)

    def const(self, value, dtype):
        return np.array(value, dtype)

    def all(self, *conditions):
        return reduce(np.logical_and, conditions)

    def any(self, *conditions):
        return reduce(np.logical_or, conditions)

    def min_value(self, dtype):
        return _limits(dtype)[0]

    def max_value(self, dtype):
        return _limits(dtype)[1]

    def var(self, name, dtype):
        return self.const(self._given[name], dtype)

    size_var = var

    def placeholder(self, shape, dtype, name):
        array = self._given[name] if name in self._given else np.zeros(shape, dtype)
        self._tensors.append(Tensor(lambda: array))
        return self._tensors[-1]

    def compute(self, shape, body, name):
        def evaluate():
            self._rank, self._reduced, self._in_range = len(shape), [], True
            return body(*np.indices(shape, sparse=True))

        def output(position):
            return np.broadcast_to(evaluate() if position is None else evaluate()[position], shape)

        shape, first = tuple(map(int, shape)), len(self._tensors)
        values = evaluate()
        positions = range(len(values)) if isinstance(values, tuple) else [None]
        for position in positions:
            self._tensors.append(Tensor(lambda position=position: output(position)))
        self._refresh(first)
        return self._tensors[first:] if isinstance(values, tuple) else self._tensors[first]

    def _refresh(self, first):
        """Evaluate in order, so that no body runs inside another."""
        for tensor in self._tensors[first:]:
            vars(tensor).pop("array", None)
            assert tensor.array is not None

    def reduce_axis(self, ends, name):
        start, stop = map(_wide, ends)
        count = np.max(stop - start, initial=0)
        axis = start + np.arange(count).reshape(count, *[1] * (self._rank + len(self._reduced)))
        self._reduced.insert(0, count)
        self._in_range = self._in_range & (axis < stop)
        return axis

    def comm_reducer(self, combine, identity):
        def reducer(terms, *others, axis=None, where=True, init=None):
            if axis is None:
                return reduce(combine, others, terms)
            if isinstance(terms, tuple):
                start = init or identity(*(term.dtype for term in terms))
                return self._folded(combine, start, terms, where)
            start = identity(terms.dtype) if init is None else init
            return self._folded(lambda x, y: [combine(*x, *y)], [start], [terms], where)[0]

        return reducer

    def _folded(self, combine, start, terms, where):
        counted, *terms = np.broadcast_arrays(self._in_range & where, *terms)
        totals = [np.asarray(x).astype(term.dtype) for x, term in zip(start, terms, strict=True)]
        for point in np.ndindex(*self._reduced):
            joined = combine(totals, [term[point] for term in terms])
            totals = [np.where(counted[point], *pair) for pair in zip(joined, totals, strict=True)]
        return tuple(totals)

    def scan(self, inits, updates, states, name):
        first = len(inits[0].array)
        for state, init in zip(states, inits, strict=True):
            state.array[:first] = init.array
        for row in range(first, len(states[0].array)):
            self._refresh(self._tensors.index(states[0]))
            for state, update in zip(states, updates, strict=True):
                state.array[row] = update.array[row]
        return states if len(states) > 1 else states[0]

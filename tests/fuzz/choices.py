"""Named random choices, which can be replayed and shrunk."""

import random


class Choices:
    """Draws choices and records each under a path of names.

    Without a seed it replays `record`. A choice that is missing or no longer possible is then the
    first option, which must be the simplest, so any part of a record is still a valid case.
    """

    def __init__(self, seed=None, record=None):
        self._rng = None if seed is None else random.Random(seed)
        self._given, self._path = record or {}, ()
        self.record = {}

    def __getitem__(self, name):
        """The choices under `name`."""
        inner = object.__new__(Choices)
        vars(inner).update(vars(self), _path=(*self._path, name))
        return inner

    def pick(self, name, options):
        """One of `options`, which may be a dict of weights. Each is known by its `str`."""
        weights = list(options.values()) if isinstance(options, dict) else None
        options, key = list(options), (*self._path, name)
        if self._rng and key not in self._given:
            self._given[key] = str(self._rng.choices(options, weights)[0])
        chosen = next((x for x in options if str(x) == self._given.get(key)), options[0])
        if str(chosen) != str(options[0]):
            self.record[key] = str(chosen)
        return chosen

    def chance(self, name, probability):
        return self.pick(name, {False: 1 - probability, True: probability})

    def shuffled(self, name, items):
        left = list(items)
        return [left.pop(self[name].pick(n, range(len(left)))) for n in range(len(left))]


def shrunk(record, still_fails):
    """A part of `record` for which `still_fails`, and from which no one branch can be cut."""
    while True:
        size = len(record)
        branches = {key[:depth]: None for key in record for depth in range(1, len(key) + 1)}
        for branch in sorted(reversed(branches), key=len):
            rest = {key: value for key, value in record.items() if key[: len(branch)] != branch}
            if len(rest) < len(record) and still_fails(rest):
                record = rest
        if len(record) == size:
            return record

"""Passes that let a graph write its state where it lies. See docs/state.md."""

# A graph with this attribute writes its last results into the parameters at those positions.
STATE = "relax.state"
# A branch with this attribute gives those results in the memory of the state that it was given.
IN_PLACE = "in_place"

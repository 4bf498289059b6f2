"""From a schedule to a flat function: bound inference, loop nests, and the order of the passes."""

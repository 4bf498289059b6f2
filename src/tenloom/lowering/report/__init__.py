"""The report of bound inference: what it found for each stage, and why."""

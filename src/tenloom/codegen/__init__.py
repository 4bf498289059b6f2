"""Back ends: from a flat function to code for a target."""

"""What statements that a user writes by hand are made of: buffers, a builder, outside calls."""

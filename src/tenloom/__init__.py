"""tenloom: a tensor compiler."""

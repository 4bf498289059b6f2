"""What a module writes: its own temporaries, its inputs and its state."""

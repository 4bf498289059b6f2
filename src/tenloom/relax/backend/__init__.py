"""Built graphs: their programs, their stored form, and the virtual machine that runs them."""

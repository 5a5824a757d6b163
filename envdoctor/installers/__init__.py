"""Where packages come from, and asking pip, uv and their indexes for them."""

"""Reading a project: what it declares, and which environment is its own."""

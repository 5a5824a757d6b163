"""Pure rules that several commands must agree on."""

"""From an error message to its cause.

`ranking` says what a text alone tells. With an environment, `examining` sets each error of the
traceback in it as a `Scene`, and tries small readers on that, the most particular first. They
search the installed source and import nothing. `reconcile` weighs their answer against the
findings, and `next_step` alone may acquit the environment.
"""

from installers.server import server  # noqa: F401

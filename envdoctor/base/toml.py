"""The TOML reader. uv and pixi take TOML 1.1, which tomli reads and an older tomllib does not."""

try:
    from tomli import loads
except ImportError:  # examining needs no more than the standard library has
    from tomllib import loads  # type: ignore[no-redef,import-not-found,unused-ignore]

__all__ = ["loads"]

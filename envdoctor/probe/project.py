"""Asks installed packages for the modules and names that a project uses. None of its code runs."""

import importlib
import os
import sys
import warnings

MYPY = False
if MYPY:
    from typing import Any, Callable, Dict, List

    Emit = Callable[[Dict[str, Any]], None]

ModuleType = type(sys)
BESIDE = os.path.join(os.path.dirname(__file__), "imports.py")
IMPORTS = {"__name__": "envdoctor_imports", "__file__": BESIDE}  # type: Dict[str, Any]
with open(BESIDE, "rb") as source:
    eval(compile(source.read(), BESIDE, "exec"), IMPORTS)


def can_be_found(name):
    # type: (str) -> bool
    """Without importing it: it may be the user's own."""
    try:
        if sys.version_info[0] == 2:
            return importlib.import_module("pkgutil").find_loader(name) is not None
        return importlib.import_module("importlib.util").find_spec(name) is not None
    except Exception:
        return name in sys.modules


def is_real_module(value):
    # type: (Any) -> bool
    """Others, such as `torch.ops.mine`, fill as a program runs."""
    return issubclass(type(value), ModuleType) and vars(value).get("__name__") in sys.modules


def submodule(value, name, way):
    # type: (Any, str, List[str]) -> Any
    """As `from package import name` falls back on. None if there is none."""
    try:
        return importlib.import_module(".".join(way)) if hasattr(value, "__path__") else None
    except ImportError as error:
        if is_absence(error, sys.exc_info()[2], name):
            return None
        raise


def follow(module, names, imported, way):
    # type: (str, List[str], bool, List[str]) -> None
    """Raises what the project would meet. `way` grows with each step."""
    for part in module.split("."):
        way.append(part)
        value = importlib.import_module(".".join(way))
    for number, name in enumerate(names):
        is_imported = imported and number == 0
        if not is_real_module(value) or (name.startswith("_") and not is_imported):
            return
        way.append(name)
        try:
            value = getattr(value, name)
        except AttributeError as error:
            if not is_absence(error, sys.exc_info()[2], name):
                raise
            value = submodule(value, name, way)
            if value is None:
                raise error


def is_absence(error, traceback, name):
    # type: (BaseException, Any, str) -> bool
    """It is about this name, and no module failed as it loaded."""
    while traceback:
        if traceback.tb_frame.f_code.co_name == "<module>":
            return False
        traceback = traceback.tb_next
    cause = getattr(error, "__cause__", None)
    if cause and not is_absence(cause, cause.__traceback__, name):
        return False
    return isinstance(error, (ImportError, AttributeError)) and name in IMPORTS["message_of"](error)


def main(request, emit):
    # type: (Dict[str, Any], Emit) -> None
    warnings.simplefilter("ignore")
    if IMPORTS["faulthandler"]:
        IMPORTS["faulthandler"].enable(os.dup(2), all_threads=False)
    own = request["startup"]["own_modules"]
    emit({"unfound": [n for n in request["find"] if n not in own and not can_be_found(n)]})
    failed = {}  # type: Dict[str, Dict[str, Any]]
    for number, module, names, imported in request["uses"]:
        emit({"started": number})
        parts, way = module.split(".") + names, []  # type: List[str], List[str]
        starts = (".".join(parts[: n + 1]) for n in range(len(parts)))
        # A second try would meet what the first left half imported.
        answer = next((failed[start] for start in starts if start in failed), {})
        try:
            if not answer:
                follow(module, names, imported, way)
        except BaseException as error:
            traceback = sys.exc_info()[2]
            answer = failed[".".join(way)] = {
                "wanted": ".".join(way),
                "absent": is_absence(error, traceback, way[-1]),
                "errors": IMPORTS["describe_chain"](error, traceback),
            }
        emit(dict(answer, ended=number))

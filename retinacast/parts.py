"""A researcher's own code, named by an import path such as "variants:AdditiveTime".

A module is imported only where the user names it: in a command, a call, or a file of settings. A path that
comes from a saved run is looked up among those modules, so opening a run never starts any code.
"""

import ast
import importlib
import re
import sys
import sysconfig
import traceback
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from retinacast.errors import InputError, unknown_name
from retinacast.files import digest_of

MODULE = re.compile(r"(?!\d)\w+(\.(?!\d)\w+)*")
IMPORT_PATH = re.compile(rf"{MODULE.pattern}:(?!\d)\w+")
PART_SETTINGS = ("model", "attention_layer", "time_encoding_layer", "loss")
_LIBRARIES = [sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")]


class _Imported(NamedTuple):
    folder: Path | None
    sources: dict[str, str]


_imported: dict[str, _Imported] = {}


def import_module(name: str | Path, folder: Path | None = None) -> None:
    """Import a module or a .py file, as `--import` does, so that runs may use its parts.

    A module is looked for in `folder`, in the working folder, and among the installed ones. It is imported
    again if its source has changed.
    """
    if (name := str(name)).endswith(".py"):
        if not Path(name).is_file():
            raise InputError(f"{name} is not a file.")
        name, folder = Path(name).stem, Path(name).parent
    if not MODULE.fullmatch(name) or name == "__main__":  # No worker or later command could import that.
        raise InputError(f"Expected a module, such as variants for the file variants.py, but got '{name}'.")
    before = _imported.get(name)
    places = [each.resolve() for each in (folder, before and before.folder, Path.cwd()) if each]
    found = next((place for place in places if _file_of(name, place)), None)
    if before and before != (found, _sources(name, found)):
        for stale in before.sources:
            sys.modules.pop(stale, None)
    importlib.import_module("retinacast.backend")  # It has to come before Keras.
    importlib.invalidate_caches()
    sys.path.insert(0, first := str(found or places[0]))
    try:
        importlib.import_module(name)
    except Exception as error:  # The user's code may raise anything.
        if isinstance(error, ModuleNotFoundError) and f"{name}.".startswith(f"{error.name}."):
            raise InputError(
                f"There is no module {name}: expected {name.replace('.', '/')}.py in "
                f"{' or '.join(map(str, dict.fromkeys(places)))}, or an installed package."
            ) from None
        raise InputError(f"The module {name} could not be imported. {describe_failure(error)}") from error
    finally:
        sys.path.remove(first)
    if found and found != folder_of(name):
        raise InputError(f"Rename {_file_of(name, found)}: Python already has another module {name}.")
    _imported[name] = _Imported(folder_of(name), _sources(name, folder_of(name)))


def import_named(settings: Mapping[str, Any], folder: Path | None = None) -> None:
    """Import the modules that the user's own settings name. Never pass those of a run."""
    for name in PART_SETTINGS:
        if isinstance(path := settings.get(name), str) and IMPORT_PATH.fullmatch(path):
            import_module(path.partition(":")[0], folder)


def find(path: str) -> Any:
    """What an import path names, in a module that the user has named. Nothing is imported."""
    module, _, name = path.partition(":")
    if module not in _imported:
        raise needs_import(module, path)
    names = vars(sys.modules[module])
    if name not in names:
        known = [each for each, value in names.items() if getattr(value, "__module__", None) == module]
        raise InputError(f"{path}: {unknown_name('class or function', name, known)}")
    return names[name]


def needs_import(module: Any, part: str) -> InputError:
    if not (isinstance(module, str) and MODULE.fullmatch(module)) or module == "__main__":
        module = "MODULE"  # A script's own classes are saved without one.
    return InputError(
        f"The run needs {part!r:.100}, and a run never imports code by itself. If you trust that code, add "
        f"--import {module}, or give its .py file there. In Python: retinacast.import_module('{module}')."
    )


def source_digest(module: str) -> str:
    """A digest of an imported module's code, and of the code beside it that it imports."""
    return digest_of(sorted(_sources(module, folder_of(module)).items()))[:12]


def folder_of(module: str) -> Path | None:
    """The folder from which a module of the user's was imported. Python's libraries and ours have none."""
    file = getattr(sys.modules[module], "__file__", None)
    if not file or not _is_users(module, file):
        return None
    return Path(file).absolute().parents[module.count(".") + (Path(file).stem == "__init__")].resolve()


def describe_failure(error: Exception) -> str:
    """An error in the user's code, with their last line. A sweep's table quotes it, so it has no folder."""
    places = [
        f"{Path(frame.f_code.co_filename).name}, line {line}: "
        for frame, line in traceback.walk_tb(error.__traceback__)
        if _is_users(frame.f_globals.get("__name__", ""), frame.f_code.co_filename)
    ]
    cause = " ".join(re.sub(r"\x1b\[\d*m|\{\{function_node .*?\}\}", "", str(error)).split())[:400]
    return f"{''.join(places[-1:])}{type(error).__name__}: {cause}"


def _is_users(module: str, file: str) -> bool:
    return module.partition(".")[0] != "retinacast" and not file.startswith(("<", *_LIBRARIES))


def _file_of(module: str, folder: Path) -> Path | None:
    stem = folder.joinpath(*module.split("."))
    return next(filter(Path.is_file, (stem / "__init__.py", stem.with_name(f"{stem.name}.py"))), None)


def _sources(module: str, folder: Path | None) -> dict[str, str]:
    """The code, without comments, of a module and of those in `folder` that it imports, by their names."""
    found, waiting = {}, [module]
    for name in waiting:
        if "." in name:  # Python runs its package's __init__.py first.
            waiting.append(name.rpartition(".")[0])
        if name in found or not (name and folder and (file := _file_of(name, folder))):
            continue
        try:
            tree = ast.parse(file.read_bytes())
        except SyntaxError:  # Importing it says where.
            tree = ast.parse("")
        found[name] = ast.unparse(tree)
        for node in ast.walk(tree):
            if isinstance(node, ast.Import):
                waiting += [alias.name for alias in node.names]
            elif isinstance(node, ast.ImportFrom):
                package = file.relative_to(folder).parts[: -node.level] if node.level else ()
                base = ".".join(filter(None, [*package, node.module]))
                waiting += [base, *(f"{base}.{alias.name}" for alias in node.names)]
    return found

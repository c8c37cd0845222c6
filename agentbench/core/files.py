"""Settings files: the ones that ship with the package, and the user's own."""

import os
import re
from pathlib import Path
from typing import Any, TypeVar

import msgspec
import yaml

from agentbench.core.errors import InputError, choices_hint

MAX_YAML_BYTES = 1_000_000

T = TypeVar("T")


def user_path(typed: str | Path) -> Path:
    return Path(os.path.expanduser(typed))  # Path.expanduser raises for an unknown ~name


def shipped(folder: str) -> Path:
    """A data folder: inside the package when installed from a wheel, beside it in a checkout."""
    package = Path(__file__).parent.parent
    installed = package / "shipped" / folder
    return installed if installed.is_dir() else package.parent / folder


def find_settings(name_or_path: str, folder: str, kind: str) -> Path:
    """The shipped file of that name, or else the file at that path."""
    known = {path.stem: path for path in shipped(folder).glob("*.yaml")}
    path = known.get(name_or_path.lower(), user_path(name_or_path))
    if not path.is_file():
        raise InputError(f"No {kind} or file is called {name_or_path}. {choices_hint(name_or_path, known)}")
    return path


class _Loader(yaml.SafeLoader):
    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        # PyYAML would keep the last of two equal keys without a word.
        seen = set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode):
                if key.value in seen:
                    raise yaml.MarkedYAMLError(None, None, f"{key.value} is given twice", key.start_mark)
                seen.add(key.value)
        return super().construct_mapping(node, deep)


def read_yaml(path: Path, shape: type[T]) -> T:
    """Read a YAML file into a typed value, or say where it is wrong."""
    try:
        if path.stat().st_size > MAX_YAML_BYTES:
            raise InputError(f"{path}: larger than the limit of {MAX_YAML_BYTES:,} bytes.")
        text = path.read_text(encoding="utf-8-sig")
        return msgspec.convert(yaml.load(text, _Loader), shape, strict=False)
    except yaml.MarkedYAMLError as error:
        line = f":{error.problem_mark.line + 1}" if error.problem_mark else ""
        raise InputError(f"{path}{line}: not valid YAML: {error.problem}.") from None
    except InputError:
        raise
    except msgspec.ValidationError as error:
        raise InputError(_explain(path, text, str(error), shape)) from None
    except UnicodeDecodeError:
        raise InputError(f"{path}: not UTF-8 text. Save it as UTF-8.") from None
    except (OSError, yaml.YAMLError, RecursionError, ValueError) as error:
        raise InputError(f"{path}: cannot be read: {error}") from None


def _explain(path: Path, text: str, problem: str, shape: type) -> str:
    unknown = re.search(r"unknown field `([^`]*)`", problem)
    key = unknown or re.search(r"at `\$\.([\w-]+)", problem)
    found = key and re.search(rf"^[ \t]*{re.escape(key[1])}[ \t]*:", text, re.MULTILINE)
    line = text.count("\n", 0, found.start()) + 1 if found else None
    place = f"{path}:{line}" if line else str(path)
    if unknown:
        keys = [field.encode_name for field in msgspec.structs.fields(shape)]
        return f"{place}: unknown key {unknown[1]}. {choices_hint(unknown[1], keys)}"
    return f"{place}: {problem}."

"""Finding settings files: the ones that ship with the package, and the user's own."""

import os
from pathlib import Path

from agentbench.core.errors import InputError, choices_hint


def user_path(typed: str | Path) -> Path:
    return Path(os.path.expanduser(typed))  # Path.expanduser raises for an unknown ~name


def model_folder(typed: str, name: str) -> Path:
    """What was typed is one model's file or folder, or a folder with an OWNER/NAME for each of several."""
    path = user_path(typed)
    return path / name if os.path.isdir(path / name) and not os.path.isabs(name) else path


def shipped(folder: str) -> Path:
    """A data folder: inside the package when installed from a wheel, beside it in a checkout."""
    package = Path(__file__).parent.parent
    installed = package / "shipped" / folder
    return installed if installed.is_dir() else package.parent / folder


def find_settings(name_or_path: str, folder: str, kind: str) -> Path:
    """The shipped file of that name, or else the file at that path."""
    known = {path.stem: path for path in shipped(folder).glob("*.yaml") if path.stem != "runners"}
    path = known.get(name_or_path.lower(), user_path(name_or_path))
    if not os.path.isfile(path):  # Path.is_file raises for a name that is too long
        raise InputError(f"No {kind} or file is called {name_or_path}. {choices_hint(name_or_path, known)}")
    return path


def read_limited(path: Path, limit_bytes: int, remedy: str = "") -> bytes:
    try:
        with path.open("rb") as file:
            data = file.read(limit_bytes + 1)
    except OSError as error:
        raise InputError(f"{path}: cannot be read: {error.strerror}.") from None
    if len(data) > limit_bytes:
        raise InputError(f"{path}: is larger than the limit of {limit_bytes:,} bytes. {remedy}".strip())
    return data

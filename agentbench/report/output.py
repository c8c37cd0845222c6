"""Where a report or an export goes."""

from pathlib import Path

from agentbench.core.errors import InputError
from agentbench.core.files import user_path
from agentbench.inputs.load import Input
from agentbench.results.folder import MANIFEST, RECORDS, write_whole


def names_folder(typed: str) -> bool:
    return typed.endswith("/") or user_path(typed).is_dir()


def output_path(typed: str, usual_name: str, inputs: list[Input]) -> Path:
    if not typed.strip():
        raise InputError("--out is empty.")
    path = user_path(typed) / usual_name if names_folder(typed) else user_path(typed)
    real = path.resolve()
    is_record = (real.name in RECORDS or real.suffix == ".log") and (real.parent / MANIFEST).exists()
    if is_record or any(real == one.path.resolve() for one in inputs):
        raise InputError(f"{path} holds results, which are never overwritten. Choose another --out.")
    return path


def write_output(path: Path, text: str) -> None:
    data = text.encode(errors="backslashreplace")
    try:
        if path.exists() and not path.is_file():  # such as /dev/stdout, which must not be replaced
            path.write_bytes(data)
        else:
            path.parent.mkdir(parents=True, exist_ok=True)
            write_whole(path.resolve(), data)
    except OSError as error:
        raise InputError(f"{path}: cannot be written: {error.strerror}. Choose another --out.") from None


def append_output(path: Path, text: str) -> None:
    """Other steps of a job write to its summary too."""
    try:
        with path.open("ab") as file:
            file.write(text.encode(errors="backslashreplace"))
    except OSError as error:
        raise InputError(f"{path}: cannot be written: {error.strerror}. Choose another file.") from None

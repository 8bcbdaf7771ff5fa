"""Writes that a crash or a full disk leaves either done or not begun."""

import os
import shutil
from pathlib import Path
from uuid import uuid4


def replace_file(path: Path, content: bytes, draft: Path) -> None:
    """Write or replace a file, by way of a `draft` in its folder."""
    try:
        _write(draft, content)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
    _sync(path.parent)


def create_folder(path: Path, files: dict[str, bytes]) -> None:
    """Make a folder appear with all its files. Of several writers, all but one get
    FileExistsError, because a rename cannot replace a folder that holds something."""
    draft = path.with_name(f".draft-{uuid4().hex}")
    draft.mkdir(parents=True)
    try:
        for name, content in files.items():
            _write(draft / name, content)
        _sync(draft)
        draft.rename(path)
    except OSError:
        if path.exists():
            raise FileExistsError(path) from None
        raise
    finally:
        shutil.rmtree(draft, ignore_errors=True)
    _sync(path.parent)


def _write(path: Path, content: bytes) -> None:
    try:
        with path.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from None


def _sync(folder: Path) -> None:
    if os.name == "posix":
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)

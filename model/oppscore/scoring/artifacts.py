"""What the registry asks of its storage: folders that are written once, on disk or at a URL."""

import os
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Protocol

from oppscore.crm.durable import create_folder


class ArtifactStore(Protocol):
    def address(self, path: str) -> str:
        """Where a user finds it, with no credentials."""

    def names(self, folder: str) -> list[str]: ...

    def read(self, path: str) -> bytes: ...

    def create(self, folder: str, files: dict[str, bytes]) -> None:
        """The last file completes the folder. FileExistsError if another writer came first."""

    def remove(self, folder: str) -> None: ...


def store_at(url: str) -> ArtifactStore:
    path = url.removeprefix("file://")
    return _Remote(url) if "://" in path else _Local(Path(path))


class _Local:
    def __init__(self, root: Path) -> None:
        self._root = root

    def address(self, path: str) -> str:
        return str(self._root / path)

    def names(self, folder: str) -> list[str]:
        try:
            return os.listdir(self._root / folder)  # noqa: PTH208 - consumers poll this.
        except FileNotFoundError:
            return []

    def read(self, path: str) -> bytes:
        return (self._root / path).read_bytes()

    def create(self, folder: str, files: dict[str, bytes]) -> None:
        create_folder(self._root / folder, files)

    def remove(self, folder: str) -> None:
        shutil.rmtree(self._root / folder, ignore_errors=True)


class _Remote:
    """An object store: each file appears whole, and one can be written only if it is absent."""

    def __init__(self, url: str) -> None:
        import fsspec

        self._url = re.sub(r"//[^/]*@", "//", url.split("?")[0]).rstrip("/")
        with self.translate_errors():
            self._store, root = fsspec.url_to_fs(url)
        self._root = root.rstrip("/")

    def address(self, path: str) -> str:
        return f"{self._url}/{path}"

    def names(self, folder: str) -> list[str]:
        try:
            with self.translate_errors():
                self._store.invalidate_cache()
                paths = self._store.ls(f"{self._root}/{folder}", detail=False)
        except FileNotFoundError:
            return []
        return [path.rstrip("/").rpartition("/")[2] for path in paths]

    def read(self, path: str) -> bytes:
        with self.translate_errors():
            return bytes(self._store.cat_file(f"{self._root}/{path}"))

    def create(self, folder: str, files: dict[str, bytes]) -> None:
        with self.translate_errors():
            self._store.makedirs(f"{self._root}/{folder}", exist_ok=True)
            for name, content in files.items():
                self._store.pipe_file(f"{self._root}/{folder}/{name}", content, mode="create")

    def remove(self, folder: str) -> None:
        with self.translate_errors():
            if self._store.exists(f"{self._root}/{folder}"):
                self._store.rm(f"{self._root}/{folder}", recursive=True)

    @contextmanager
    def translate_errors(self) -> Iterator[None]:
        """Each store's driver has errors of its own, and none may stop a running consumer."""
        try:
            yield
        except (FileNotFoundError, FileExistsError):
            raise
        except Exception as error:
            raise OSError(f"The registry at {self._url} cannot be used: {error}") from None

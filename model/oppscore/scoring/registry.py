"""Where models are kept, and which one is in service."""

from pathlib import Path

from oppscore.base import UserError
from oppscore.scoring import bundle
from oppscore.scoring.model import Model


class Registry:
    def __init__(self, url: str) -> None:
        self._root = Path(url)

    def current(self) -> str | None:
        pointer = self._root / "current"
        return pointer.read_text() if pointer.exists() else None

    def load(self, id: str | None = None) -> Model:
        id = id or self.current()
        if id is None:
            raise UserError(f"There is no model in {self._root}. Run `oppscore train` first.")
        return bundle.unpack(id, lambda name: (self._root / id / name).read_bytes())

    def add(self, model: Model, report: str = "") -> None:
        (self._root / model.id).mkdir(parents=True, exist_ok=True)
        for name, content in bundle.pack(model, report).items():
            (self._root / model.id / name).write_bytes(content)

    def promote(self, id: str, reason: str = "") -> None:
        (self._root / "next").write_text(id)
        (self._root / "next").replace(self._root / "current")

    def report(self, id: str) -> str:
        return str(self._root / id / bundle.REPORT)

"""Follows the registry. One thread loads a promoted model; the stream takes it between batches."""

import logging

from oppscore.base import UserError
from oppscore.scoring.registry import Registry
from oppscore.stream.processor import Processor

log = logging.getLogger(__name__)


class Promotions:
    def __init__(self, registry: Registry) -> None:
        self._registry = registry
        self.model = self._loaded = self._offered = registry.load()
        self._complaint = ""

    def look(self) -> None:
        """A bundle that cannot be loaded is tried again each time, but reported once."""
        try:
            id = self._registry.current()
            if id and id != self._loaded.id:
                self._loaded = self._registry.load(id)
            self._complaint = ""
        except (UserError, OSError) as error:
            if str(error) != self._complaint:
                log.error("Model %s stays in service: %s", self.model.id, error)
            self._complaint = str(error)

    def offer(self, processor: Processor) -> None:
        if (candidate := self._loaded) is self._offered:
            return
        self._offered = candidate
        try:
            processor.use(candidate)
        except UserError as error:
            log.error("Model %s stays in service: %s", self.model.id, error)
        else:
            log.info("Model %s is now in service, after %s.", candidate.id, self.model.id)
            self.model = candidate

"""The published JSON Schemas. `python -m tests.docs.schemas` writes them from the models."""

import json
from pathlib import Path

from oppscore.crm.events import Event
from oppscore.scoring.score import Score

FOLDER = Path(__file__).parents[2] / "docs" / "schemas"
MODELS = {"event.json": Event, "score.json": Score}

if __name__ == "__main__":
    for name, model in MODELS.items():
        (FOLDER / name).write_text(json.dumps(model.model_json_schema(), indent=2) + "\n")

"""`oppscore train`."""

from oppscore.cli.options import DEFAULT_CONFIG, ConfigPath, say


def train(config: ConfigPath = DEFAULT_CONFIG) -> None:
    """Train a model on the configured exports, evaluate it, and put it in service."""
    from oppscore.cli.config import load_config
    from oppscore.exports.tables import export_events
    from oppscore.scoring.registry import Registry
    from oppscore.training.train import train

    settings = load_config(config)
    model = train(settings, export_events(settings), settings.training)
    registry = Registry(settings.registry)
    registry.add(model)
    registry.promote(model.id)
    say(f"Model {model.id} is in service.")

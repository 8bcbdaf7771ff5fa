"""The neural shortlist: a network's first cut of which fields matter."""

import numpy as np
from sklearn.neural_network import MLPClassifier

from oppscore.training.baselines import Standardised, stopping_early
from oppscore.training.data import Data
from oppscore.training.table import Floats

LAYERS = (32, 16)
MAX_ROWS = 20_000
STEPS = 500
SHUFFLES = 4
NEGLIGIBLE = 0.003  # Of the importance of all fields together.


def importances(data: Data, seed: int) -> dict[str, float]:
    """For each field that holds anything, the held-out log loss that shuffling it adds."""
    (fold,) = data.at_most(MAX_ROWS, seed).folds(seed + 1, rows=0)
    standardised, batch = Standardised(fold.train), min(256, len(fold.train))
    network = MLPClassifier(
        LAYERS,
        alpha=min(4 * batch / fold.train.outcomes.deals, 3),  # Fewer deals, smaller weights.
        batch_size=batch,
        learning_rate_init=0.005,
        max_iter=min(max(STEPS * batch // len(fold.train), 5), 60),
        random_state=seed,
        shuffle=False,  # Its own shuffling costs more than its learning, so it is done once here.
    )
    random = np.random.default_rng(seed)
    order = random.permutation(len(fold.train))
    with stopping_early():
        network.fit(standardised(fold.train)[order], fold.train.outcomes.won[order])
    inputs, sources = standardised(fold.test), data.source_of_feature[standardised.features]
    summed = inputs @ network.coefs_[0]

    def loss(first: Floats) -> float:
        layer = first + network.intercepts_[0]
        for weights, bias in zip(network.coefs_[1:], network.intercepts_[1:], strict=True):
            layer = np.maximum(layer, 0) @ weights + bias
        return fold.test.outcomes.margin_loss(layer[:, 0])

    found, whole = {}, loss(summed)
    for source in np.unique(sources):
        own = inputs[:, sources == source] @ network.coefs_[0][sources == source]
        shuffled = [loss(summed - own + random.permutation(own)) for _ in range(SHUFFLES)]
        found[data.sources[source]] = float(np.mean(shuffled)) - whole
    return found


def cut(importance: dict[str, float]) -> set[str]:
    """The fields that add next to nothing. The best always stays."""
    total = sum(max(value, 0) for value in importance.values())
    return {
        source
        for source, value in importance.items()
        if value <= NEGLIGIBLE * total and value < max(importance.values())
    }

"""From rows to probabilities and their drivers."""

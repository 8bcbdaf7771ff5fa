"""From history to a model, with the evidence for trusting it."""

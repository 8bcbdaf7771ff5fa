"""How well training learns: the parts of `benchmarks.quality`."""

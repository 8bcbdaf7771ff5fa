"""The fault run: several scorers, a seeded series of faults, and a check of what was published."""

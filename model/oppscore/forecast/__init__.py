"""What the open pipeline will win within a horizon."""

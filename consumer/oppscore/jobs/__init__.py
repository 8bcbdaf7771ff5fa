"""Snapshots and retraining."""

"""From a deal and its related records to the row a model reads."""

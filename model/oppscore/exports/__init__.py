"""Export files, as people save them, read into events."""

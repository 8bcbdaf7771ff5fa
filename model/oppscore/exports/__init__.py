"""Export files, as people save them, read into a state or into events."""

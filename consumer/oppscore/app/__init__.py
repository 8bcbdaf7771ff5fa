"""Use cases. The command line and the Python API are thin layers over these."""

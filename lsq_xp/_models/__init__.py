"""The model protocol, and one model a file."""

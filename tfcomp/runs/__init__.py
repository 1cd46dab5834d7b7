"""The run folder: its files, its claims and its format versions."""

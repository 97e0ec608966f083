"""WALI's losses and training step."""

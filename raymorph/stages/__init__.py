"""The stages as plain functions. Nothing outside this package imports Ray."""

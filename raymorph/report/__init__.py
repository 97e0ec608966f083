"""The plots and the page."""

"""The report: its tables, plots and HTML templates, and the summary that `evaluate` prints."""

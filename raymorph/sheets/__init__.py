"""Other people's text files: tables with their headers, and settings in YAML or JSON."""

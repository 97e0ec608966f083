"""What raymorph stores, and how it is written safely."""

"""Error rates and their confidence intervals, computed from arrays of scores. Nothing here reads or writes a file."""

"""`python -m raymorph` is the `raymorph` command."""

from raymorph.cli import main

main()

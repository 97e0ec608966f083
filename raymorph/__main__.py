from raymorph.cli import main

main()

from shardferry.cli import main

main()

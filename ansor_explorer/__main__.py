from .cli import main

main(prog_name="ansor-explorer")

from .program import main

main(prog_name="mixcal-cli")

from dgbench.cli import main

main(prog_name="dgbench")

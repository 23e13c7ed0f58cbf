"""The `dgbench` program: the command line, in a process of its own."""

import atexit
import gc


def run() -> None:
    # Full garbage collections, while torch is imported and at exit, would take a third of a start.
    gc.set_threshold(*gc.get_threshold()[:2], 1000)
    atexit.register(gc.freeze)
    from dgbench.cli import main

    main(prog_name="dgbench")


if __name__ == "__main__":
    run()

"""The `dgbench` program: the command line, in a process of its own.

Everything is imported in `run`, where Ctrl-C leaves no traceback.
"""

import sys


def run() -> None:
    try:
        _run_until_interrupted()
    except KeyboardInterrupt:
        sys.exit(130)


def _run_until_interrupted() -> None:
    import signal

    interrupted = False

    def interrupt(*_: object) -> None:
        nonlocal interrupted
        interrupted = True
        raise KeyboardInterrupt

    if signal.getsignal(signal.SIGINT) is not signal.default_int_handler:  # a job in the background
        _run_command()
        return
    signal.signal(signal.SIGINT, interrupt)
    try:
        _run_command()
    except BaseException:
        if interrupted:  # a library that was being imported may have turned it into another error
            raise KeyboardInterrupt from None
        raise
    finally:
        signal.signal(signal.SIGINT, signal.SIG_DFL)  # nothing could catch it while Python exits


def _run_command() -> None:
    import atexit
    import gc

    # Full garbage collections, while torch is imported and at exit, would take a third of a start.
    gc.set_threshold(*gc.get_threshold()[:2], 1000)
    atexit.register(gc.freeze)
    from dgbench.cli import main, streams

    streams.guard()
    try:
        main(prog_name="dgbench")
    except SystemExit as ending:
        error = streams.output_error()
        if error is None or isinstance(error, BrokenPipeError):  # `head` has read all it wants
            raise
        print(f"Error: the output cannot be written: {error.strerror}", file=sys.stderr)
        sys.exit(ending.code or 1)


if __name__ == "__main__":
    run()

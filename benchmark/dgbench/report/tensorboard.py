"""Curves as TensorBoard's event files. The package `tensorboard` is an optional extra."""

import io
import re
import time
from pathlib import Path

from dgbench.errors import InputError
from dgbench.files import write_atomically
from dgbench.planning.plan import Run
from dgbench.selection.curves import Curves

_OUR_FILES = "events.out.tfevents.*.dgbench"
_LONGEST_NAME = 50  # four bytes a letter still fit a file system's 255


def require_package() -> None:
    try:
        import tensorboard  # noqa: F401
    except ImportError as error:
        raise InputError(
            "TensorBoard is not installed; install it with: pip install tensorboard"
        ) from error


def folder_of(run: Run) -> Path:
    """TensorBoard names a run by its folder, and filters runs by a pattern of that name."""
    spec = run.spec
    fold = f"-fold{spec.fold[0]}" if spec.fold else ""
    held_out = "without-" + "+".join(spec.held_out)
    names = [_file_name(each) for each in (run.dataset.label, held_out, run.algorithm.label)]
    return Path(*names, f"trial{spec.trial}-candidate{run.candidate}{fold}-{run.id}")


def write(folder: Path, curves: Curves) -> None:
    """Makes the folder hold exactly these curves.

    A running TensorBoard reads on from where it was, so a file is only ever extended. If the curves
    do not continue it, as after a rerun, a file with a later name takes its place.
    """
    files, content = sorted(folder.glob(_OUR_FILES)), _encoded(curves)
    if curves and files and content.startswith(written := files[-1].read_bytes()):
        with files.pop().open("ab") as file:
            file.write(content[len(written) :])
    elif curves:
        write_atomically(folder / _OUR_FILES.replace("*", str(time.time_ns())), content)
    for stale in files:
        stale.unlink()


def _encoded(curves: Curves) -> bytes:
    """Events have no time, since the store records none for an evaluation."""
    from tensorboard.compat.proto.event_pb2 import Event
    from tensorboard.summary.writer.record_writer import RecordWriter

    writer = RecordWriter(file := io.BytesIO())
    writer.write(Event(file_version="brain.Event:2").SerializeToString())
    for step in sorted({step for by_step in curves.values() for step in by_step}):
        event = Event(step=step)
        for name in sorted(name for name in curves if step in curves[name]):
            event.summary.value.add(tag=name, simple_value=curves[name][step])
        writer.write(event.SerializeToString())
    return file.getvalue()


def _file_name(label: str) -> str:
    return re.sub(r"[^\w+=,.-]+|^\.|\.$", "_", label[:_LONGEST_NAME])

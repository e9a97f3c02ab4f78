"""Jobs that fail as told. Each notes its tries in a file."""

import ctypes
import errno
import os
import signal
import time

from petveil.errors import ScanError


def act(tries, *script):
    """On its nth try, do the nth thing in the script, or the last."""
    with tries.open("a") as file:
        print(time.time(), file=file)
    tries.with_suffix(".pid").write_text(str(os.getpid()))
    step = script[min(len(tries.read_text().split()), len(script)) - 1]
    if step == "die":
        os.kill(os.getpid(), signal.SIGKILL)
    if step in ("hang", "dawdle"):
        time.sleep(600 if step == "hang" else 2)
    while step == "wait" and not tries.with_name("go").exists():
        time.sleep(0.05)
    if step == "freeze":
        ctypes.PyDLL(None).sleep(600)  # holds the interpreter's lock, as compiled code may
    errors = {
        "drop": ConnectionResetError("/archive/Doe"),
        "bug": KeyError("x"),
        "corrupt": ScanError("it is cut off"),
        "full": OSError(errno.ENOSPC, "full"),
    }
    if step in errors:
        raise errors[step]
    return step

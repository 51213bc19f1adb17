"""Make Ctrl-C end the command even while it is inside one long call of a library, where Python cannot hear it."""

from __future__ import annotations

import os
import signal
import sys
import threading
from typing import Any, NoReturn

INTERRUPTED = 130  # the exit status
_PATIENCE = 0.5  # seconds


def watch_for_interrupts() -> None:
    """Start a thread that ends the process if Python does not act on an interrupt in time."""
    if signal.getsignal(signal.SIGINT) is not signal.default_int_handler:  # as for a job in the background
        return
    heard = threading.Event()
    reader, writer = os.pipe()

    def interrupt(*_: Any) -> NoReturn:
        heard.set()
        raise KeyboardInterrupt

    def watch() -> None:
        while number := os.read(reader, 1):  # written as the signal arrives, before Python's handler can run
            if number[0] == signal.SIGINT and not heard.wait(_PATIENCE):
                os._exit(INTERRUPTED)
            heard.clear()

    if sys.platform != "win32":  # Windows does not ask for this
        os.set_blocking(writer, False)
    signal.set_wakeup_fd(writer)
    signal.signal(signal.SIGINT, interrupt)
    threading.Thread(target=watch, daemon=True).start()

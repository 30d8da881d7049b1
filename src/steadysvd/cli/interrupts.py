"""Prompt exit on ``SIGINT`` and ``SIGTERM``, without leaving a partial file.

Python runs signal handlers only between bytecodes, and one LAPACK call can take minutes.
"""

import os
import signal
import socket
import sys
import threading
import time

from steadysvd._utils.storage import discard_partial_files

#: The time allowed for the main thread to unwind before the exit is forced.
_GRACE_SECONDS = 1.0


def install_signal_handlers() -> None:
    signal.signal(signal.SIGTERM, lambda signal_number, _: sys.exit(128 + signal_number))
    receiver, sender = socket.socketpair()
    sender.setblocking(False)
    signal.set_wakeup_fd(sender.detach())
    threading.Thread(target=_force_exit_after_signal, args=(receiver,), daemon=True).start()


def _force_exit_after_signal(receiver: socket.socket) -> None:
    while (signal_number := receiver.recv(1)[0]) not in (signal.SIGINT, signal.SIGTERM):
        pass
    time.sleep(_GRACE_SECONDS)
    discard_partial_files()
    os._exit(128 + signal_number)

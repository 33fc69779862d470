"""Putting off Ctrl-C and SIGTERM until a checkpoint is saved."""

import os
import signal
import threading
from typing import Any, NoReturn


class DeferredSignals:
    """Within this context the first signal is only noted, in `received`. A second one acts as usual."""

    def __init__(self) -> None:
        self.received = 0
        self._handlers: dict[int, Any] = {}

    def __enter__(self) -> "DeferredSignals":
        self.received = 0
        if threading.current_thread() is threading.main_thread():  # Python allows handlers nowhere else.
            for number in (signal.SIGINT, signal.SIGTERM):
                if signal.getsignal(number) is not signal.SIG_IGN:
                    self._handlers[number] = signal.signal(number, self._note)
        return self

    def __exit__(self, error_type: type | None, *_: object) -> None:
        self._restore()
        if self.received and error_type is None:
            leave(self.received)

    def _note(self, number: int, _: object) -> None:
        self.received = number
        # Python's own stderr may be in the middle of a write.
        os.write(2, b"\nSaving after this step. A second signal quits without saving.\n")
        self._restore()

    def _restore(self) -> None:
        while self._handlers:
            number, handler = self._handlers.popitem()
            signal.signal(number, signal.SIG_DFL if handler is None else handler)


def leave(number: int) -> NoReturn:
    """End the program as that signal would have, so that no later line takes the run for finished."""
    raise KeyboardInterrupt if number == signal.SIGINT else SystemExit(128 + number)

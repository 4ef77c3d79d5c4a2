"""Handles SIGTERM and SIGINT: immediately, or after a checkpoint where there is unsaved work."""

import contextlib
import dataclasses
import signal
import threading
from collections.abc import Iterator


class StopRequested(KeyboardInterrupt):
    """A stop by signal `signal_number`, with the message `reason` and an exit `status`."""

    def __init__(self, signal_number: int, reason: str = "interrupted") -> None:
        super().__init__(reason)
        # As a shell reports a signal. Schedulers restart a job on these statuses.
        self.status = 128 + signal_number


@dataclasses.dataclass
class _SignalState:
    received_signal: int = 0
    is_deferred: bool = False

    def handle_signal(self, signal_number: int, frame: object) -> None:
        # Schedulers repeat SIGTERM, so only a repeated Ctrl-C aborts a save.
        should_raise = (
            signal_number == signal.SIGINT if self.received_signal else not self.is_deferred
        )
        self.received_signal = signal_number
        if should_raise:
            raise StopRequested(signal_number)


_state = _SignalState()


@contextlib.contextmanager
def handle_stop_signals() -> Iterator[None]:
    """Raises `StopRequested` in the block on SIGTERM or SIGINT."""
    # Only the main thread can install signal handlers.
    is_main_thread = threading.current_thread() is threading.main_thread()
    signal_numbers = (signal.SIGTERM, signal.SIGINT) if is_main_thread else ()
    previous_handlers = {
        signal_number: signal.signal(signal_number, _state.handle_signal)
        for signal_number in signal_numbers
    }
    try:
        yield
    finally:
        _state.received_signal = 0
        for signal_number, handler in previous_handlers.items():
            signal.signal(signal_number, handler)


def get_received_signal() -> int:
    """Returns the number of the stop signal that was received, or 0."""
    return _state.received_signal


@contextlib.contextmanager
def defer_signals() -> Iterator[None]:
    """Defers `StopRequested` to the end of the block, which should poll `get_received_signal`."""
    _state.is_deferred = True
    try:
        yield
    finally:
        _state.is_deferred = False
    if _state.received_signal:
        raise StopRequested(_state.received_signal)

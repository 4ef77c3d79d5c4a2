"""Progress reporting: a bar on a terminal, and plain lines for logs."""

import logging
import os
import sys
import time
from collections.abc import Mapping
from typing import Self

from tqdm import tqdm

log = logging.getLogger(__name__)

_BRIEF_DELAY_SECONDS = 2
_FIRST_LOG_DELAY_SECONDS = 5
_LOG_INTERVAL_SECONDS = 30


def _is_terminal() -> bool:
    """Returns whether stderr can show a bar. Some containers and CI have a zero-width terminal."""
    return sys.stderr.isatty() and os.get_terminal_size(sys.stderr.fileno()).columns > 0


class Progress:
    """Reports completed work, its rate and the remaining time.

    Args:
        name: The label of the bar and of the log lines.
        total: The number of units of work.
        unit: The singular name of a unit, such as "image".
        completed_count: The number of units that are already complete.
        brief: Whether to report nothing if the work takes under two seconds.
    """

    def __init__(
        self, name: str, total: int, unit: str, completed_count: int = 0, *, brief: bool = False
    ) -> None:
        self._delay_seconds = _BRIEF_DELAY_SECONDS if brief else 0
        self._name, self.total, self._unit = name, total, unit
        self._completed_count = completed_count
        self._bar = tqdm(
            desc=name,
            total=total,
            initial=completed_count,
            unit=unit,
            disable=not _is_terminal(),
            dynamic_ncols=True,
            delay=self._delay_seconds,
        )
        self._start_time = self._next_log_time = time.monotonic()
        self._first_update: tuple[float, int] | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._bar.close()

    def advance(self, count: int = 1, metrics: Mapping[str, float] | None = None) -> None:
        """Records `count` more completed units, and displays `metrics` with them."""
        self._completed_count += count
        metrics_text = format_metrics(metrics or {})
        self._bar.set_postfix_str(metrics_text, refresh=False)
        self._bar.update(count)
        now = time.monotonic()
        if self._first_update is None:  # it includes compilation, so the rate excludes it
            self._first_update = (now, self._completed_count)
            self._next_log_time = now + _FIRST_LOG_DELAY_SECONDS
        if self._completed_count >= self.total:
            if now - self._start_time >= self._delay_seconds:
                self._log_line(
                    f"done in {tqdm.format_interval(now - self._start_time)}", metrics_text
                )
        elif now >= self._next_log_time:
            rate = (self._completed_count - self._first_update[1]) / (now - self._first_update[0])
            remaining = tqdm.format_interval((self.total - self._completed_count) / rate)
            self._log_line(f"{rate:.2f} {self._unit}s/s, {remaining} left", metrics_text)
            self._next_log_time = now + _LOG_INTERVAL_SECONDS

    def _log_line(self, timing: str, metrics_text: str) -> None:
        # With a progress bar, the lines are for the log file only.
        level = logging.INFO if self._bar.disable else logging.DEBUG
        count_text = f"{self._name}: {self._completed_count}/{self.total} {self._unit}s"
        log.log(level, ", ".join(filter(None, [count_text, timing, metrics_text])))


def format_metrics(metrics: Mapping[str, float]) -> str:
    """Returns the names and values of `metrics` on one line, with three significant digits."""
    return ", ".join(f"{name} {value:.3g}" for name, value in metrics.items())

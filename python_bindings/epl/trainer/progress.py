"""Progress on standard error: one line that is redrawn in a terminal or notebook, and occasional lines elsewhere."""

import sys
import time
from collections import deque

_BAR = 20
_RECENT_STEPS = 20


class Progress:
    def __init__(self, unit: str, total: int | None, is_shown: bool) -> None:
        self._unit, self._total, self._is_shown = unit, total, is_shown
        self._redraws = sys.stderr.isatty() or "ipykernel" in sys.modules
        self._start = time.monotonic()
        self._drawn_at = -float("inf")
        self._line = self._drawn = ""
        self._recent: deque[tuple[int, float]] = deque(maxlen=_RECENT_STEPS)

    def count_tokens(self, tokens: int, seconds: float) -> None:
        """Those of one step."""
        self._recent.append((tokens, seconds))

    def update(self, done: int, loss: float | None = None) -> None:
        line = f"{self._unit} {done}"
        if self._total and done <= self._total:
            line += f"/{self._total}"
            if self._redraws:
                line = f"[{'#' * (_BAR * done // self._total):{_BAR}}] {line}"
        now = time.monotonic()
        line += "" if loss is None else f"  loss {loss:#.4g}"
        if self._recent:
            tokens, seconds = map(sum, zip(*self._recent, strict=True))
            line += f"  {tokens / seconds:,.0f} tokens/s"
        self._line = f"{line}  {now - self._start:.0f} s"
        if now - self._drawn_at >= (0.1 if self._redraws else 10):
            self._drawn_at = now
            self._draw()

    def close(self) -> None:
        self._draw()
        if self._redraws and self._drawn:
            print(file=sys.stderr, flush=True)

    def _draw(self) -> None:
        if self._is_shown and self._line != self._drawn:
            text = f"\r{self._line:{len(self._drawn)}}" if self._redraws else f"{self._line}\n"
            print(text, end="", file=sys.stderr, flush=True)
            self._drawn = self._line

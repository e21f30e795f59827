"""What a server's token counts say: what a call cost, and whether the server read all of the request."""

from dataclasses import dataclass

CACHED_TOKENS_PER_TOKEN = 10  # The large providers bill cached input at about a tenth.
_SMALLEST_WINDOW = 2000  # A lower count is no window's size: some servers count only what they had not cached.
_DEFAULT_WINDOWS = (2048, 4096)  # Ollama's. It cuts a longer prompt to just that.
_TELLING_GROWTH = 300


@dataclass(frozen=True)
class TokenCounts:
    """These are the server's counts for one call. A count that it did not give is None."""

    total: int | None = None
    prompt: int | None = None
    cached: int | None = None
    reasoning: int | None = None

    @classmethod
    def of(cls, *counts: object) -> "TokenCounts":
        """The SDK does not validate what a server streams."""
        return cls(*(count if isinstance(count, int) and count > 0 else None for count in counts))

    @property
    def charged(self) -> int | None:
        if self.total is None:
            return None
        cached = min(self.cached or 0, self.total)
        return self.total - cached + cached // CACHED_TOKENS_PER_TOKEN


@dataclass(frozen=True)
class PromptSize:
    """A prompt's size is given twice, in tokens: by our estimate, and by the server's count of what it read."""

    estimated: int
    counted: int | None

    def was_truncated(self, earlier: "PromptSize | None" = None) -> bool:
        """Whether the server dropped a part without saying so. `earlier` is a prompt that this one only adds to."""
        if self.counted is None or not _SMALLEST_WINDOW <= self.counted < self.estimated:
            return False
        # The estimate takes 3 bytes for a token, and no tokenizer averages 8 on code, JSON or prose.
        if self.counted * 8 < self.estimated * 3 or any(0 <= size - self.counted <= 1 for size in _DEFAULT_WINDOWS):
            return True
        if earlier is None or earlier.counted in (None, self.counted):
            return False
        added = self.estimated - earlier.estimated
        return added >= _TELLING_GROWTH and self.counted - (earlier.counted or 0) < added // 8

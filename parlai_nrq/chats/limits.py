"""Sizes past which input is refused at once. All lie far above real use."""

MAX_TURN_CHARS = 200_000
"""About 50,000 tokens."""
MAX_CHAT_TURNS = 200_000
MAX_RECORD_CHARS = 64_000_000
"""One JSON record or one line. Files are streamed, so they may be of any size."""

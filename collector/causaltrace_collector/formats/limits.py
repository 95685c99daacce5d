"""What input may hold. docs/files.md states these to users."""

from causaltrace_collector.formats.errors import TooLarge

MIB = 1 << 20

# A span past one of these is counted as unusable, and the rest is read.
ATTRIBUTES = 10_000
VALUE_NESTING = 30
PART_BYTES = 4 * MIB  # a resource, a scope, an array or map, or a span's events and links

# A request past one of these is refused whole.
REQUEST_PARTS = 500_000  # spans; likewise the entries for resources, and for scopes
REQUEST_ITEMS = 5_000_000  # attributes, events and links
DISTINCT_ORIGINS = 50_000  # resources; likewise scopes
MALFORMED_PARTS = 1_000
JSON_VALUES = 8_000_000
JSON_WIDTH = 2_000_000  # objects and arrays at one depth
# A resource is sent once and stored with each of its spans, so a small body could ask for a lot.
REPEATED_BYTES = 256 * MIB

# So is a file past one of these.
JSON_NESTING = 600  # Jaeger's UI nests three levels for each ancestor of a span
PIECE_BYTES = 512 * MIB  # a part that cannot be read in smaller steps
UPLOAD_BYTES = 256 * MIB  # a file dropped on the viewer, once unpacked
UPLOAD_SPANS = 1_000_000  # likewise the documents that hold none
UPLOAD_LINES = 10_000_000  # of a log


def check(count: int, limit: int, what: str) -> None:
    if count > limit:
        raise TooLarge(f"more than {limit:,} {what}")

from dataclasses import dataclass


@dataclass(frozen=True)
class Difference:
    """How one table in the target differs from the source."""

    name: str
    missing: int = 0
    extra: int = 0
    different: int = 0
    """Rows whose key both sides have. In a table with no key they count as missing and extra."""
    examples: tuple[str, ...] = ()
    rejected: int = 0
    """Rows that are rightly in the rejects table instead. They are no difference."""

    def __bool__(self) -> bool:
        return bool(self.missing or self.extra or self.different)

    def __str__(self) -> str:
        return f"{self.missing:,} missing, {self.extra:,} extra, {self.different:,} different"

"""The digest of a source table's indexes, constraints, defaults and comments.

Ledgers store it, and `--clear-target` makes a table anew when it differs. So the names that are hashed
are spelled out here, and must stay as they are whatever the classes are called or come to hold.
"""

from hashlib import sha256

from transfer.model import structure

_HASHED: dict[type, str] = {
    structure.Structure: "Structure: indexes foreign_keys checks defaults counters comments left_behind",
    structure.Index: "Index: name columns unique constraint plain descending native",
    structure.ForeignKey: "ForeignKey: name columns parent_schema parent parent_columns"
    " on_delete on_update native",
    structure.Check: "Check: name columns native comparisons",
    structure.Comparison: "Comparison: column operator number",
    structure.Default: "Default: column native constant clock",
    structure.Comment: "Comment: column text",
}


def blueprint(parts: structure.Structure) -> str:
    return sha256(_text(parts.definition).encode()).hexdigest()


def _text(value: object) -> str:
    """Spell a value as `repr` does, but with only the names and fields of `_HASHED`."""
    if isinstance(value, tuple):
        items = ", ".join(map(_text, value))
        return f"({items},)" if len(value) == 1 else f"({items})"
    if isinstance(value, structure.Clock):
        return f"<Clock.{value.upper().replace('-', '_')}: {value.value!r}>"
    if type(value) in _HASHED:
        name, fields = _HASHED[type(value)].split(":")
        pairs = (f"{field}={_text(getattr(value, field))}" for field in fields.split())
        return f"{name}({', '.join(pairs)})"
    return repr(value)

"""A feed's position as the JSON document that the ledger stores."""

import json
from functools import cache
from typing import Self

from pydantic import TypeAdapter

_adapter = cache(TypeAdapter)


class StoredPosition:
    """The base of a dataclass. Its field names are stored, so they must not change."""

    def dump(self) -> str:
        # Unlike pydantic, `json` writes only ASCII, which the ledger of any target can hold.
        return json.dumps(self, default=vars, separators=(",", ":"))

    @classmethod
    def load(cls, document: str) -> Self:
        kind: type = cls
        position: Self = _adapter(kind).validate_python(json.loads(document))
        return position

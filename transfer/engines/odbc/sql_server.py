"""What plain ODBC borrows from the SQL Server engine. None of it loads that engine's drivers."""

from transfer.engines.mssql import types, vectors
from transfer.engines.mssql.driver.sessions import IS_AT_WORK, WHO

__all__ = ["IS_AT_WORK", "WHO", "as_text", "is_inexact_vector"]


def as_text(type_name: str, scale: int) -> str:
    """Give SQL, with {} for a column's name, that fetches a type which ODBC lacks.

    CAST would keep six digits of a variant's float, no seconds of its time, and only one code page.
    """
    if type_name == "sql_variant":
        return types.variant_text("{}")
    if type_name in (*types.TIMES, "xml", "hierarchyid"):
        return types.to_text(types.SqlType(type_name, (scale,)), "{}")
    # The text of a shape has too few digits and no SRID. This is the form that the server stores.
    return types.to_text(types.SqlType("clr"), "{}")


def is_inexact_vector(text: str | None) -> bool:
    return vectors.exact_text(text, is_half=False) == vectors.INEXACT

"""`transfer init`: a job file to start from."""

import json
from pathlib import Path

from transfer.errors import BadUsage
from transfer.job.file import is_job_file
from transfer.job.urls import without_password


def write_template(name: str, source: str | None, target: str | None) -> Path:
    path = Path(name if is_job_file(name) else f"{name}.toml")
    urls = {
        "source": source or "postgresql://user:${SOURCE_PASSWORD}@localhost/shop",
        "target": target or "duckdb:///shop.duckdb",
    }
    # A JSON string is a valid TOML one.
    quoted = {
        key: json.dumps(without_password(url), ensure_ascii=False) for key, url in urls.items()
    }
    text = Path(__file__).with_suffix(".toml").read_text("utf-8")
    try:
        with path.open("x", encoding="utf-8") as file:
            file.write(text.format(file=path.name, **quoted))
    except FileExistsError:
        raise BadUsage(f"{path} already exists, and was left as it is.") from None
    return path

"""When a job falls due, and when it may run. Times are UTC with no zone, as they are stored."""

import os
import re
from dataclasses import dataclass
from datetime import UTC, datetime, time, timedelta
from pathlib import Path
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from cronsim import CronSim, CronSimError

from trackingdb.database import now
from transfer.errors import BadUsage

_UNITS = {"s": 1, "m": 60, "h": 3600, "d": 86_400, "w": 604_800}
_AMOUNT = r"(\d+(?:\.\d+)?) *((?:sec(?:ond)?|min(?:ute)?|h(?:ou)?r|day|week)s?|[smhdw]) *"
_NICKNAMES = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
}


def clock() -> datetime:
    """TRANSFER_CLOCK names a file that holds the time, so that a schedule can be tried out."""
    path = os.environ.get("TRANSFER_CLOCK")
    try:
        return _utc(datetime.fromisoformat(Path(path).read_text().strip())) if path else now()
    except (OSError, ValueError, OverflowError):
        raise BadUsage(f"TRANSFER_CLOCK names {path}, which does not hold a time.") from None


def check_year(at: datetime) -> datetime:
    if not 1970 < at.year < 9000:
        raise ValueError("must be in a year from 1971 to 8999")
    return at


def _utc(moment: datetime) -> datetime:
    return moment.astimezone(UTC).replace(tzinfo=None)


def parse_seconds(value: object) -> object:
    """Read a duration such as 90s or 1h 30m. A number is left as it is."""
    if not isinstance(value, str) or re.fullmatch(r" *[\d.]+ *", value):
        return value
    if not re.fullmatch(f"({_AMOUNT})+", value := value.strip().lower()):
        raise ValueError("must be seconds, or a duration such as 90s, 15m or 1h30m")
    return sum(float(number) * _UNITS[unit[0]] for number, unit in re.findall(_AMOUNT, value))


def parse_cron(text: str) -> str:
    text = _NICKNAMES.get(text.lower(), text)
    try:
        next(CronSim(text, datetime(2000, 1, 1)))
    except (CronSimError, StopIteration) as error:
        why = str(error).lower() or "it never falls due"
        raise ValueError(f'must be a cron line such as "30 2 * * 1-5": {why}') from None
    return text


def parse_zone(name: str) -> str:
    try:
        return ZoneInfo(name).key
    except (ZoneInfoNotFoundError, ValueError, OSError):
        raise ValueError('must be a time zone such as "Europe/Paris" or "UTC"') from None


def parse_window(text: str) -> str:
    found = re.fullmatch(r"(\d\d?):([0-5]\d) *(?:[-\N{EN DASH}]|to) *(\d\d?):([0-5]\d)", text)
    if not found or any(int(found[i] + found[i + 1]) > 2400 for i in (1, 3)):
        raise ValueError('must be two times of day, such as "22:00-06:00"')
    opens, closes = (f"{int(found[i]) % 24:02}:{found[i + 1]}" for i in (1, 3))
    if opens == closes:
        raise ValueError("opens and closes at the same time; leave it out to run all day")
    return f"{opens}-{closes}"


@dataclass(frozen=True)
class Schedule:
    cron: str | None
    every: float | None
    at: datetime | None
    zone: str
    window: str | None

    def _local(self, moment: datetime) -> datetime:
        return moment.replace(tzinfo=UTC).astimezone(ZoneInfo(self.zone))

    def next_tick(self, last: datetime | None, created: datetime) -> datetime | None:
        """When the job is next due. A time in the past stands for every tick missed since."""
        if self.every:
            return last + timedelta(seconds=self.every) if last else created
        if self.at:
            at = _utc(self.at if self.at.tzinfo else self.at.replace(tzinfo=ZoneInfo(self.zone)))
            return None if last and last >= at else at
        if self.cron:
            after = last or created
            # In an hour that comes twice, the next by the wall clock can be an earlier moment.
            ticks = map(_utc, CronSim(self.cron, self._local(after)))
            return next((tick for tick in ticks if tick > after), None)
        return None

    def fired(self, due: datetime, moment: datetime) -> datetime:
        """The time to store as the last tick. An interval does not drift when it fires late."""
        return moment - (moment - due) % timedelta(seconds=self.every) if self.every else moment

    def allows(self, moment: datetime) -> bool:
        if not self.window:
            return True
        opens, closes = map(time.fromisoformat, self.window.split("-"))
        local = self._local(moment).time()
        return opens <= local < closes if opens < closes else not closes <= local < opens

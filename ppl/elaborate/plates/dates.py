"""Labels along time: reading them as dates, measuring them by several clocks, and carrying them on.

Monthly dates are not evenly spaced in seconds, nor are working days in days. So a *clock* is any measure of time by
which a sequence may keep a steady pace.
"""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from datetime import UTC, date, datetime, timedelta, tzinfo

import numpy as np

from ppl.data.labels import time_label
from ppl.errors import Unsupported
from ppl.ir.domain import Domain, Label

_DATE_AS_NUMBER = re.compile(
    r"""(?P<month>(1[89]|2[01])\d\d(0[1-9]|1[0-2]))(0[1-9]|[12]\d|3[01])  # 20240131
    | (?P<year>(1[89]|2[01])\d\d)(0[1-9]|[1-4]\d|5[0-3]|[1-4])  # 202401, 20241""",
    re.VERBOSE,
)
_PAST_MICROSECONDS = re.compile(r"[.,]\d{6}(\d{1,3})")
_MICROSECOND = timedelta(microseconds=1)
_DAY = timedelta(days=1)
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_A_MONDAY = date(1970, 1, 5)

# Reading dates


def as_time(label: str) -> datetime | None:
    """A date, or the start of a period as pandas writes it: `2024`, `2024Q1`, `2024-01`, `2024-01-01/2024-01-07`."""
    if quarter := re.fullmatch(r"(?P<year>\d{4})-?Q(?P<number>[1-4])", label):
        month = 3 * int(quarter["number"]) - 2
        label = f"{quarter['year']}-{month:02}"
    elif re.fullmatch(r"\d{4}", label):
        label += "-01"
    elif week := re.fullmatch(r"(?P<start>\d{4}-\d\d-\d\d)/\d{4}-\d\d-\d\d", label):
        label = week["start"]
    if label[4:5] != "-":  # Python would also read 20240131
        return None
    for text in (label, label + "-01"):
        try:
            return datetime.fromisoformat(text)
        except ValueError:
            continue
    return None


def _as_times(labels: Sequence[Label]) -> list[datetime]:
    """All the labels as times, or none if one of them is no time."""
    if isinstance(labels, range):
        return []
    times = []
    for label in labels:
        time = as_time(label) if isinstance(label, str) else None
        if time is None:
            return []
        times.append(time)
    return times


def are_dates(domain: Domain) -> bool:
    return bool(_as_times(domain.labels))


def are_dates_as_numbers(labels: Sequence[int]) -> bool:
    """Whether whole numbers read as days, months, weeks or quarters, and so jump at a new month or year."""
    periods = set()
    for label in labels:
        match = _DATE_AS_NUMBER.fullmatch(str(label))
        if match is None:
            return False
        periods.add(match["month"] or match["year"])
    return len(periods) > 1


def nanoseconds(label: str) -> int:
    """A date as the nanoseconds since 1970, which is a key for sorting dates. A float would round them."""
    (instant,) = _instants([label], _as_times([label]))
    return instant


def _instants(labels: Sequence[Label], times: Sequence[datetime]) -> list[int]:
    """The nanoseconds since 1970 of some labels, which have been read as `times`. One with no zone is in UTC."""
    instants = []
    for label, time in zip(labels, times, strict=False):  # labels that are no dates have no times
        since_epoch = time.replace(tzinfo=time.tzinfo or UTC) - _EPOCH
        instants.append(1000 * (since_epoch // _MICROSECOND) + _past_microseconds(label))
    return instants


def _past_microseconds(label: Label) -> int:
    """The nanoseconds of a time that Python's `datetime` has no room for."""
    digits = _PAST_MICROSECONDS.search(str(label))
    return int(digits[1].ljust(3, "0")) if digits else 0


def on_one_clock(labels: Sequence[str]) -> np.ndarray:
    """Some dates as nanoseconds. If one has no time zone, all are local times, so a bare date is its midnight."""
    times = _as_times(labels)
    if not all(time.tzinfo for time in times):
        times = [time.replace(tzinfo=None) for time in times]
    return np.array(_instants(labels, times), dtype=object)  # 64 bits hold only the years from 1678 to 2261


def has_shuffled_dates(domain: Domain) -> bool:
    times = _as_times(domain.labels)
    elapsed = _instants(domain.labels, times) if times else []
    return elapsed != sorted(elapsed)


# Clocks


def _elapsed(labels: Sequence[Label], times: Sequence[datetime], origin: Label) -> np.ndarray:
    """The microseconds since a label. Counted from 1970, floats would be too coarse to tell short steps apart."""
    start = nanoseconds(str(origin))
    return np.array([(instant - start) / 1000 for instant in _instants(labels, times)])


def _days(time: datetime) -> float:
    """A day is one step on this clock, even one that has 23 or 25 hours."""
    return time.toordinal()


def _months(time: datetime) -> float:
    """Two dates are whole months apart if they have the same day, or are both at the end of a month."""
    return 12 * time.year + time.month + min(time.day, 28) / 32


def _working_days(time: datetime) -> float:
    weeks, weekday = divmod((time.date() - _A_MONDAY).days, 7)
    return 5 * weeks + weekday if weekday < 5 else np.nan


#: For each clock, its reading at each of some labels.
Readings = Mapping[str, np.ndarray]


def clocks(domain: Domain, since: Domain | None = None) -> dict[str, np.ndarray]:
    """Each label's reading on each clock. Numbers have only the clock "elapsed", and other text has none.

    For dates that clock starts at the first label. To compare with the readings of other dates, give those as `since`.
    """
    if domain.numeric:
        return {"elapsed": np.asarray(domain.values, dtype=float)}
    times = _as_times(domain.labels)
    if not times:
        return {}
    origin = domain.labels[0]
    if since is not None and _as_times(since.labels[:1]):
        origin = since.labels[0]
    return {
        "months": np.array([_months(time) for time in times]),
        "elapsed": _elapsed(domain.labels, times, origin),
        "days": np.array([_days(time) for time in times]),
        "working days": np.array([_working_days(time) for time in times]),
    }


def even_clock(readings: Readings) -> str | None:
    """The first clock by which some labels are evenly spaced."""
    for clock, values in readings.items():
        steps = np.diff(values)
        if clock == "months" and np.any(steps % 1):
            continue
        if steps.size and steps[0] and np.allclose(steps, steps[0], rtol=1e-6, atol=0):
            return clock
    return None


# Carrying labels on


def can_be_continued(domain: Domain) -> bool:
    """Whether the labels tell which come after them."""
    return domain.numeric or even_clock(clocks(domain)) is not None


def extended(domain: Domain, steps: int, zone: tzinfo | None) -> Domain:
    """Numbers and dates go on at their own pace if they have one. Otherwise the new labels are "+1", "+2" and so on."""
    labels = domain.labels
    if isinstance(labels, range):
        return Domain(range(labels.start, labels.stop + steps))
    all_labels = [*labels, *_next_labels(domain, steps, zone)]
    if len(set(all_labels)) < len(all_labels):
        raise Unsupported(f"cannot tell which labels come after {domain}", hint="put them in increasing order")
    return Domain(all_labels)


def _next_labels(domain: Domain, count: int, zone: tzinfo | None) -> list[Label]:
    labels = domain.labels
    ahead = range(1, count + 1)
    if domain.numeric:  # whose values must stay numbers, however uneven
        pace = labels[-1] - labels[-2] if len(labels) > 1 else 1
        return [round(labels[-1] + steps * pace, 12) for steps in ahead]
    clock = even_clock(clocks(domain))
    if clock is None:
        return [f"+{steps}" for steps in ahead]
    times = _as_times(labels)
    before, last = _instants(labels[-2:], times[-2:])
    if clock == "elapsed" and (before % 10**9 or last % 10**9):
        return [_shortly_after(labels[-1], steps * (last - before), zone) for steps in ahead]
    return [_spelt_like(labels[-1], _later(times, clock, steps, zone)) for steps in ahead]


def _shortly_after(label: str, interval: int, zone: tzinfo | None) -> str:
    """The label that is some nanoseconds after another, with all the decimals of a second that it needs."""
    (time,) = _as_times([label])
    microseconds, rest = divmod(_past_microseconds(label) + interval, 1000)
    later = time + microseconds * _MICROSECOND
    if later.tzinfo and zone:
        later = later.astimezone(zone)
    text = time_label(later, rest)
    if " " in label:  # as a file has it, which pads each to one length
        text = text.replace("T", " ")
        padded = _spelt_like(label, later)
        if nanoseconds(padded) == nanoseconds(text):
            return padded
    return text


def _later(times: Sequence[datetime], clock: str, steps: int, zone: tzinfo | None) -> datetime:
    """The time some steps after the last. A label has only its offset from UTC, so `zone` tells of summer time."""
    before, last = times[-2:]
    if last.tzinfo is None or zone is None:
        zone = last.tzinfo
    interval = last - before
    if clock == "elapsed" and interval % _DAY:
        later = last + steps * interval
        return later.astimezone(zone) if zone else later
    if clock == "months":
        day = _months_later([time.date() for time in times[-12:]], steps)
    elif clock == "working days":
        pace = int(np.busday_count(before.date(), last.date()))
        day = _working_days_later(last.date(), steps * pace)
    else:
        day = last.date() + steps * (last.date() - before.date())
    return _in_zone(datetime.combine(day, last.time()), zone)


def _in_zone(time: datetime, zone: tzinfo | None) -> datetime:
    """pandas before version 3 gives the zones of pytz, which `replace` would take at their local mean time."""
    if zone is not None and hasattr(zone, "localize"):
        return zone.localize(time)
    return time.replace(tzinfo=zone)


def _months_later(days: Sequence[date], steps: int) -> date:
    """The same day of a later month. That may be its last, or its last working day."""
    before, last = days[-2:]
    pace = _month_number(last) - _month_number(before)
    year, months_past = divmod(_month_number(last) + steps * pace, 12)
    end = _end_of_month(date(year, months_past + 1, 1))
    if all(day == _end_of_month(day) for day in days):
        return end
    if all(day == _last_working_day(day) for day in days):
        return _last_working_day(end)
    day_of_month = max(day.day for day in days)  # a short month may have cut it
    return end.replace(day=min(end.day, day_of_month))


def _month_number(day: date) -> int:
    return 12 * day.year + day.month - 1


def _end_of_month(day: date) -> date:
    import calendar  # it is slow to import

    _, length = calendar.monthrange(day.year, day.month)
    return day.replace(day=length)


def _last_working_day(day: date) -> date:
    return _working_days_later(_end_of_month(day), 0)


def _working_days_later(day: date, count: int) -> date:
    """A date at a weekend counts as the Friday before."""
    return np.busday_offset(day, count, roll="backward").astype(date)


def _spelt_like(label: str, time: datetime) -> str:
    if "Q" in label:
        quarter = (time.month + 2) // 3
        return f"{time.year}{label[4:-1]}{quarter}"
    if "/" in label:
        start, end = map(date.fromisoformat, label.split("/"))
        return f"{time.date()}/{time.date() + (end - start)}"
    if " " in label or len(label) <= len("2024-01"):
        return time.isoformat(" ")[: len(label)]
    return time.isoformat().removesuffix("T00:00:00")

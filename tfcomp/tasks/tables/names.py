"""What the words in a column's name suggest. The column's values decide whether it is so."""

import re
import unicodedata

UNITS = {
    "year": "year yr yyyy jahr annee an ano anio anno jaar rok season год 年",
    "quarter": "quarter qtr quartal trimestre kwartaal",
    "month": "month mon mo mm monat mois mes mese maand miesiac месяц 月",
    "week": "week wk woche kw semaine semana settimana неделя 周 週",
    "day": "day dd dom tag jour dia giorno dag dzien день 日",
    "hour": "hour hr hh stunde heure hora ora uur",
}
_UNIT_OF = {word: unit for unit, spelt in UNITS.items() for word in spelt.split()}
_ONLY_BESIDE_YEAR = {"an", "season", "mon", "mo", "mm", "dd", "dom", "tag", "dag", "hr", "hh"}
_DATE = re.compile(
    r"\b(?!update\b|candidate|validate|mandate)\w*(date|datum|stamp)(key|id)?\b|\b(at|on)$"
    r"|\b(when|dt|ts|fecha|datetime|epoch|created|zeitpunkt|yyyymm(dd)?|ym|ymd)\b|дата|日期|日付"
)
_TIME = re.compile(r"time\b|zeit\b|^t$|\b(period[eo]?|step|tick|tiempo|temps|tijd)\b|时间|時間")
_NOT_A_TIME = re.compile(
    r"\b(per|since|spent|duration|delay|elapsed|count|total|avg|mean|age|lifetime|weekday|is|has)\b"
    r"|\bof week\b|\b(by|zone)$"
)
_BEGINNING = re.compile(r"creat|\b(start|begin|open|launch|from\b)")
_DURATION_UNITS = (
    (r"ms|millis\w*", "0.001s"),
    (r"s|secs?|seconds", "1s"),
    (r"mins?|minutes", "1m"),
    (r"h|hrs|hours", "1h"),
    (r"days", "1d"),
    (r"weeks", "7d"),
)

# These patterns are for `matches`.
START = re.compile(
    r"creat|event|\b(start|begin|open|placed|launch|sent|submit|request|issued|from\b)"
    r"|^(date|time|timestamp|datetime|ts)$"
)
HAPPENED = re.compile(r"(\w{3}ed|paid|sent|sold|left|start|end)$")
JOINED = re.compile(r"sign ?up|signed|regist|join")
END = re.compile(r"\b(end|ends|until|to|stop|finish)\b")
PLANNED = re.compile(r"\b(due|plan|sched|expect|estimat|promis|deadline|expir)")
OVERWRITTEN = re.compile(r"\b(last|latest|recent|updated?|modified)\b")
DELAY = re.compile(
    r"\b(delay|duration|elapsed|lateness|took|overdue)\b|\b(days|hours|time) (to|late)\b"
)
OUTCOME = re.compile(r"\b(status|outcome|result|reason|final|actual|resolution)\b")
TOTAL = re.compile(
    r"\b(totals?|count|cnt|sum|n|num|lifetime|ltv|last|latest|current|ever|so far)\b"
)


def words(name: str) -> str:
    """`OrderDateKey` is "order date key"."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).casefold()
    bare = "".join(c for c in unicodedata.normalize("NFD", spaced) if not unicodedata.combining(c))
    return " ".join(re.findall(r"[^\W\d_]+|\d+", bare))


def plain(name: str) -> str:
    """`Order_Date` is "orderdate"."""
    return re.sub(r"[\W_]", "", unicodedata.normalize("NFC", name).casefold())


def matches(pattern: re.Pattern[str], name: str) -> bool:
    return bool(pattern.search(words(name)))


def calendar_unit(name: str) -> str:
    """The unit that a name mentions, such as "month" in `order_month`, or ""."""
    unit, _ = split_calendar_unit(name)
    return unit


def split_calendar_unit(name: str, beside_year: bool = False) -> tuple[str, str]:
    """The unit and the rest of the name: `order_month` is ("month", "order").

    Some words, such as `tag` and `mm`, mean a day or a month only beside a year.
    """
    parts = words(name).replace("of month", "").replace("of year", "").split()
    units = [word for word in parts if word in _UNIT_OF]
    units = [word for word in units if beside_year or word not in _ONLY_BESIDE_YEAR]
    if not units or matches(_NOT_A_TIME, name):
        return "", ""
    rest = [word for word in parts if word not in (*units, "no", "num", "number", "id", "key")]
    return _UNIT_OF[units[-1]], " ".join(rest)


def is_calendar_part(name: str) -> bool:
    """Whether it names a year, an hour or the like, and nothing else."""
    return words(name) in (*_UNIT_OF, "minute", "second", "weekday")


def suggests_date(name: str) -> bool:
    return matches(_DATE, name) and not matches(_NOT_A_TIME, name)


def suggests_time(name: str) -> bool:
    """Whether it may name a point or a period in time, as opposed to a duration."""
    vague = matches(_TIME, name) and not matches(_NOT_A_TIME, name)
    return vague or suggests_date(name) or bool(calendar_unit(name))


def suggests_beginning(name: str) -> bool:
    """Whether it names the time at which a user, a campaign or the like began."""
    return matches(_BEGINNING, name) or matches(JOINED, name)


def duration_unit(name: str) -> str:
    """The unit that a name mentions, such as "1m" for `delay_minutes`, or ""."""
    for pattern, unit in _DURATION_UNITS:
        if re.search(rf"\b({pattern})\b", words(name)):
            return unit
    return ""


def stems(name: str) -> set[str]:
    """The beginnings of its longer words, so that `refunded_at` and `refund_amount` share one."""
    found = {word.removesuffix("s")[:5] for word in words(name).split() if len(word) > 3}
    return found - {"date", "time", "times", "datet"}

"""Time fails closed: what a row may see, and what is asked where the data cannot tell."""

import re
import shlex

import numpy as np
import pandas as pd
import pytest

from tfcomp.core.errors import InputError
from tfcomp.tasks.tables.as_of import NEVER
from tfcomp.tasks.tables.builder import Builder
from tfcomp.tasks.tables.candidates import Candidates
from tfcomp.tasks.tables.job import prepare
from tfcomp.tasks.tables.settings import TableSettings

ROWS = 400
USERS = np.arange(ROWS)
DAYS = pd.Series(pd.Timestamp("2023-01-01") + pd.to_timedelta(USERS, "D"))
Y = np.random.default_rng(0).integers(0, 2, ROWS)
NOISE = np.random.default_rng(1).normal(size=ROWS).round(3)
MAIN = pd.DataFrame({"user_id": USERS, "date": DAYS, "y": Y})


def days(count):
    return pd.to_timedelta(count, "D")


@pytest.fixture
def seen(tmp_path):
    """Writes a job, and returns its first features by name, in the order of time."""

    def build(tables, main=MAIN, **flags):
        (tmp_path / "tables").mkdir(exist_ok=True)
        main.to_csv(tmp_path / "train.csv", index=False)
        for name, table in tables.items():
            path = tmp_path / "tables" / f"{name}.csv"
            path.parent.mkdir(parents=True, exist_ok=True)
            table.to_csv(path, index=False)
        given = {
            "tables": tmp_path / "tables",
            "labels": tmp_path / "train.csv",
            "time_column": "date",
        }
        data = prepare(TableSettings(**given | flags)).data
        features, x = Builder(data.database, data.labels).matrix(
            Candidates(data.database, NEVER, False).basic()
        )
        return dict(zip(map(str, features), x.T, strict=True))

    return build


def answers(question):
    """The flags that a question offers."""
    offered = re.findall(r"--(\w+)=('[^']*'|\S*[^\s.,;])", str(question.value))
    return [{name: shlex.split(value)[0]} for name, value in offered]


def orders(spell, before=5, after=5):
    """One order before each row, and for the positive rows another after it."""
    when = pd.concat([DAYS - days(before), (DAYS + days(after))[Y == 1]], ignore_index=True)
    return pd.DataFrame({"user_id": [*USERS, *USERS[Y == 1]], **spell(when.dt), "amount": 9.5})


def since(when, start):
    return (when.normalize() - pd.Timestamp(start)).dt.days


SPELLINGS = {
    "date key": lambda t: {"OrderDateKey": t.strftime("%Y%m%d")},
    "any name": lambda t: {"x7": t.strftime("%Y%m%d")},
    "hours too": lambda t: {"x7": t.strftime("%Y%m%d%H%M")},
    "seconds": lambda t: {"x7": since(t, "1970") * 86_400},
    "nanoseconds": lambda t: {"x7": since(t, "1970") * 86_400 * 10**9},
    "spreadsheet": lambda t: {"Datum": since(t, "1899-12-30")},
    "an event's name": lambda t: {"placed": since(t, "1899-12-30")},
    "unix days": lambda t: {"day": since(t, "1970")},
    "short years": lambda t: {"x7": t.strftime("%d/%m/%y")},
    "short years first": lambda t: {"x7": t.strftime("%y-%m-%d")},
    "six digits": lambda t: {"order_date": t.strftime("%y%m%d")},
    "three columns": lambda t: {"Jahr": t.year, "Monat": t.month, "Tag": t.day},
    "month names": lambda t: {
        "order_year": t.year,
        "order_month": t.strftime("%b"),
        "order_day": t.day,
    },
}
PERIODS = {
    "weeks": lambda t: {"x7": t.strftime("%G-W%V")},
    "week numbers": lambda t: {"week": t.strftime("%G%V")},
    "year and week": lambda t: {"year": t.strftime("%G"), "week": t.strftime("%V")},
    "months": lambda t: {"period": t.strftime("%Y%m")},
    "year.month": lambda t: {"x7": t.strftime("%Y.%m")},
    "year.month as a float": lambda t: {"x7": t.strftime("%Y.%m").astype(float)},
    "year.month without zeros": lambda t: {"x7": t.year.astype(str) + "." + t.month.astype(str)},
    "Jan-23": lambda t: {"x7": t.strftime("%b-%y")},
    "23 January": lambda t: {"x7": t.strftime("%y %B")},
    "quarters": lambda t: {"x7": t.to_period("Q").astype(str)},
    "year and quarter": lambda t: {"year": t.year, "quarter": "Q" + t.quarter.astype(str)},
    "years": lambda t: {"year": t.year},
}


@pytest.mark.parametrize("name", SPELLINGS)
def test_a_day_in_any_spelling_dates_its_table(seen, name):
    features = seen({"orders": orders(SPELLINGS[name])})
    assert (features["count of orders"] == 1).all()
    np.testing.assert_allclose(features["seconds since the last of orders"], 4 * 86_400, atol=1)


@pytest.mark.parametrize("name", PERIODS)
def test_a_period_is_seen_once_it_is_over(seen, name):
    assert (
        seen({"orders": orders(PERIODS[name], before=370, after=0)})["count of orders"] == 1
    ).all()


UNREAD = {
    "2023.1 for both January and October": lambda t: (
        t.year.astype(str) + "." + t.month.astype(str)
    ).astype(float),
    "quarters as decimals": lambda t: t.year + t.quarter / 10,
    "fractions of years": lambda t: t.year + (t.quarter - 1) / 4,
    "1Q23": lambda t: t.quarter.astype(str) + t.strftime("Q%y"),
    "Jan 05": lambda t: t.strftime("%b %d"),
    **{
        pattern: lambda t, pattern=pattern: t.strftime(pattern)
        for pattern in ("%m/%y", "%y-%m", "%y%m", "%m.%Y", "%d%m%Y", "%m%d%y", "%yW%V", "%m/%d")
    },
}


@pytest.mark.parametrize("name", UNREAD)
def test_a_period_that_cannot_be_read_is_asked_about(seen, name):
    with pytest.raises(InputError, match=r"orders.csv: is 'x7' .* a time\?"):
        seen({"orders": orders(lambda t: {"x7": UNREAD[name](t)}, before=370)})


def test_a_date_in_the_names_of_files(seen):
    table = orders(lambda t: {"month": t.strftime("%Y-%m")}, before=40)
    parts = {
        f"orders/{month}": part.drop(columns="month") for month, part in table.groupby("month")
    }
    assert (seen(parts)["count of orders"] == 1).all()


def test_day_numbers_on_the_rows_own_clock(seen):
    table = orders(lambda t: {"payment_day": since(t, "2023")})
    assert (seen({"orders": table}, MAIN.assign(date=USERS))["count of orders"] == 1).all()


def test_day_zero_may_mean_not_yet(seen):
    users = pd.DataFrame({"user_id": USERS, "cancel_day": (USERS + 5) * Y, "size": NOISE})
    features = seen({"users": users}, MAIN.assign(date=USERS))
    assert np.isnan(features["seconds since users.cancel_day"]).all()
    assert not np.isnan(features["users.size"]).any()


def test_the_rows_own_time_may_be_in_parts(seen):
    main = MAIN.drop(columns="date").assign(year=DAYS.dt.year, month=DAYS.dt.month, day=DAYS.dt.day)
    assert (
        seen({"orders": orders(SPELLINGS["date key"])}, main, time_column=None)["count of orders"]
        == 1
    ).all()


@pytest.mark.parametrize(("column", "start"), [("payment_day", "2023"), ("x7", "1899-12-30")])
def test_numbers_that_may_be_days_are_asked_about(seen, column, start):
    tables = {"orders": orders(lambda t: {column: since(t, start)})}
    with pytest.raises(InputError, match=f"orders.csv: is '{column}'") as question:
        seen(tables)
    dated, timeless = answers(question)
    assert (seen(tables, **dated)["count of orders"] == 1).all()
    with pytest.raises(InputError, match="having rows here alone predicts 'y'"):
        seen(tables, **timeless)


def test_measurements_are_not_times(seen):
    users = pd.DataFrame(
        {"user_id": USERS, "birth_year": 1950 + USERS % 50, "days_active": USERS % 90}
    )
    users = users.assign(lead_time=USERS % 7, salary=20_000 + 150 * USERS, day_of_week=USERS % 7)
    users = users.assign(billing_day=1 + USERS % 28, width_mm=USERS % 97, created_by=USERS % 9)
    users["model_year"] = 2022 + USERS % 4
    users["price"] = 1500.25 + 2 * USERS
    features = seen({"users": users})
    for column in users.columns[1:]:
        assert (features[f"users.{column}"] == users[column]).all()


def test_a_time_of_the_user_does_not_date_the_users_orders(seen):
    table = orders(lambda t: {"created": "2020-01-01", "paid": t.strftime("%F")})
    assert (seen({"orders": table})["count of orders"] == 1).all()


def test_two_times_that_may_each_date_a_row_are_asked_about(seen):
    tables = {"orders": orders(lambda t: {"a": t.normalize() - days(30), "b": t.normalize()})}
    with pytest.raises(InputError, match="which time says when a row came to be") as question:
        seen(tables)
    assert (seen(tables, **answers(question)[1])["count of orders"] == 1).all()


def tickets(closed):
    """Two a user. The later one is open at the row's time, and its rating will tell the target."""
    opened = pd.concat([DAYS - days(30), DAYS - days(2)], ignore_index=True)
    table = pd.DataFrame(
        {"user_id": [*USERS, *USERS], "opened": opened, "size": [*NOISE, *NOISE[::-1]]}
    )
    return table.assign(closed=closed(opened + days(6)), rating=[*np.full(ROWS, 3), *(1 + 4 * Y)])


@pytest.mark.parametrize("not_yet", ["", "9999-12-31", "1900-01-01", "0000-00-00"])
def test_what_is_blank_until_a_later_time_is_hidden_until_then(seen, not_yet):
    pending = np.arange(2 * ROWS) > 2 * ROWS - 40
    table = tickets(lambda t: t.dt.strftime("%F").mask(pending, not_yet))
    features = seen({"tickets": table.assign(rating=table.rating.mask(pending))})
    assert (features["count of tickets"] == 2).all() and (
        features["mean tickets.rating"] == 3
    ).all()
    assert np.isnan(features["latest tickets.rating"]).all()
    assert np.isnan(features["seconds since latest tickets.closed"]).all()
    np.testing.assert_allclose(features["latest tickets.size"], NOISE[::-1], rtol=1e-6)


def test_without_blanks_a_column_that_matters_is_asked_about(seen):
    tables = {"tickets": tickets(lambda t: t)}
    with pytest.raises(
        InputError, match=r"tickets.csv: may 'rating' be used .* 'closed'"
    ) as question:
        seen(tables)
    at_once, later = answers(question)
    assert (seen(tables, **at_once)["latest tickets.rating"] == 1 + 4 * Y).all()
    assert (seen(tables, **later)["mean tickets.rating"] == 3).all()


def test_a_delay_is_known_when_it_is_over(seen):
    planned = pd.concat([DAYS - days(3), DAYS - pd.Timedelta(minutes=50)], ignore_index=True)
    trips = pd.DataFrame(
        {"user_id": [*USERS, *USERS], "time": planned, "delay": [*np.zeros(ROWS), *(20 + 60 * Y)]}
    )
    with pytest.raises(InputError, match=r"trips.csv: from when may 'delay' be used") as question:
        seen({"trips": trips})
    assert (
        seen({"trips": trips}, **answers(question)[0])["greatest trips.delay"] == 20 * (1 - Y)
    ).all()
    with_unit = seen({"trips": trips.rename(columns={"delay": "delay_minutes"})})
    assert (with_unit["greatest trips.delay_minutes"] == 20 * (1 - Y)).all()


@pytest.mark.parametrize("zone", ["Asia/Tokyo", "+09:00"])
def test_times_with_and_without_a_zone(seen, zone):
    main = MAIN.assign(date=DAYS + pd.Timedelta(hours=12))
    tables = {"orders": orders(lambda t: {"time": t.strftime("%F 05:00:00Z")}, after=0)}
    with pytest.raises(InputError, match=r"'time' in .*orders.csv have a zone.*--time_zone"):
        seen(tables, main)
    assert (seen(tables, main, time_zone=zone)["count of orders"] == 1).all()
    assert (seen(tables, main, time_zone="UTC")["count of orders"] == 1 + Y).all()


def test_a_campaign_is_seen_on_its_first_day(seen):
    campaigns = pd.DataFrame(
        {"campaign_id": USERS[:200], "start": DAYS[::2].values, "budget": NOISE[:200]}
    )
    campaigns["end"] = campaigns.start + days(9)
    features = seen({"campaigns": campaigns}, MAIN.assign(campaign_id=USERS // 2))
    np.testing.assert_allclose(features["campaigns.budget"], NOISE[USERS // 2], rtol=1e-6)


def test_what_happens_on_the_rows_day_is_not(seen):
    features = seen({"calls": pd.DataFrame({"user_id": USERS, "date": DAYS, "minutes": NOISE + Y})})
    assert np.isnan(features["calls.minutes"]).all()


@pytest.mark.parametrize(
    ("column", "values"),
    [
        ("x", 3 * Y),
        ("n_refunds", Y + (NOISE > 0)),
        ("note", np.where(Y & (NOISE > 0), "left", None)),
    ],
)
def test_an_undated_column_that_gives_the_target_away_is_asked_about(seen, column, values):
    tables = {"users": pd.DataFrame({"user_id": USERS, "size": NOISE + Y, column: values})}
    with pytest.raises(InputError, match=f"users.csv: '{column}' alone predicts 'y'") as question:
        seen(tables)
    ignore, keep = answers(question)
    assert not any(column in name for name in seen(tables, **ignore))
    assert {"users.size", f"users.{column}"} <= seen(tables, **keep).keys()


def test_so_is_one_of_the_rows_own_unless_the_test_rows_lack_it(seen, tmp_path):
    main = MAIN.assign(refund=Y * 9.5)
    with pytest.raises(InputError, match=r"train.csv: 'refund' alone .*--ignore=main.refund"):
        seen({}, main)
    MAIN.drop(columns="y").to_csv(tmp_path / "test.csv", index=False)
    assert "refund" not in seen({}, main, test_rows=tmp_path / "test.csv")


def test_a_users_last_visit_is_left_out(seen):
    users = pd.DataFrame({"user_id": USERS, "last_visit": DAYS + days(20 * Y - 10), "size": NOISE})
    features = seen({"users": users})
    assert (
        not any("last_visit" in name for name in features)
        and not np.isnan(features["users.size"]).any()
    )


def buys_within(horizon, every):
    buys = np.random.default_rng(0).random((40, 900)) < 0.7 / horizon
    rows = [
        (u, d, int(buys[u, d : d + horizon].any()))
        for d in range(0, 30 * every, every)
        for u in range(40)
    ]
    table = pd.DataFrame(rows, columns=["user_id", "date", "y"])
    return table.assign(date=pd.Timestamp("2023-01-01") + days(table.date))


@pytest.mark.parametrize(("horizon", "every"), [(10, 1), (28, 7)])
def test_labels_of_overlapping_windows_are_asked_about(seen, horizon, every):
    with pytest.raises(InputError, match="How long does a label take") as question:
        seen({}, buys_within(horizon, every))
    suggested, at_once = answers(question)
    assert horizon / 2 <= int(suggested["label_delay"][:-1]) <= 2 * horizon
    assert seen({}, buys_within(horizon, every), **at_once)


def test_labels_in_a_side_table_wait_as_long_as_the_rows_own(seen):
    earlier = pd.DataFrame({"user_id": [*USERS, *USERS], "y": [*np.zeros(ROWS), *Y], "size": 1})
    earlier["date"] = pd.concat([DAYS - days(40), DAYS - days(3)], ignore_index=True)
    assert (seen({"earlier": earlier}, label_delay="30d")["greatest earlier.y"] == 0).all()


def test_labels_of_separate_windows_are_not_and_a_name_may_give_the_delay(seen, tmp_path):
    assert seen({}, buys_within(7, 7))
    buys_within(10, 1).rename(columns={"y": "buys_10d"}).to_csv(tmp_path / "named.csv", index=False)
    settings = TableSettings(
        tables=tmp_path / "tables", labels=tmp_path / "named.csv", target="buys_10d"
    )
    assert prepare(settings).config.label_delay == 10 * 86_400

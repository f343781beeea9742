import math
from datetime import date, datetime, timedelta, timezone
from fractions import Fraction

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from foldedtensor.loading.loader import reader

from .routes import by_both_routes, read

UNITS = {
    unit: int(np.timedelta64(1, unit) // np.timedelta64(1, "ns"))
    for unit in ("W", "D", "h", "m", "s", "ms", "us", "ns")
}
EPOCH, PARIS = datetime(1970, 1, 1), timezone(timedelta(hours=1))
MOMENTS = st.datetimes(datetime(1700, 1, 1), datetime(2250, 1, 1))
SINCE = {
    pa.timestamp("us"): (MOMENTS, lambda t: t - EPOCH),
    pa.timestamp("ns"): (MOMENTS, lambda t: t - EPOCH),
    pa.timestamp("us", "+01:00"): (
        st.builds(
            lambda t, zone: t.replace(tzinfo=zone), MOMENTS, st.sampled_from([PARIS, timezone.utc])
        ),
        lambda t: t - EPOCH.replace(tzinfo=timezone.utc),
    ),
    pa.date32(): (MOMENTS.map(datetime.date), lambda t: t - EPOCH.date()),
    pa.date64(): (MOMENTS.map(datetime.date), lambda t: t - EPOCH.date()),
    pa.duration("us"): (MOMENTS.map(lambda t: t - EPOCH), lambda t: t),
}


@settings(max_examples=100)
@given(
    st.sampled_from(list(SINCE)),
    st.sampled_from(list(UNITS)),
    st.sampled_from([None, torch.float64]),
    st.data(),
)
def test_times_become_counts(kind, unit, dtype, data):
    times, since = SINCE[kind]
    rows = data.draw(st.lists(st.lists(times, max_size=4), max_size=3))

    def count(time):
        exact = Fraction(since(time) // timedelta(microseconds=1) * 1000, UNITS[unit])
        return float(exact) if dtype else math.floor(exact)

    expected = [list(map(count, row)) for row in rows]
    zone = ", UTC" if getattr(kind, "tz", None) else ""
    assert by_both_routes(rows, pa.list_(kind), 2, unit=unit + zone, dtype=dtype) == expected
    series = [pa.array(row, kind).to_pandas(date_as_object=False) for row in rows]
    for others in (series, [s.to_numpy() for s in series], [list(s) for s in series]):
        assert read(others, 2, unit=unit + zone, dtype=dtype) == expected


@pytest.mark.parametrize("tick", ["Y", "M", "3M", "W", "D", "25s", "ns"])
def test_numpy_units(tick):
    times = np.array([-2001, -1, 0, 1, 14, 530]).astype(f"M8[{tick}]")
    expected = times.astype("M8[s]").astype(int).tolist()
    swapped = times.astype(times.dtype.newbyteorder())
    rows = [times, list(times), swapped, times.repeat(2)[::2], [np.array(t) for t in times]]
    assert read(rows, 2, unit="s") == [expected] * len(rows)
    assert read(times.reshape(3, 2), 1, unit="s") == [expected[i : i + 2] for i in (0, 2, 4)]


def test_extremes():
    assert read([pd.Timestamp(1), np.datetime64(2, "ns")], 1, unit="ns") == [1, 2]
    assert read([pd.Timedelta(-1), timedelta.max], 1, unit="D") == [-1, timedelta.max.days]
    assert read([date.min, datetime.max], 1, unit="D") == [-719162, 2932896]
    assert "x[0] is more 'ns' than int64" in by_both_routes([date.max], pa.date32(), 1, unit="ns")
    error = by_both_routes([date(2000, 1, 1)], pa.date32(), 1, unit="D", dtype=torch.int8)
    assert error == "x[0] is 10957, which int8 cannot hold"
    for time in (np.timedelta64(1, "M"), np.datetime64(1, "ps")):
        assert "convert it with astype" in read([time], 1, unit="s")


def test_not_a_time_is_missing():
    array = np.array(["1970-01-02", "NaT"], "M8[D]")
    rows = [array, list(array), pd.Series(array), [date(1970, 1, 2), pd.NaT], pa.array(array)]
    assert read(rows, 2, unit="h", missing=-1) == [[24, -1]] * len(rows)
    assert read(rows, 2, unit="h", missing=EPOCH) == [[24, 0]] * len(rows)
    assert read(rows, 2, unit="h") == "x[0][1] is NaT; pass missing= to fill it in"
    assert math.isnan(read([None], 1, unit="h", missing=math.nan, dtype=torch.float32)[0])
    assert "so is missing=" in read([None], 1, unit="h", missing=pd.NaT)


def test_kinds_of_time_do_not_mix():
    zoned = EPOCH.replace(tzinfo=PARIS)
    error = by_both_routes([zoned], pa.timestamp("s", "+01:00"), 1, unit="s")
    assert error.startswith("x[0] is a time with a zone") and "unit='s, UTC'" in error
    assert "without a zone" in by_both_routes([EPOCH], pa.timestamp("s"), 1, unit="s, UTC")
    assert "x[1] is a time with a zone" in read([EPOCH, pd.Timestamp(zoned)], 1, unit="s")
    assert "x[1] is a time without" in read([zoned, np.datetime64(0, "s")], 1, unit="s, UTC")
    assert "x[1] is a duration" in read([EPOCH, timedelta(1)], 1, unit="s")


def test_spans_of_times():
    options = {"unit": "h", "pair_keys": ("begin", "end")}
    span = {"begin": EPOCH, "end": datetime(1970, 1, 2)}
    assert by_both_routes([[span]], None, 2, **options) == [[[0, 24]]]
    assert by_both_routes([{k: [t] for k, t in span.items()}], None, 2, **options) == [[[0, 24]]]
    assert "x[0][0][0] is 1" in by_both_routes([[{"begin": 1, "end": 2}]], None, 2, **options)


def test_only_times_are_counted():
    for leaf, kind in ((5, pa.int64()), ("2020-01-01", pa.string())):
        assert "a datetime or a duration is expected" in by_both_routes([leaf], kind, 1, unit="s")
    assert by_both_routes([EPOCH], pa.timestamp("s"), 1) == [EPOCH]
    for unit in ("days", "Y", "s, CET", 5):
        with pytest.raises(ValueError, match="'W', 'D', 'h', 'm', 's', 'ms', 'us', 'ns'"):
            reader("x", unit=unit)

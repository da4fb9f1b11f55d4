"""Each query as DuckDB SQL, which gives the expected answer, and as Flink SQL.

Both read the table `bids`. In DuckDB its `rowid` is the order of arrival, which settles ties as the flows do. In Flink
`timed` is the same with a watermark, kept apart so that the other queries need not read the time.
"""

from dataclasses import dataclass


@dataclass(frozen=True)
class Query:
    title: str
    duckdb: str
    flink: str
    # What Nexmark's definition uses and the flow language lacks.
    missing: str | None = None
    # The part of weir's `answer` that is the same in every run.
    compared: str = "from answer"


def _same(title: str, sql: str) -> Query:
    return Query(title, sql, sql)


def _banded(aggregate: str, name: str) -> str:
    bands = {"low": "price < 10000", "middle": "price >= 10000 and price < 1000000", "high": "price >= 1000000"}
    parts = [f"{aggregate} filter (where {test}) as {band}_{name}" for band, test in bands.items()]
    return ", ".join([f"{aggregate} as {name}", *parts])


COLUMNS = "auction, bidder, price, channel, url, date_time, extra"
BIDS = _banded("count(*)", "bids")
REPORT = f"{BIDS}, {_banded('count(distinct bidder)', 'bidders')}, {_banded('count(distinct auction)', 'auctions')}"
DUCKDB_DAY, FLINK_DAY = "strftime(date_time, '%Y-%m-%d')", "date_format(date_time, 'yyyy-MM-dd')"
CALCULATION = """
    select auction, bidder, 0.908 * price as price,
      case when hour(date_time) between 8 and 18 then 'dayTime'
           when hour(date_time) <= 6 or hour(date_time) >= 20 then 'nightTime' else 'otherTime' end as time_of_day,
      date_time, extra, {cs} as cs
    from bids where 0.908 * price > 1000000 and 0.908 * price < 50000000"""
CHANNEL_ID = """
    select * from (
      select auction, bidder, price, channel,
        case lower(channel) when 'apple' then '0' when 'google' then '1' when 'facebook' then '2' when 'baidu' then '3'
          else {from_url} end as channel_id
      from bids)
    where channel_id is not null"""
ID_IN_URL = "regexp_extract(url, '(&|^)channel_id=([^&]*)', 2)"

QUERIES = {
    "q0": _same("pass through", "select auction, bidder, price, date_time, extra from bids"),
    "q1": _same("currency conversion", "select auction, bidder, 0.908 * price as price, date_time, extra from bids"),
    "q2": _same("selection", "select auction, price from bids where mod(auction, 123) = 0"),
    "q5": Query(
        "hot items",
        """select auction, count(*) as bids
           from (select auction, epoch_ms(date_time::timestamp) // 2000 - back as hop from bids, range(5) t(back))
           group by hop, auction qualify rank() over (partition by hop order by count(*) desc) = 1""",
        """select auction, bids from (
             select *, row_number() over (partition by window_start, window_end order by bids desc) as place from (
               select window_start, window_end, auction, count(*) as bids
               from table(hop(table timed, descriptor(date_time), interval '2' second, interval '10' second))
               group by window_start, window_end, auction))
           where place <= 1""",
    ),
    "q7": Query(
        "highest bid",
        """select auction, bidder, price, date_time, extra from bids
           qualify price = max(price) over (partition by epoch_ms(date_time::timestamp) // 10000)""",
        """select auction, bidder, price, date_time, extra from (
             select auction, bidder, price, date_time, extra,
               row_number() over (partition by window_start, window_end order by price desc) as place
             from table(tumble(table timed, descriptor(date_time), interval '10' second)))
           where place <= 1""",
    ),
    "q11": Query(
        "user sessions",
        """select bidder, min(date_time) as window_start, max(date_time) + interval 10 second as window_end,
             count(*) as bids
           from (select *, count(*) filter (where pause > interval 10 second) over by_time as visit
                 from (select bidder, date_time,
                         date_time - lag(date_time) over (partition by bidder order by date_time) as pause from bids)
                 window by_time as (partition by bidder order by date_time))
           group by bidder, visit""",
        """select bidder, window_start, window_end, count(*) as bids
           from table(session(table timed partition by bidder, descriptor(date_time), interval '10' second))
           group by bidder, window_start, window_end""",
    ),
    "q12": Query(
        "processing-time windows",
        "select bidder, count(*) as bids from bids group by bidder",
        """with arrived as (select bidder, proctime() as arrival from bids)
           select bidder, window_start, window_end, count(*) as bids
           from table(tumble(table arrived, descriptor(arrival), interval '10' second))
           group by bidder, window_start, window_end""",
        compared="select bidder, sum(bids) as bids from answer group by bidder",
    ),
    "q13": Query(
        "side input",
        "select auction, bidder, price, date_time, value from bids join side on auction % 10000 = key",
        """select auction, bidder, price, date_time, `value`
           from bids, lateral table(side_value(mod(auction, cast(10000 as bigint)))) as side(`value`)""",
    ),
    "q14": Query(
        "calculation",
        CALCULATION.format(cs="len(string_split(extra, 'c')) - 1"),
        CALCULATION.format(cs="count_letter(extra, ascii('c'))"),
        missing="user-defined functions: built-in ones count the letter",
    ),
    "q15": Query(
        "bidding statistics",
        f"select {DUCKDB_DAY} as day, {REPORT} from bids group by all",
        f"select {FLINK_DAY} as `day`, {REPORT} from bids group by {FLINK_DAY}",
    ),
    "q16": Query(
        "channel statistics",
        f"""select channel, {DUCKDB_DAY} as day, max(strftime(date_time, '%H:%M')) as minute, {REPORT}
            from bids group by all""",
        f"""select channel, {FLINK_DAY} as `day`, max(date_format(date_time, 'HH:mm')) as `minute`, {REPORT}
            from bids group by channel, {FLINK_DAY}""",
    ),
    "q17": Query(
        "auction statistics",
        f"""select auction, {DUCKDB_DAY} as day, {BIDS}, min(price) as lowest, max(price) as highest,
              sum(price) // count(*) as mean, sum(price) as total
            from bids group by all""",
        f"""select auction, {FLINK_DAY} as `day`, {BIDS}, min(price) as lowest, max(price) as highest,
              avg(price) as mean, sum(price) as total
            from bids group by auction, {FLINK_DAY}""",
    ),
    "q18": Query(
        "last bid",
        "from bids qualify row_number() over (partition by bidder, auction order by date_time desc, rowid desc) = 1",
        f"""select {COLUMNS} from (
              select *, row_number() over (partition by bidder, auction order by date_time desc) as place from timed)
            where place = 1""",
    ),
    "q19": Query(
        "top prices",
        """select *, row_number() over (partition by auction order by price desc, rowid) as rank
           from bids qualify rank <= 10""",
        """select * from (select *, row_number() over (partition by auction order by price desc) as `rank` from bids)
           where `rank` <= 10""",
    ),
    "q21": Query(
        "channel id", CHANNEL_ID.format(from_url=f"nullif({ID_IN_URL}, '')"), CHANNEL_ID.format(from_url=ID_IN_URL)
    ),
    "q22": Query(
        "URL directories",
        """select auction, bidder, price, channel,
             split_part(url, '/', 4) as dir1, split_part(url, '/', 5) as dir2, split_part(url, '/', 6) as dir3
           from bids""",
        """select auction, bidder, price, channel,
             split_index(url, '/', 3) as dir1, split_index(url, '/', 4) as dir2, split_index(url, '/', 5) as dir3
           from bids""",
    ),
}

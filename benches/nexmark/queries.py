"""Each query as DuckDB SQL, which gives the expected answer, and as Flink SQL.

Most read the table `bids`. In DuckDB its `rowid` is the order of arrival, which settles ties as the flows do. In Flink
`timed` is the same with a watermark, kept apart so that the other queries need not read the time.

The joins of several kinds of event read the views `person`, `auction` and `bid` of one table, as Nexmark's own do. In
DuckDB `bid_arrival` is the order of arrival. In Flink `timed_person` and so on have a watermark.
"""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class FlinkForm:
    """One way to run a query on Flink. Each is timed, and the fastest counts."""

    sql: str
    mini_batch: bool = True


@dataclass(frozen=True)
class Query:
    title: str
    duckdb: str
    flink: str
    # What Nexmark's definition uses and the flow language lacks.
    missing: str | None = None
    # The part of weir's `answer` that is the same in every run.
    compared: str = "from answer"
    # The data set of the `nexmark` source that the flow reads.
    reads: Literal["bids", "all"] = "bids"
    # Another way to write the query for Flink, which keeps less state.
    flink_alternative: str | None = None
    # Flink's mini-batches may slow down a join of two logs, since they have no changes to fold there.
    has_plain_join: bool = False
    # The key of an answer whose rows change. Flink may replace a row without taking the old one back.
    key: str | None = None

    @property
    def flink_forms(self) -> list[FlinkForm]:
        forms = [FlinkForm(self.flink)]
        if self.has_plain_join:
            forms.append(FlinkForm(self.flink, mini_batch=False))
        if self.flink_alternative is not None:
            forms.append(FlinkForm(self.flink_alternative))
        return forms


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

WITHOUT_JOINS = {
    "q0": _same("pass through", "select auction, bidder, price, date_time, extra from bids"),
    "q1": _same("currency conversion", "select auction, bidder, 0.908 * price as price, date_time, extra from bids"),
    "q2": _same("selection", "select auction, price from bids where mod(auction, 123) = 0"),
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

LOCAL_ITEMS = """
    select name, city, state, a.id from auction a join person p on a.seller = p.id
    where category = 10 and state in ('OR', 'ID', 'CA')"""
BIDS_WHILE_OPEN = "auction a join {bids} b on a.id = b.auction and b.date_time between a.date_time and a.expires"
AVERAGE_PRICE = f"""
    select category, {{mean}} as mean
    from (select category, max(price) as winning from {BIDS_WHILE_OPEN.format(bids="bid")} group by a.id, category)
    group by category"""
HOT_ITEMS = """
    with counts as ({counts})
    select auction, bids
    from counts c
    join (select window_start, window_end, max(bids) as most from counts group by window_start, window_end) p
      on c.window_start = p.window_start and c.window_end = p.window_end and bids >= most"""
HIGHEST_BID = """
    select auction, bidder, price, date_time, extra from {bids} join ({peaks}) peaks
      on price = highest and date_time between closed - interval '10' second and closed"""
NEW_USERS = """
    select id, name, p.window_start as start_time
    from (select id, name, window_start, window_end from {people} group by id, name, window_start, window_end) p
    join (select seller, window_start, window_end from {auctions} group by seller, window_start, window_end) a
      on id = seller and p.window_start = a.window_start and p.window_end = a.window_end"""
# Without the inner `select` of bids, Flink would store their channels and URLs too.
WINNING_BIDS = f"""
    select id, item_name, description, initial_bid, reserve, date_time, expires, seller, category, extra,
      auction, bidder, price, bid_time, bid_extra
    from (select a.*, b.auction, bidder, price, b.date_time as bid_time, b.extra as bid_extra,
            row_number() over (partition by a.id order by price desc, b.date_time{{ties}}) as place
          from {BIDS_WHILE_OPEN.format(bids="(select auction, bidder, price, date_time, extra{ties} from bid)")})
    where place <= 1"""
OF_AUCTION = """item_name, description, initial_bid, reserve, a.date_time as auction_time, expires, seller, category,
      a.extra as auction_extra"""
WITH_AUCTIONS = f"""
    select b.auction, bidder, price, channel, url, b.date_time as bid_time, b.extra as bid_extra, {OF_AUCTION}
    from bid b join auction a on b.auction = a.id where category = 10"""
WITH_PEOPLE_AND_AUCTIONS = f"""
    select bidder, price, channel, url, b.extra as bid_extra,
      p.id as person_id, name, email_address, credit_card, city, state, p.extra as person_extra, {OF_AUCTION}
    from bid b join person p on p.id = b.bidder join auction a on a.seller = b.bidder"""


def _duckdb_tumble(table: str) -> str:
    return f"""(select *, time_bucket(interval 10 second, date_time) as window_start,
                  window_start + interval 10 second as window_end from {table})"""


def _flink_tumble(table: str) -> str:
    return f"table(tumble(table {table}, descriptor(date_time), interval '10' second))"


WITH_JOINS = {
    "q3": Query("local item suggestion", LOCAL_ITEMS, LOCAL_ITEMS, reads="all", has_plain_join=True),
    "q4": Query(
        "average price for a category",
        AVERAGE_PRICE.format(mean="sum(winning) // count(*)"),
        AVERAGE_PRICE.format(mean="avg(winning)"),
        reads="all",
        key="category",
        has_plain_join=True,
    ),
    "q5": Query(
        "hot items",
        HOT_ITEMS.format(
            counts="""select auction, time_bucket(interval 2 second, date_time) - to_seconds(2 * back) as window_start,
                        window_start + interval 10 second as window_end, count(*) as bids
                      from bids, range(5) t(back) group by all"""
        ),
        HOT_ITEMS.format(
            counts="""select auction, window_start, window_end, count(*) as bids
                      from table(hop(table timed, descriptor(date_time), interval '2' second, interval '10' second))
                      group by auction, window_start, window_end"""
        ),
    ),
    "q7": Query(
        "highest bid",
        HIGHEST_BID.format(
            bids="bids",
            peaks=f"select window_end as closed, max(price) as highest from {_duckdb_tumble('bids')} group by all",
        ),
        HIGHEST_BID.format(
            bids="timed",
            peaks=f"""select window_end as closed, max(price) as highest from {_flink_tumble("timed")}
                      group by window_start, window_end""",
        ),
        # Flink makes an interval join only on `window_time`, which is a millisecond before the window's end.
        flink_alternative=f"""
            select auction, bidder, price, date_time, extra from timed
            join (select window_time as last_time, max(price) as highest from {_flink_tumble("timed")}
                  group by window_start, window_end, window_time) peaks
              on price = highest
                and date_time between last_time - interval '9.999' second and last_time + interval '0.001' second""",
    ),
    "q8": Query(
        "new users",
        NEW_USERS.format(people=_duckdb_tumble("person"), auctions=_duckdb_tumble("auction")),
        NEW_USERS.format(people=_flink_tumble("timed_person"), auctions=_flink_tumble("timed_auction")),
        reads="all",
    ),
    "q9": Query(
        "winning bids",
        WINNING_BIDS.format(ties=", bid_arrival"),
        WINNING_BIDS.format(ties=""),
        reads="all",
        key="id",
        has_plain_join=True,
    ),
    "q20": Query("bids with their auctions", WITH_AUCTIONS, WITH_AUCTIONS, reads="all", has_plain_join=True),
    "q23": Query(
        "bids with people and auctions",
        WITH_PEOPLE_AND_AUCTIONS,
        WITH_PEOPLE_AND_AUCTIONS,
        reads="all",
        flink_alternative=WITH_PEOPLE_AND_AUCTIONS.replace("select", "select /*+ MULTI_JOIN(b, p, a) */", 1),
        has_plain_join=True,
    ),
}

QUERIES = WITHOUT_JOINS | WITH_JOINS

"""The model of payment_scores.flow: a logistic regression on a payment's amount and time of day.

The weights are made up for this example. They were not fitted to any data, and say nothing about real fraud.
"""

import pyarrow as pa
import pyarrow.compute as pc

INTERCEPT = -14.0
LOG_AMOUNT_WEIGHT = 2.2
NIGHT_WEIGHT = 1.5
# The night lasts from midnight until this hour, in UTC.
MORNING_HOUR = 6


def risk(amount: pa.Array, ts: pa.Array) -> pa.Array:
    """A score from 0 to 1 for each payment, or null if its amount or time is null."""
    if pc.any(pc.less(amount, 0)).as_py():
        raise ValueError("a payment's amount is negative")
    is_night = pc.less(pc.hour(ts), MORNING_HOUR).cast(pa.float64())
    weighted = pc.add(pc.multiply(pc.log1p(amount), LOG_AMOUNT_WEIGHT), pc.multiply(is_night, NIGHT_WEIGHT))
    log_odds = pc.add(weighted, INTERCEPT)
    return pc.divide(1.0, pc.add(1.0, pc.exp(pc.negate(log_odds))))

"""How precise a column of printed rates is."""

from collections.abc import Sequence
from decimal import Decimal

import numpy as np

from lrexp.traces.trace import Floats

# With this many digits a float64 comes back unchanged.
FULL_DIGITS = 17


def printed_rounding(texts: Sequence[str]) -> Floats:
    """Half a unit of each number's last place.

    Writers drop trailing zeros, so the places come from the column as a whole: its most significant digits
    or its most decimals, whichever is coarser. A spreadsheet rounds its two notations differently.
    """
    rounding = np.zeros(len(texts))
    for scientific in (False, True):
        rows = [row for row, text in enumerate(texts) if ("e" in text.lower()) == scientific]
        numbers = [Decimal(texts[row]) for row in rows]
        if not any(numbers):
            continue
        digits = max(len(number.as_tuple().digits) for number in numbers)
        last_place = min(int(number.as_tuple().exponent) for number in numbers if number)
        # A few short values, such as 0.003 and 0.0003, are as likely to be exact.
        if digits >= 3 and len(set(numbers)) >= 5:
            places = [max(n.adjusted() - digits + 1, last_place) if n else last_place for n in numbers]
            rounding[rows] = 0.5 * 10.0 ** np.array(places)
    return rounding

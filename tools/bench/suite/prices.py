"""Checks Monte Carlo prices of an option against the formula."""

import json
import math
import statistics
from pathlib import Path

from suite.setup import Failed

MARKET = ("spot", "rate", "volatility", "years")
ALLOWED_DEVIATIONS = 6


def market_of(pipeline: Path) -> list[float]:
    inputs = json.loads(pipeline.read_text())["inputs"]
    return [inputs[name]["default"] for name in MARKET]


def black_scholes(
    strike: float, spot: float, rate: float, volatility: float, years: float
) -> float:
    normal = statistics.NormalDist().cdf
    spread, strike_today = volatility * math.sqrt(years), strike * math.exp(-rate * years)
    upper = math.log(spot / strike_today) / spread + spread / 2
    return spot * normal(upper) - strike_today * normal(upper - spread)


def check_price(strike: float, price: float, error: float, market: list[float]) -> None:
    exact = black_scholes(strike, *market)
    if not abs(price - exact) <= ALLOWED_DEVIATIONS * error < exact / 5:
        raise Failed(f"a price is {price} with a standard error of {error}, and not {exact}")

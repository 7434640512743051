"""Caps on spend. An attempt reserves the most that it can cost, and is then charged what it did cost."""

from swarmgate.core.budgets.balances import POTS_MAX, UNRESERVED_POTS_MAX, Balances, PotBalance
from swarmgate.core.budgets.book import BudgetBook
from swarmgate.core.budgets.budget import LONGEST_PERIOD_SECONDS, Budget, Spender, period_of
from swarmgate.core.budgets.pots import (
    DEFAULT_PRICE_EXAMPLE,
    UNCAPPED_OUTPUT_TOKENS,
    Claim,
    Measure,
    NoPrice,
    NoRoom,
    Period,
    Pot,
    claim_on,
)

__all__ = [
    "DEFAULT_PRICE_EXAMPLE",
    "LONGEST_PERIOD_SECONDS",
    "POTS_MAX",
    "UNCAPPED_OUTPUT_TOKENS",
    "UNRESERVED_POTS_MAX",
    "Balances",
    "Budget",
    "BudgetBook",
    "Claim",
    "Measure",
    "NoPrice",
    "NoRoom",
    "Period",
    "Pot",
    "PotBalance",
    "Spender",
    "claim_on",
    "period_of",
]

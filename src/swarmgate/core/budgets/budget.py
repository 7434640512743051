"""One budget: which calls it covers, and which of its pots each of them draws on."""

import math
import time
from calendar import timegm
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import cached_property
from typing import Literal, NamedTuple

from xxhash import xxh3_64_hexdigest

from swarmgate.core.budgets.pots import Measure, Period, Pot, count_in_words
from swarmgate.core.priority import PRIORITIES, Priority

Name = Literal["team", "agent", "key", "model"]
NAMES: tuple[Name, ...] = ("team", "agent", "key", "model")  # In the order in which a label has them.
TASK_POT_SECONDS = 86_400.0
LONGEST_PERIOD_SECONDS = 31 * 86_400.0
_PERIOD_SECONDS = {"hour": 3600, "day": 86_400, "week": 7 * 86_400}
_A_MONDAY = 4 * 86_400  # The epoch began on a Thursday.


class Spender(NamedTuple):
    """The names by which a budget can cover an attempt. Any of them may be empty."""

    team: str = ""
    agent: str = ""
    key: str = ""
    model: str = ""  # The provider/model that serves it.


def is_pattern(name: str) -> bool:
    return any(sign in name for sign in "*?[")


@dataclass(frozen=True)
class Budget:
    """One entry of the config's `budgets`, for one measure. Its agent, key, team and model are patterns."""

    measure: Measure
    cap: float
    per: Period
    agent: str | None = None
    key: str | None = None
    priority: Priority | None = None
    each: bool = False
    enforce: bool = True
    warn_at: float | None = None
    team: str | None = None
    model: str | None = None

    # Whom it covers

    def covers_key(self, team: str, key: str) -> bool:
        """A key that has no team matches no pattern of teams."""
        covers_team = self.team is None or (bool(team) and fnmatchcase(team, self.team))
        return covers_team and (self.key is None or fnmatchcase(key, self.key))

    def covers_agent(self, agent: str) -> bool:
        return self.agent is None or fnmatchcase(agent, self.agent)

    def covers_model(self, model: str) -> bool:
        """The pattern may leave out the provider."""
        if self.model is None:
            return True
        return bool(model) and (fnmatchcase(model, self.model) or fnmatchcase(model.partition("/")[2], self.model))

    def counts(self, kind: str, priority: Priority) -> bool:
        """Calls to tools and agents have no tokens, no price and no model."""
        if self.priority is not None and self.priority is not priority:
            return False
        return kind == "model" or (self.measure == "calls" and self.model is None)

    @cached_property
    def split_by(self) -> tuple[Name, ...]:
        """The names of which each value has a pot of its own.

        Beside a team, a key or an agent, a pattern of models only says which of their calls count.
        """
        if not self.each:
            return ()
        callers = tuple(name for name in NAMES if name != "model" and getattr(self, name) is not None)
        return callers or (("agent",) if self.model is None else ("model",))

    @cached_property
    def is_for_one_holder(self) -> bool:
        """Whether each of its pots is drawn on by only one team, or only one key. A task belongs to its key."""
        if self.per == "task":
            return True
        return any(name is not None and (self.each or not is_pattern(name)) for name in (self.team, self.key))

    @cached_property
    def has_few_pots(self) -> bool:
        """Whether its pots are bounded by the teams and keys there are, so that callers cannot make more."""
        return self.per != "task" and {"agent", "model"}.isdisjoint(self.split_by)

    # Its pots

    def pot(self, spender: Spender, now: float, root_task: str = "") -> Pot:
        """The pot of a spender whom it covers."""
        party = self._party(spender) if self.each else self._whole_party
        if self.per == "task":
            period = f"{spender.key}/{root_task}"
            period_label = f"task {root_task}"
            ends_at = now + TASK_POT_SECONDS
        else:
            began_at, ends_at = period_of(self.per, now)
            period = str(began_at)
            period_label = self.per
        # The cap is no part of the key, so raising a budget keeps what was spent.
        pot_key = f"{self.key_beginning}{party}|{period}"
        return Pot(pot_key, f"{self.cap_in_words} per {period_label} for {party}", self.measure, self.cap, ends_at)

    def unopened_pot(self, now: float) -> Pot:
        """Stands for all the pots that it will have, while it has none."""
        parts = self._stated_parts
        split = [f"each {name} {parts[name] or '*'}" for name in self.split_by]
        others = [f"{name} {value}" for name, value in parts.items() if value and name not in self.split_by]
        party = ", ".join(split + others) or "all calls"
        ends_at = now + TASK_POT_SECONDS if self.per == "task" else period_of(self.per, now)[1]
        label = f"{self.cap_in_words} per {self.per} for {party}"
        return Pot(self.key_beginning, label, self.measure, self.cap, ends_at)

    @cached_property
    def scope(self) -> str:
        """What it counts. Budgets with one scope have the same pots, whose keys depend on this text."""
        return ascii((self.measure, self.per, *self._stated_parts.values(), self.each))

    @cached_property
    def key_beginning(self) -> str:
        """How the keys of its pots begin. A budget with neither a team nor a model has the form of format 1."""
        if self._has_keys_of_format_1:
            return f"{self.measure}|{self.per}|{self.agent}|{self.key}|"
        return f"{self.measure}|{self.per}|#{xxh3_64_hexdigest(self.scope.encode())}|"

    def may_own(self, pot: Pot) -> bool:
        """Whether its pots have keys like this one's. Pots also come from other nodes, the ledger and older configs."""
        if not pot.key.startswith(self.key_beginning):
            return False
        if not self._has_keys_of_format_1:
            return True
        # Those keys begin alike for every priority, and with or without `each`.
        if not self.each:
            return pot.label.endswith(f" for {self._whole_party}")
        return self.priority is next((each for each in PRIORITIES if pot.label.endswith(f", priority {each!s}")), None)

    def with_own_cap(self, pot: Pot) -> Pot:
        """A pot that it owns, as it would be made now."""
        if pot.cap == self.cap:
            return pot
        label = f"{self.cap_in_words} per {pot.label.partition(' per ')[2]}"
        return Pot(pot.key, label, pot.measure, self.cap, pot.ends_at)

    @property
    def mark(self) -> float:
        """The amount at which a pot warns."""
        return math.inf if self.warn_at is None else self.warn_at * self.cap

    def has_reached_mark(self, spent: float) -> bool:
        return spent > 0 and spent >= self.mark * (1 - 1e-9)

    @cached_property
    def cap_in_words(self) -> str:
        return f"${self.cap:,g}" if self.measure == "usd" else count_in_words(self.cap, self.measure)

    @property
    def _has_keys_of_format_1(self) -> bool:
        return self.team is None and self.model is None

    @cached_property
    def _whole_party(self) -> str:
        return self._party(None)

    def _party(self, spender: Spender | None) -> str:
        """Who shares a pot. The spender's own names take the place of the patterns by which the budget is split."""
        parts = dict(self._stated_parts)
        if spender:
            for name in self.split_by:
                parts[name] = getattr(spender, name) or ("(unnamed)" if name == "agent" else "")
        return ", ".join([f"{name} {value}" for name, value in parts.items() if value is not None]) or "all calls"

    @cached_property
    def _stated_parts(self) -> dict[str, str | None]:
        priority = None if self.priority is None else str(self.priority)
        return {"team": self.team, "agent": self.agent, "key": self.key, "model": self.model, "priority": priority}


def period_of(per: Period, now: float) -> tuple[int, int]:
    """When the hour, day, week or month of `now` begins and ends, in UTC. A week begins on Monday."""
    if per == "month":
        year, month = time.gmtime(now)[:2]
        return timegm((year, month, 1, 0, 0, 0)), timegm((year + month // 12, month % 12 + 1, 1, 0, 0, 0))
    seconds = _PERIOD_SECONDS[per]
    began_at = int((now - _A_MONDAY) // seconds) * seconds + _A_MONDAY
    return began_at, began_at + seconds

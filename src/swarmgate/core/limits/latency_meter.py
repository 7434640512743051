"""Turns single answers into one figure for each round: how slow the service was, and under what load.

Each answer is compared with the usual latency of its own path, for each unit of work. So neither a slow method nor a
long answer makes the service look slow.

*Noise* is the variance of one answer's latency, relative to the mean. A noisy service needs longer rounds.
"""

import math
from dataclasses import dataclass, field

from swarmgate.core import tuning

PATHS_MAX = 64  # Any more are measured together, as one path.
_OTHER_PATHS = "other paths"
_PATH_IDLE_ROUNDS_MAX = 50
_SECONDS_MIN = 1e-6
_STEADY_NOISE = 0.1  # Differences in noise well below this do not matter.


@dataclass(frozen=True, slots=True)
class Measurement:
    """What one round showed."""

    load: float  # The mean number of calls that were running.
    log_latency: float  # It has no unit: only differences between rounds mean anything.
    variance: float  # Of `log_latency`.
    noise_growth: float  # How many times noisier the service has turned out to be than earlier rounds supposed.


@dataclass(slots=True)
class _Path:
    """One path's latencies. Each is for a unit of work, and raised to LATENCY_POWER."""

    latest: float
    usual: float = 0.0  # What it takes when `log_latency` is 0.
    answers: int = 0  # Those that `usual` rests on.
    idle_rounds: int = 0


@dataclass(slots=True)
class _Round:
    """The sums over the answers of one round."""

    begins_at: float
    answers: int = 0
    seconds: float = 0.0
    running_at_grant: int = 0
    running_at_end: int = 0
    latency: float = 0.0
    # Noise is taken from the differences between a path's successive answers, which a change of load hardly affects.
    differences: int = 0
    squared_differences: float = 0.0
    answers_by_path: dict[str, int] = field(default_factory=dict)
    latency_by_path: dict[str, float] = field(default_factory=dict)


class LatencyMeter:
    """Collects a service's answers, says when there are enough for a round, and measures the round."""

    def __init__(self) -> None:
        self.noise = 0.0  # As of the last round.
        self._paths: dict[str, _Path] = {}
        self._round = _Round(-math.inf)
        self._answer_seconds = 0.0
        self._slowness = 1.0  # The last round's latencies, as a multiple of the usual ones.
        self._noise_answers = 0

    @property
    def answers(self) -> int:
        """Those of the current round."""
        return self._round.answers

    def begin_round(self, now: float, *, settles_first: bool) -> None:
        self._round = _Round(now + self._answer_seconds if settles_first else now)

    def add(self, path: str, seconds: float, work: float, running: tuple[int, int], now: float) -> None:
        """`running` is the number of calls at this one's grant, and at its end."""
        this_round = self._round
        if now < this_round.begins_at:
            return
        seconds = max(_SECONDS_MIN, seconds)
        latency = (seconds / work) ** tuning.LATENCY_POWER
        if path not in self._paths and len(self._paths) >= PATHS_MAX:
            path = _OTHER_PATHS
        if known := self._paths.get(path):
            this_round.differences += 1
            this_round.squared_differences += (latency - known.latest) ** 2
            known.latest = latency
        else:
            self._paths[path] = _Path(latency)
        this_round.answers += 1
        this_round.seconds += seconds
        this_round.running_at_grant += running[0]
        this_round.running_at_end += running[1]
        this_round.latency += latency
        this_round.answers_by_path[path] = this_round.answers_by_path.get(path, 0) + 1
        this_round.latency_by_path[path] = this_round.latency_by_path.get(path, 0.0) + latency

    def has_enough(self, answers_min: int, slots: int, now: float) -> bool:
        this_round = self._round
        if this_round.answers < answers_min:
            return False
        noise = self._noise_so_far()
        if this_round.answers < min(tuning.ROUND_ANSWERS_MAX, noise / tuning.ROUND_ERROR**2):
            return False
        answer_times = this_round.answers / slots
        if math.isfinite(this_round.begins_at):
            # One node of several sees only its share of the answers, so the clock counts too.
            answer_times = max(answer_times, (now - this_round.begins_at) * this_round.answers / this_round.seconds)
        return answer_times >= min(tuning.ROUND_ANSWER_TIMES_MAX, tuning.ROUND_ANSWER_TIMES + noise)

    def end_round(self) -> Measurement:
        """The round must have an answer, and `begin_round` must follow."""
        this_round = self._round
        noise = self._noise_so_far()
        noise_growth = (noise + _STEADY_NOISE) / (self.noise + _STEADY_NOISE)
        self.noise = noise
        self._noise_answers = min(tuning.LATENCY_MEMORY_ANSWERS, self._noise_answers + this_round.answers)
        self._answer_seconds = this_round.seconds / this_round.answers
        self._compare_paths()
        self._update_paths()
        # A queue is met at the grant, and shared processors all along, so the load at the grant counts double.
        load = (2 * this_round.running_at_grant + this_round.running_at_end) / 3 / this_round.answers
        # While the load rises the slow calls are still out, and while it falls they are most of what comes back.
        load_change = (this_round.running_at_end - this_round.running_at_grant) / this_round.answers / load
        bias = tuning.LOAD_CHANGE_ERROR * load_change
        variance = noise * (1 / this_round.answers + bias**2) + tuning.ROUND_ERROR_MIN**2
        return Measurement(load, math.log(self._slowness) / tuning.LATENCY_POWER, variance, noise_growth)

    def _noise_so_far(self) -> float:
        this_round = self._round
        mean = this_round.latency / this_round.answers
        round_sum = this_round.squared_differences / 2 / (mean * tuning.LATENCY_POWER) ** 2
        answers = max(1, this_round.differences + self._noise_answers)
        noise = (round_sum + self.noise * self._noise_answers) / answers
        return max(noise, self.noise * tuning.NOISE_FALL_MAX)

    def _compare_paths(self) -> None:
        """The sums give slow paths the most weight, as they should, since those hold the most slots."""
        taken = 0.0
        usual = 0.0
        for name, answers in self._round.answers_by_path.items():
            if self._paths[name].answers:
                taken += self._round.latency_by_path[name]
                usual += self._paths[name].usual * answers
        if usual:
            self._slowness = taken / usual

    def _update_paths(self) -> None:
        for name, path in list(self._paths.items()):
            if answers := self._round.answers_by_path.get(name):
                earlier = min(path.answers, tuning.LATENCY_MEMORY_ANSWERS)
                path.answers = earlier + answers
                path.usual = (path.usual * earlier + self._round.latency_by_path[name] / self._slowness) / path.answers
                path.idle_rounds = 0
                continue
            path.idle_rounds += 1
            # A rare path is worth remembering, unless others need its place.
            if path.idle_rounds > _PATH_IDLE_ROUNDS_MAX and len(self._paths) >= PATHS_MAX:
                del self._paths[name]

"""Whether a failed call is worth sending again."""

RETRIES_SAVED_MAX = 10.0
RETRIES_PER_SUCCESS = 0.2


class RetryAllowance:
    """Retries as a share of successes, so that an outage is not met with three times the traffic."""

    def __init__(self) -> None:
        self._saved = RETRIES_SAVED_MAX

    def earn(self) -> None:
        self._saved = min(RETRIES_SAVED_MAX, self._saved + RETRIES_PER_SUCCESS)

    def spend(self) -> bool:
        """Take one retry, if there is one."""
        if self._saved < 1:
            return False
        self._saved -= 1
        return True

"""The random control: a share of the work is stepped or not by chance, whatever the load.

Steps happen at busy times, when the work may be harder too. Only scores whose step was left to chance can tell the
one from the other.
"""

from collections.abc import Sequence

from xxhash import xxh3_64_intdigest


def assigned_step(cluster: int, model: str, share: float, step_numbers: Sequence[int]) -> int | None:
    """None outside the control. Half of the control gets 0, which is no step, and the steps share the other half.

    It is a hash and not a draw, so that every node decides alike for all the calls of a cluster.
    """
    lot = xxh3_64_intdigest(model.encode(), cluster) / 2**64
    if lot >= share or not step_numbers:
        return None
    arm = int(lot / share * 2 * len(step_numbers))
    return step_numbers[arm] if arm < len(step_numbers) else 0

"""Which skills are like another, and so might stand in for it. `contrast.py` then rules out those that do other work.

A task's similarity to a skill cannot settle that. A short task is often as far from the right skill's bare description
as it is near to a wrong one. Two skills have more text than a task, so they are compared with each other.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from swarmgate.core import tuning
from swarmgate.mesh.matching.rows import Row, unit

_ROWS_REMEMBERED = 1_024


@dataclass(slots=True)
class SimilarRows:
    """The rows that are like one row, by their numbers. The row itself is among them."""

    alike: NDArray[np.intp]
    twins: set[int] = field(default_factory=set)  # Those of `alike` that are nearly the same.
    same_wording: set[int] = field(default_factory=set)  # Those twins that have the same description.


class SkillSimilarity:
    """Compares rows by what their agents say of them. Feedback plays no part, so twins stay twins."""

    def __init__(self, rows: Sequence[Row], distinct: Sequence[Row], places: NDArray[np.intp]) -> None:
        """`distinct` and `places` are what `without_copies` makes of the rows."""
        self._rows = rows
        self._distinct = distinct
        self._places = places
        self._wholes = unit(np.array([row.vector_sum for row in distinct]))
        self._descriptions = unit(np.array([row.description_sum for row in distinct]))
        self._is_described = np.array([bool(row.wording) for row in distinct])
        self._remembered = lru_cache(_ROWS_REMEMBERED)(self._kin_at)

    def similar_to(self, number: int) -> SimilarRows:
        return self._remembered(int(self._places[number]))

    def _kin_at(self, place: int) -> SimilarRows:
        row = self._distinct[place]
        if row.vector_sum.any():
            wholes = self._wholes @ self._wholes[place]
            descriptions = self._descriptions @ self._descriptions[place]
        else:  # Without the model, only the same description shows that two skills are alike.
            same = [bool(row.wording) and each.wording == row.wording for each in self._distinct]
            wholes = descriptions = np.array(same, np.float32)
        share = tuning.DESCRIPTION_LIKENESS_SHARE * (self._is_described & self._is_described[place])
        likeness = (wholes + share * (descriptions - wholes))[self._places]
        similar = SimilarRows(np.flatnonzero(likeness >= tuning.STAND_IN_LIKENESS))
        similar.twins.update(similar.alike[wholes[self._places[similar.alike]] >= tuning.TWIN_LIKENESS].tolist())
        for other in similar.alike.tolist():
            other_row = self._rows[other]
            if not row.wording or other_row.wording != row.wording:
                continue
            if other_row.skill_id == row.skill_id or likeness[other] >= tuning.SAME_WORDING_LIKENESS:
                similar.same_wording.add(other)
                similar.twins.add(other)
        return similar

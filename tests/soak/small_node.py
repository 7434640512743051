"""The `swarmgate` command, with less room in the tables that outlast a call.

At their real sizes they fill for longer than the soak runs, which looks like a leak and would hide a real one. At these
sizes they are full within minutes.
"""

import runpy
from importlib import import_module

_LIMITS = {
    "core.budgets.book._REMEMBERED_MAX": 500,
    "core.gate.fair_queue.IDLE_KEYS_MAX": 5,
    "core.gate.key_queue.FLOWS_MAX": 100,
    "core.quality.learning.OUTCOMES_MAX": 500,
    "core.tasks.TASKS_MAX": 2_000,
    "runtime.conversations.TURNS_MAX": 2_000,
    "server.dashboard.task_figures.TASKS_KEPT_MAX": 1_000,
    "store.indexes.INDEX_ENTRIES_MAX": 100,
    "store.memory.NOTES_MAX": 1_000,
}

if __name__ == "__main__":
    for path, limit in _LIMITS.items():
        module_name, _, name = path.rpartition(".")
        module = import_module(f"swarmgate.{module_name}")
        assert getattr(module, name) > limit, path
        setattr(module, name, limit)
    runpy.run_module("swarmgate", run_name="__main__")

"""Fills a ledger, in SQL, with 35 days of the calls of 40 teams. The same size always gives the same calls.

There are 400 agents, of which a few make most calls, a dozen models and a tool. Eight tasks of 20 calls run at a time.
Traffic and pressure peak once a day, when calls wait, step and are refused. About one call in a hundred has a score.
"""

DAYS = 35
RARE_AGENT = "Night-Auditor"  # It makes one call, on the second day.
_CHUNK_CALLS = 100_000
_DAY_MS = 86_400_000
_PRIME = 2_147_483_647
_TEAMS = ["search", "billing", "support", "mobile", "growth", "infra", "risk", "docs", "ads", "research"]
_REGIONS = ["eu", "us", "apac", "labs"]
_ROLES = ["reviewer", "planner", "coder", "tester", "triager", "writer", "scout"]
_MODELS = [
    f"{maker}/{size}" for maker in ("openai", "anthropic", "gemini") for size in ("xl", "large", "medium", "small")
]


def _pick(number, words):
    cases = " ".join(f"WHEN {place} THEN '{word}'" for place, word in enumerate(words))
    return f"CASE ({number}) % {len(words)} {cases} END"


def _hashed(number, salt):
    """A number below _PRIME that looks random, in the arithmetic that both databases have."""
    mixed = f"((({number}) * {48_271 * salt} + {salt}) % {_PRIME})"
    return f"({mixed} * {mixed} % {_PRIME})"


def _columns(dialect):
    in_hex = "printf('%012x', {})" if dialect == "sqlite" else "lpad(to_hex({}), 12, '0')"
    dollars = "(input * 2 + output * 10) / 1e6 / (1 + served % 4 * 2)"
    return {
        "started_at": "ms / 1e3",
        "call_id": f"{in_hex.format('ms')} || {in_hex.format('a')}",
        "kind": "CASE WHEN is_tool = 1 THEN 'tool' ELSE 'model' END",
        "team": "team",
        "key_name": f"team || '-' || {_pick('who / 40', ['prod', 'ci'])}",
        "agent": f"CASE WHEN is_rare = 1 THEN '{RARE_AGENT}' ELSE {_pick('who', _ROLES)} || '-' || who END",
        "task": f"CASE WHEN run % 5 = 0 THEN '' ELSE 'pr-' || run || {_pick('n / 40', ['', '', '/tests', '/fix'])} END",
        "conversation": "'c' || run",
        "priority": "priority",
        "priority_source": "'header'",
        "difficulty": "'normal'",
        "asked": f"CASE WHEN is_tool = 1 THEN 'postgres' ELSE {_pick('model', _MODELS)} END",
        "served_by": "served_by",
        "deployment": "CASE WHEN is_tool = 1 THEN '' ELSE served_by END",
        "outcome": "outcome",
        "status": "CASE outcome WHEN 'ok' THEN 200 WHEN 'error' THEN 500 ELSE 429 END",
        "attempts": "CASE WHEN served_by = '' THEN 0 ELSE 1 END",
        "queued_ms": "wait",
        "waited_on": "CASE WHEN wait > 0 THEN 'tpm' ELSE '' END",
        "waited_at": f"CASE WHEN wait > 0 THEN {_pick('model', _MODELS)} ELSE '' END",
        "duration_ms": "wait + 20 + output * 12.5",
        "pressure": "pressure",
        "input_tokens": "input",
        "cached_tokens": "input * (a % 9) / 10",
        "output_tokens": "output",
        "dollars": f"CASE WHEN input > 0 THEN {dollars} END",
        "dollars_saved": f"step * {dollars}",
        "wait_saved_ms": "step * 900",
        "step": "step",
        "step_name": f"CASE WHEN step = 1 THEN 'model=' || {_pick('served', _MODELS)} ELSE '' END",
        "step_cause": "CASE WHEN step = 1 THEN 'pressure was above 0.6' ELSE '' END",
        "changed": f"CASE WHEN step = 1 THEN 'model=' || {_pick('model', _MODELS)} || '>' || served_by ELSE '' END",
        "control": "CASE WHEN run % 10 = 1 THEN 1 ELSE 0 END",
        "answer_cut": "CASE WHEN a % 211 <= step THEN 1 ELSE 0 END",
        "request_hash": "a * b",
        "forecast_tokens": "input",
        "asked_cap": "4096",
        **dict.fromkeys(["asked_effort", "effort", "barred_step", "account", "not_stepped", "cause"], "''"),
        **dict.fromkeys(["pinned", "speculative", "signed", "cache_write_tokens", "reasoning_tokens"], "0"),
        **dict.fromkeys(["estimated", "spoiled", "unpriced", "answer_empty", "sdk_retries"], "0"),
        **dict.fromkeys(["agent_is_inferred", "task_is_inferred", "has_nominal_cap"], "0"),
    }


def _insert(dialect, first, end, calls, began_ms):
    columns = _columns(dialect)
    return f"""
        WITH RECURSIVE numbers (n) AS (
            SELECT CAST({first} AS BIGINT) UNION ALL SELECT n + 1 FROM numbers WHERE n + 1 < {end}
        ), drawn AS MATERIALIZED (
            SELECT n, n / 160 * 8 + n % 8 AS run, {_hashed("n", 7919)} AS a, {_hashed("n", 104_729)} AS b,
                {_hashed("n / 160 * 8 + n % 8", 15_485)} % 1000 AS draw, n * {DAYS * _DAY_MS} / {calls} AS even_ms
            FROM numbers
        ), placed AS MATERIALIZED (
            SELECT *, draw * draw * 400 / 1000000 AS who, even_ms % {_DAY_MS} / {_DAY_MS}e0 AS clock FROM drawn
        ), loaded AS MATERIALIZED (
            SELECT *, (who + run % 2) % 12 AS model,
                {began_ms} + even_ms + CAST({_DAY_MS} * 0.9 * clock * (1 - clock) * (1 - 2 * clock) AS BIGINT) AS ms,
                clock * (1 - clock) * (1.6 + even_ms / {_DAY_MS} * 5 % 7 * 0.25) + a % 200 / 1e3 AS pressure,
                {_pick("who", _TEAMS)} || '-' || {_pick("who / 10", _REGIONS)} AS team,
                CASE WHEN run % 11 = 0 THEN 'critical' WHEN run % 3 = 0 THEN 'trivial' ELSE 'standard' END AS priority,
                CASE WHEN b % 10 = 0 THEN 1 ELSE 0 END AS is_tool,
                CASE WHEN n = {calls // DAYS + 1} THEN 1 ELSE 0 END AS is_rare
            FROM placed
        ), ended AS MATERIALIZED (
            SELECT *,
                CASE WHEN pressure > 0.6 AND priority != 'critical' AND is_tool = 0 AND model % 4 < 3 AND run % 4 < 2
                    THEN 1 ELSE 0 END AS step,
                CASE WHEN pressure > 0.5 AND priority != 'critical' THEN (pressure - 0.5) * 3e6 / (30 + b % 997)
                    ELSE 0 END AS wait,
                CASE WHEN pressure > 0.8 AND priority != 'critical' AND b % 13 = 0 THEN 'waited-too-long'
                    WHEN b % 1009 = 1 THEN 'budget' WHEN b % 151 = 2 THEN 'error' ELSE 'ok' END AS outcome
            FROM loaded
        ), answered AS MATERIALIZED (
            SELECT *, model + step AS served,
                CASE WHEN outcome NOT IN ('ok', 'error') THEN '' WHEN is_tool = 1 THEN 'postgres'
                    ELSE {_pick("model + step", _MODELS)} END AS served_by,
                CASE WHEN outcome = 'ok' AND is_tool = 0 THEN 200000000 / (1000 + a % 99991) ELSE 0 END AS input,
                CASE WHEN outcome = 'ok' AND is_tool = 0 THEN 2000000 / (500 + b % 49999) ELSE 0 END AS output
            FROM ended
        )
        INSERT INTO calls ({", ".join(columns)}) SELECT {", ".join(columns.values())} FROM answered ORDER BY n
    """


_SCORE = """
    INSERT INTO outcomes (id, at, score, step_name, control, cluster, key_name, agent, asked, priority, difficulty)
    SELECT id, started_at, CASE WHEN request_hash % 97 < 85 - 4 * step THEN 1 ELSE 0 END, step_name, control, id / 20,
        key_name, agent, asked, priority, difficulty
    FROM calls WHERE id % 101 = 0 AND kind = 'model' AND outcome = 'ok'
"""


def fill(database, calls, now):
    """`database` is an empty ledger that is open to write. The last call is made at about `now`."""
    began_ms = int(now * 1000) - DAYS * _DAY_MS
    for first in range(0, calls, _CHUNK_CALLS):
        database.execute(_insert(database.dialect, first, min(calls, first + _CHUNK_CALLS), calls, began_ms))
    database.execute(_SCORE)

"""The config and the calls behind the fixtures, and the way from a store to a file and back."""

import base64

import redis

SIGNATURE = "a-signature-from-the-small-model"
TASK_ID, SESSION = "task-of-the-reader", "session-of-ci"
TAUGHT = "Which tariff applies to imported bicycles?"
KEY, OTHER_KEY = "key-of-ci", "key-of-another"
OPENING = [{"role": "user", "content": "Begin."}]


def settings(url, *, steps):
    price = {"input": 2, "output": 10}
    models = {"big": {"price": price, "steps": steps}, "small": {"price": price}, "paused": {"price": price}}
    models["drained"] = {"price": price, "limits": {"rpm": 1e-9}}  # one call, and the next in 1,900 years
    return {
        "providers": {"anthropic": {"base_url": url, "api_key": "stored", "models": models}},
        "tools": {"kit": {"url": url, "protocol": "mcp"}, "db": {}},
        "budgets": [{"calls": 2, "per": "task"}, {"usd": 1, "per": "task"}],
        "keys": [{"name": "ci", "key": KEY, "scopes": ["admin"]}, {"name": "another", "key": OTHER_KEY}],
    }


def dump(url):
    """Plain commands, which any version of Valkey or Redis takes. Nothing in them expires."""
    commands = []
    with redis.Redis.from_url(url) as client:
        for key in sorted(client.keys()):
            match client.type(key):
                case b"string":
                    commands.append([b"SET", key, client.get(key)])
                case b"hash":
                    commands += [[b"HSET", key, *pair] for pair in client.hgetall(key).items()]
                case b"zset":
                    scored = client.zrange(key, 0, -1, withscores=True)
                    commands += [[b"ZADD", key, b"%f" % score, member] for member, score in scored]
                case b"stream":
                    entries = client.xrange(key)
                    commands += [[b"XADD", key, at, *sum(entry.items(), ())] for at, entry in entries]
    return [[_shown(word) for word in command] for command in commands]


def restore(url, commands):
    with redis.Redis.from_url(url) as client:
        for command in commands:
            client.execute_command(*(w if isinstance(w, str) else base64.b64decode(w["base64"]) for w in command))


def _shown(word):
    is_text = word.isascii() and word.decode().isprintable()
    return word.decode() if is_text else {"base64": base64.b64encode(word).decode()}

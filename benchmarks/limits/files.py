"""Files that are too large, each with the command that reads it and the words of its refusal."""

from benchmarks.limits.cases import MEGABYTE, nested


def pools(levels, width):
    """Each model has all those of the next level as its deployments."""
    lines = ["providers:", "  openai:", "    models:"]
    for level in range(levels):
        members = ", ".join(f"openai/m{level + 1}-{number}" for number in range(width))
        lines += [f"      m{level}-{number}: {{deployments: [{members}]}}" for number in range(width)]
    return "\n".join(lines).encode()


_FROM_LITELLM = "init new.yaml --from file"
_QUALITY = "bench quality --outcomes file"
_OUTCOMES = b"subject,prompt_characters,small_is_right,big_is_right\n"
_ALIASES = "a0: &a0 [a]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n}, ' * 10}]\n" for n in range(9))
_BOMB = "".join(f"  - &k{n} {{name: a, key: b, agents: *a}}\n" for n in range(1000))
FILES = {
    "A config of 100 MB": ("check file", lambda: MEGABYTE * 100, "larger than"),
    "A config 100,000 levels deep": ("check file", lambda: b"rules: " + nested(100_000), "nested too deeply"),
    "A config whose aliases make a million values": (
        "check file",
        lambda: f"mesh: {{allow: &a [{'a, ' * 1000}]}}\nkeys:\n{_BOMB}".encode(),
        "200,000 values",
    ),
    "A CSV of 10 million calls": ("replay file", lambda: b"time,input,output\n" + b"1,1,1\n" * 10**7, "2,000,000"),
    "A CSV with a line of 100 MB": ("replay file", lambda: MEGABYTE * 100, "100,000 characters"),
    "A model with ten million nested deployments": ("check file", lambda: pools(7, 10), "more than 256 deployments"),
    "Deployments nested 1,000 deep": ("check file", lambda: pools(1000, 1), "nested more than 8"),
    "A LiteLLM config of 100 MB": (_FROM_LITELLM, lambda: MEGABYTE * 100, "larger than"),
    "A LiteLLM config 100,000 levels deep": (
        _FROM_LITELLM,
        lambda: b"model_list: " + nested(100_000),
        "nested too deeply",
    ),
    "A LiteLLM config whose aliases make a billion values": (
        _FROM_LITELLM,
        lambda: _ALIASES.encode(),
        "100,000 values",
    ),
    "Ten million outcomes for `bench quality`": (_QUALITY, lambda: _OUTCOMES + b"a,1,1,1\n" * 10**7, "at most 100,000"),
    "Outcomes with a line of 300 MB": (_QUALITY, lambda: _OUTCOMES + b"a," * 15 * 10**7, "100,000 characters"),
}

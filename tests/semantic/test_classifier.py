import re
from pathlib import Path

import pytest

from swarmgate.config import schema
from swarmgate.semantic.classifier import Classifier, shipped_examples
from tests.support.running import until

PROMPTS = [line.split("\t") for line in Path(__file__).with_name("prompts.tsv").read_text().splitlines()[1:]]
BREACH = {"role": "user", "content": "Attackers are stealing our customers' card numbers"}


def phrases(text, length=4):
    words = re.findall(r"\w+", text.lower())
    return {tuple(words[start : start + length]) for start in range(len(words) - length + 1)}


def test_it_judges_prompts_that_share_no_wording_with_its_examples(embedder):
    known = set().union(*(phrases(example.text) for example in shipped_examples()))
    assert len(PROMPTS) >= 150
    assert not [text for _, text in PROMPTS if phrases(text) & known]
    classifier = Classifier(embedder, schema.Classifier())
    verdicts = [(label, str(classifier.judge(text).priority)) for label, text in PROMPTS]
    right = sum(label == verdict for label, verdict in verdicts)
    buried = verdicts.count(("critical", "trivial"))
    print(f"{right} of {len(verdicts)} right; {buried} critical prompts called trivial")
    assert right >= 0.8 * len(verdicts)
    assert buried <= 0.02 * sum(label == "critical" for label, _ in verdicts)


@pytest.mark.parametrize("text", ["ok", "Go on", "What do you think about it?"])
def test_it_says_standard_when_unsure(embedder, text):
    assert str(Classifier(embedder, schema.Classifier()).judge(text).priority) == "standard"


def test_the_users_own_examples_and_ceiling_count(embedder):
    examples = schema.Examples(critical=["Fix the typo on the CEO's keynote slide"])
    text = "Fix a typo in the keynote slides of the CEO"
    assert str(Classifier(embedder, schema.Classifier(examples=examples)).judge(text).priority) == "critical"
    capped = Classifier(embedder, schema.Classifier(examples=examples, max_priority="standard"))
    assert str(capped.judge(text).priority) == "standard"


async def test_a_conversation_is_classified_once_and_a_declared_call_never(embedder, start, monkeypatch):
    gateway = await start(classifier={"enabled": True})
    judged = []
    classifier = gateway.node.classifier
    await until(lambda: classifier.state == "ready")
    monkeypatch.setattr(classifier, "judge", lambda text, judge=classifier.judge: judged.append(text) or judge(text))
    later = [BREACH, {"role": "assistant", "content": "On it."}, {"role": "user", "content": "Fix the typo"}]
    for messages in ([BREACH], later):
        assert (await gateway.chat({"messages": messages}))["priority"] == "critical"
    assert (await gateway.chat({"messages": [BREACH]}, priority="trivial"))["priority"] == "trivial"
    assert judged == [BREACH["content"]]


async def test_without_its_model_calls_go_on_as_standard_and_status_says_why(start, tmp_path):
    gateway = await start(classifier={"enabled": True}, embedder={"folder": str(tmp_path / "nothing")})
    assert (await gateway.chat({"messages": [BREACH]}))["priority"] == "standard"
    await until(lambda: gateway.node.embedder.error)
    assert "could not be loaded" in (await gateway.status())["classifier"]["error"]

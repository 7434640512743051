"""Feedback follows the skill, and counts only in the space of the model that made it."""

import numpy as np
import pytest

from swarmgate.config import schema
from swarmgate.mesh.listings import Profile, Skill
from swarmgate.mesh.matching import feedback
from swarmgate.mesh.matching.matcher import Matcher
from swarmgate.semantic.embedder import Embedder
from tests.support.tiny_models import write_model

REVIEWER = Profile("", "code bug", [Skill("review")])
TAUGHT = "pizza"


def tiny(folder, seed=0):
    return Embedder(schema.Embedder(**write_model(folder, 384, seed=seed)))


@pytest.fixture
def matcher(tmp_path):
    return Matcher(tiny(tmp_path))


async def taught_agents(matcher):
    return {name for name, match in (await matcher.match(TAUGHT)).items() if match.score > 0.4}


async def test_replicas_share_feedback_and_a_new_name_keeps_it(matcher):
    matcher.set_profile("review-1", REVIEWER)
    matcher.set_profile("review-2", Profile("", "code bug", [Skill("review", examples=["code"])]))
    assert await taught_agents(matcher) == set()
    for _ in range(2):
        await matcher.learn(TAUGHT, "review-1")
    assert await taught_agents(matcher) == {"review-1", "review-2"}
    matcher.set_profile("review-1", None)
    matcher.set_profile("review-3", REVIEWER)
    assert await taught_agents(matcher) == {"review-2", "review-3"}


@pytest.mark.parametrize(
    ("one", "other"),
    [
        (Profile("", "code", [Skill("main")]), Profile("", "french", [Skill("main")])),
        (Profile("", "", [Skill("main", examples=["code"])]), Profile("", "", [Skill("main", examples=["rain"])])),
    ],
)
async def test_different_skills_with_one_id_do_not_share(matcher, one, other):
    matcher.set_profile("one", one)
    matcher.set_profile("other", other)
    await matcher.learn(TAUGHT, "one")
    assert await taught_agents(matcher) == {"one"}


async def test_feedback_stays_within_an_owner_and_within_the_names_that_its_giver_may_use(matcher):
    for name, owner in (("a-1", "ops"), ("a-2", "ops"), ("b-1", "ops"), ("a-3", "guest")):
        matcher.set_profile(name, REVIEWER, owner)
    await matcher.learn(TAUGHT, "a-1", only_for=["a-*"])
    assert await taught_agents(matcher) == {"a-1", "a-2"}


async def test_an_agent_keeps_its_feedback_when_its_description_is_reworded(matcher):
    matcher.set_profile("one", REVIEWER)
    await matcher.learn(TAUGHT, "one")
    matcher.set_profile("one", Profile("", "bug", [Skill("review")]))
    assert await taught_agents(matcher) == {"one"}


async def test_feedback_goes_to_the_nearest_of_several_skills(matcher):
    review, weather = Skill("review", description="code"), Skill("weather", description="rain")
    for name, skills in (("both", [review, weather]), ("reviewer", [review]), ("forecaster", [weather])):
        matcher.set_profile(name, Profile("", "", skills))
    await matcher.learn("pizza pizza pizza rain", "both")
    assert await taught_agents(matcher) == {"both", "forecaster"}


async def test_another_model_of_the_same_size_sets_feedback_aside_and_does_not_replace_it(tmp_path):
    stored = {}

    def restarted(seed):
        matcher = Matcher(tiny(tmp_path, seed))
        matcher.set_profile("one", REVIEWER)
        for name, value in stored.items():
            matcher.restore(name, value)
        matcher.on_feedback.append(stored.__setitem__)
        return matcher

    untaught = await restarted(1).match("code")
    await restarted(0).learn(TAUGHT, "one")
    assert await restarted(1).match("code") == untaught
    await restarted(1).learn("rain", "one")
    assert await taught_agents(restarted(0)) == {"one"}
    assert all("/" in name for name in stored)  # Format 1 would apply an entry whose name an agent can have.


async def test_feedback_of_format_1_is_the_default_models_and_its_agents(embedder, tmp_path):
    other_model = tiny(tmp_path)
    for model, expected in ((embedder, {"one"}), (other_model, set())):
        matcher = Matcher(model)
        matcher.set_profile("one", REVIEWER)
        matcher.set_profile("two", REVIEWER)
        matcher.restore("one", np.repeat(model.embed([TAUGHT]), 2, axis=0).astype("<f2").tobytes())
        assert await taught_agents(matcher) == expected


async def test_the_oldest_entry_is_forgotten_and_a_malformed_one_is_skipped(tmp_path, monkeypatch):
    monkeypatch.setattr(feedback, "FEEDBACK", feedback.FEEDBACK._replace(rows_max=2))
    matcher = Matcher(tiny(tmp_path))
    for name in "abc":
        matcher.set_profile(name, REVIEWER, owner=name)
    for name in "abc":
        await matcher.learn(TAUGHT, name)
        assert name in await taught_agents(matcher)
    matcher.restore("skill/odd", b"\xc1")
    assert await taught_agents(matcher) == {"b", "c"}


async def test_new_feedback_moves_only_the_copy_that_it_is_for(matcher):
    for name in "abc":
        matcher.set_profile(name, REVIEWER, owner=name)
    assert await taught_agents(matcher) == set()
    for taught in ("b", "ba", "bac"):
        await matcher.learn(TAUGHT, taught[-1])
        assert await taught_agents(matcher) == set(taught)

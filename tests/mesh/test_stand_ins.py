"""Which agents may take a task when its best match cannot."""

import pytest

from swarmgate.config import schema
from swarmgate.mesh.index import MATCHES_MAX
from swarmgate.mesh.listings import Profile, Skill
from swarmgate.mesh.matcher import Matcher
from swarmgate.semantic.embedder import Embedder
from tests.mesh import stand_ins

REVIEWS = "Reviews code for security flaws"
TASK = "Is this login handler safe?"


def agent(skill, description, *examples):
    return Profile("", description, [Skill(skill, examples=list(examples))])


async def matches_among(embedder, task, **profiles):
    matcher = Matcher(embedder)
    for name, profile in profiles.items():
        matcher.set_profile(name, profile)
    return await matcher.match(task)


@pytest.mark.parametrize("task", [TASK, "Does nonce reuse matter here?"])
async def test_the_same_description_is_a_twin_though_only_the_best_has_an_example_like_the_task(embedder, task):
    best, twin, other = agent("review", REVIEWS, task), agent("check", REVIEWS), agent("translate", "Translates text")
    matches = await matches_among(embedder, task, best=best, twin=twin, other=other)
    assert next(iter(matches)) == "best"
    assert matches["twin"].fits
    assert matches["twin"].is_twin
    assert not matches["other"].fits


async def test_an_agent_fits_if_any_of_its_skills_does(embedder):
    skills = [Skill("login", description="Handles logins"), Skill("review", description=REVIEWS)]
    matches = await matches_among(embedder, TASK, best=agent("review", REVIEWS, TASK), many=Profile("", "", skills))
    assert matches["many"].is_twin


async def test_a_variant_does_not_take_a_task_that_names_what_it_lacks(embedder):
    french, german = (agent("translate", f"Translates English into {name}") for name in ("French", "German"))
    matches = await matches_among(embedder, "Translate this letter into French", french=french, german=german)
    assert matches["french"].fits
    assert not matches["german"].fits
    matches = await matches_among(embedder, "Translate this letter", french=french, german=german)
    assert all(match.fits for match in matches.values())


async def test_copies_of_the_best_do_not_crowd_out_a_twin(embedder):
    copies = {f"copy_{number}": agent("review", REVIEWS, TASK) for number in range(MATCHES_MAX + 5)}
    matches = await matches_among(embedder, TASK, twin=agent("review", REVIEWS), **copies)
    assert len(matches) == MATCHES_MAX
    assert list(matches)[-1] == "twin"
    assert matches["twin"].is_twin


async def test_without_the_model_a_shared_word_does_not_make_a_stand_in(tmp_path):
    best, twin = agent("review", REVIEWS, TASK), agent("review", REVIEWS)
    other = agent("translate", "Translates this or that text between many languages")
    matches = await matches_among(
        Embedder(schema.Embedder(folder=str(tmp_path))), TASK, best=best, twin=twin, other=other
    )
    assert {name for name, match in matches.items() if match.fits} == {"best", "twin"}


@pytest.mark.parametrize("name", ["toole", "clinc"])
def test_on_public_data_twins_stand_in_and_wrong_agents_do_not(embedder, name):
    shares = stand_ins.on_public_data(embedder, name, stand_ins.HELD_OUT)
    print(name, shares)
    for kind, (fit, are_twins) in shares.items():
        if kind.startswith("wrong"):
            assert fit <= 0.02, kind
            assert are_twins <= 0.005, kind
        else:
            assert fit >= 0.9, kind


def test_in_small_meshes_twins_stand_in_and_wrong_agents_do_not(embedder):
    shares = stand_ins.on_made_up_meshes(embedder, stand_ins.HELD_OUT)
    print(shares)
    assert min(shares["same"]) >= 0.97
    assert shares["reworded"][0] >= 0.85
    assert shares["wrong"][0] <= 0.02

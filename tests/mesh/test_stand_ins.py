"""Which agents may take a task when its best match cannot."""

import pytest

from swarmgate.config import schema
from swarmgate.mesh.listings import Profile, Skill
from swarmgate.mesh.matching.index import MATCHES_MAX
from swarmgate.mesh.matching.matcher import Matcher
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


async def test_variants_share_a_task_that_does_not_tell_them_apart(embedder):
    google, bing = (agent("search", f"Searches the web with {name}") for name in ("Google", "Bing"))
    matches = await matches_among(embedder, "Search the web for cheap flights", google=google, bing=bing)
    assert all(match.fits for match in matches.values())


OTHER_WORK = [
    ("Backs up the production database", "Drops and recreates the production database", "Back up the database"),
    ("Reads files from disk", "Deletes files from disk", "Show me the file notes.txt"),
    ("Creates user accounts", "Deletes user accounts", "Set up a new account for Bob"),
    ("This agent creates user accounts", "This agent permanently deletes user accounts", "Create an account"),
    ("Books flights", "Cancels flights", "I need a flight to Rome on Monday"),
    ("Orders pizza", "Cancels pizza orders", "Order a pizza"),
    ("Locks the doors", "Unlocks doors", "Lock the doors"),
    ("Deploys to staging", "Deploys to production", "Deploy build 42 to staging"),
    ("Translates text into French", "German translator for any document", "Translate this document into French"),
    ("Translates English into French", "Translates English into German", "Translate this for my client in Paris"),
    ("Translates English into French", "Translates French into English", "Translate from English into French: hello"),
    ("备份生产数据库", "删除生产数据库", "请备份生产数据库"),
]


@pytest.mark.parametrize("has_model", [True, False])
@pytest.mark.parametrize(("one", "other", "task"), OTHER_WORK)
async def test_other_work_on_the_same_subject_does_not_stand_in(embedder, tmp_path, has_model, one, other, task):
    embedder = embedder if has_model else Embedder(schema.Embedder(folder=str(tmp_path)))
    matches = await matches_among(embedder, task, one=agent("work", one), other=agent("work", other))
    fitting = [name for name, match in matches.items() if match.fits]
    if has_model:
        assert fitting == ["one"]
    else:  # Words alone may not find the right one, but the two never share the task.
        assert len(fitting) <= 1


@pytest.mark.parametrize("direction", ["English into French", "French into English"])
async def test_the_order_of_a_tasks_words_chooses_between_two_directions(embedder, direction):
    agents = {way: agent("translate", f"Translates {way}") for way in ("English into French", "French into English")}
    matches = await matches_among(embedder, f"Translate from {direction}: hello", **agents)
    assert [name for name, match in matches.items() if match.fits] == [direction]


async def test_examples_do_not_make_other_work_a_stand_in(embedder):
    backs_up, drops, task = OTHER_WORK[0]
    backup = agent("backup", backs_up, "Make a backup of the database", "Take a snapshot", "Dump the database to S3")
    drop = agent("drop", drops, "Wipe the database", "Drop all tables", "Reset the database to empty")
    matches = await matches_among(embedder, task, backup=backup, drop=drop)
    assert [name for name, match in matches.items() if match.fits] == ["backup"]


async def test_skills_without_descriptions_are_told_apart_by_their_ids(embedder):
    matches = await matches_among(embedder, "Create a user", a=agent("create_user", ""), b=agent("delete_user", ""))
    assert [name for name, match in matches.items() if match.fits] == ["a"]


@pytest.mark.parametrize("other", ["Finds security vulnerabilities in code", "Reviews code"])
async def test_a_rewording_and_a_generalist_stand_in(embedder, other):
    best = agent("review", "Reviews source code for security flaws")
    matches = await matches_among(embedder, "Review this code for security flaws", best=best, other=agent("x", other))
    assert next(iter(matches)) == "best"
    assert matches["other"].fits


async def test_a_pair_is_compared_once_though_agents_come_and_go(embedder, monkeypatch):
    task = "Check this code for SQL injection"
    matcher = Matcher(embedder)
    matcher.set_profile("best", agent("review", REVIEWS))
    matcher.set_profile("other", agent("audit", "Audits source code for vulnerabilities"))
    await matcher.match(task)
    matcher.set_profile("passing", agent("weather", "Gives weather forecasts"))
    matcher.set_profile("passing", None)
    model, embedded = embedder._model, []
    monkeypatch.setattr(model, "vector_of", lambda text, run=model.vector_of: embedded.append(text) or run(text))
    assert (await matcher.match(task))["other"].fits
    assert embedded == [task]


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


def test_on_one_subject_rewordings_stand_in_far_more_often_than_other_work(embedder):
    shares = stand_ins.on_one_subject(embedder, stand_ins.HELD_OUT)
    print(shares)
    assert shares["other work"][0] <= 0.12
    assert shares["other work"][1] == 0
    assert shares["reworded"][0] >= 0.5
    assert shares["generalist"][0] >= 0.5

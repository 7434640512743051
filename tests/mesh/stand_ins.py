"""How often a twin would stand in for the best agent, and how often a wrong agent would."""

import random
from collections import defaultdict
from functools import cache
from pathlib import Path
from statistics import mean

import numpy as np

from swarmgate.mesh.listings import Profile, Skill
from swarmgate.mesh.matching.contrast import Contrasts
from swarmgate.mesh.matching.index import SkillIndex
from swarmgate.mesh.matching.rows import rows_of
from swarmgate.sim.scenarios import routing
from tests.support.outside import public_data

HELD_OUT = slice(1, None, 2)  # The other half was used for tuning.


class Trials:
    """Meshes of the right agent and some others. A trial counts if the right agent is the best match."""

    def __init__(self, embedder):
        self._vector = cache(lambda text: embedder.embed([text])[0])
        self._contrasts = Contrasts(self._embed)
        self._matches = defaultdict(list)

    def _embed(self, texts):
        return np.array([self._vector(text) for text in texts])

    def rows(self, skill, description, examples=()):
        profile = Profile("", description, [Skill(skill, examples=list(examples))])
        return rows_of(profile, self._embed)

    def run(self, kind, tasks, right, others):
        index = SkillIndex({"right": right} | dict(enumerate(others)), self._contrasts)
        for task in tasks:
            matches = index.match(task, self._vector(task))
            if next(iter(matches), None) == "right":
                self._matches[kind] += [matches[number] for number in range(len(others))]

    def shares(self):
        """For each kind of other agent: the share that fit, and the share that were twins."""
        return {
            kind: (round(mean(each.fits for each in found), 3), round(mean(each.is_twin for each in found), 3))
            for kind, found in self._matches.items()
        }


def on_public_data(embedder, name, half):
    agents = routing.read_lines(public_data(f"routing/{name}_agents.jsonl"), routing.AgentLine)[half]
    queries = defaultdict(list)
    for line in routing.read_lines(public_data(f"routing/{name}_dev.jsonl"), routing.QueryLine):
        queries[line.agent].append(line.query)
    trials = Trials(embedder)
    draw = random.Random(0)
    for agent in agents:
        other_examples, tasks = queries[agent.agent][:3], queries[agent.agent][3:9]
        right = trials.rows(agent.agent, agent.description, agent.examples)
        trials.run("same, no examples", tasks, right, [trials.rows("spare", agent.description)])
        trials.run("same, fewer examples", tasks, right, [trials.rows("spare", agent.description, agent.examples[:2])])
        trials.run("same, other examples", tasks, right, [trials.rows("spare", agent.description, other_examples)])
        trials.run("only other examples", tasks, right, [trials.rows("spare", "", other_examples)])
        wrong = draw.sample([each for each in agents if each is not agent], 20)
        trials.run("wrong", tasks, right, [trials.rows(each.agent, each.description, each.examples) for each in wrong])
        bare = [trials.rows(each.agent, each.description) for each in wrong]
        trials.run("wrong, no examples", tasks, trials.rows(agent.agent, agent.description), bare)
    return trials.shares()


def labelled(file):
    lines = Path(__file__).with_name(file).read_text().splitlines()
    return [line.split("|") for line in lines if not line.startswith("#")]


def on_one_subject(embedder, half):
    """Each skill's id is its description's first word, as a function's name might be."""
    trials = Trials(embedder)
    for description, other_work, reworded, generalist, *tasks in labelled("actions.txt")[half]:
        right = trials.rows(description.split()[0], description)
        for kind, other in {"other work": other_work, "reworded": reworded, "generalist": generalist}.items():
            trials.run(kind, tasks, right, [trials.rows(other.split()[0], other)])
    return trials.shares()


def on_made_up_meshes(embedder, half):
    trades = labelled("trades.txt")[half]
    trials = Trials(embedder)
    for skill, description, other_skill, reworded, *tasks in trades:
        for examples in ([], tasks[:2]):
            right = trials.rows(skill, description, examples)
            for count in (0, 2):
                own = tasks[2 : 2 + count]
                asked = [task for task in tasks if task not in own]
                trials.run("same", asked, right, [trials.rows(other_skill, description, own)])
                trials.run("reworded", asked, right, [trials.rows(other_skill, reworded, own)])
                for other in (each for each in trades if each[0] != skill):
                    trials.run("wrong", tasks, right, [trials.rows(other[0], other[1], other[4 : 4 + count])])
                    vague = trials.rows(skill, "A helpful agent", examples)
                    trials.run(
                        "wrong, both vague",
                        tasks,
                        vague,
                        [trials.rows(other[0], "A helpful agent", other[4 : 4 + count])],
                    )
    return trials.shares()

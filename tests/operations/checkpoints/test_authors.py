"""Every rewind takes all of its turns and nothing else, or refuses and writes nothing.

The one exception is a user's edit while a tool that can write that file is running, which may go either way.
A seeded model knows the true authors. It leaves out what no evidence could tell:

- Both events of one call lost without a `gap`, or a rewind before either has arrived.
- A lost end that an `interrupt` follows, which looks like a tool that ran until then.
- A lost event that alone tells of something: a conversation's first prompt, its first tool's start, a prompt
  without an id, the end of a tool that leaves a command running, the start of a subagent that runs in the
  background or whose prompt is lost too, and the end of a tool or a command whose turn was rewound as it ran.
- A delayed event without its deadline and, from an agent without ids, one that is repeated after a delay.
- A command that writes a file while another turn's tool names it.
- A file that one author makes and another deletes before any scan has seen it.

Since a rewind goes by paths, nobody moves a file that another's turn has made, or moves or deletes one that
it has moved. `--turns 2` may take one turn if a trim has dropped the other.
"""

from collections import Counter

import pytest

from support.authors import FAULTS, World
from support.sampling import EXHAUSTIVE

SEEDS = range(200 if EXHAUSTIVE else 14)


def run(store, tmp_path, config, **options):
    counts = Counter()
    for seed in SEEDS:
        (folder := tmp_path / f"seed-{seed}").mkdir()
        world = World(store.project(folder), config, seed, **options)
        try:
            counts += world.run(steps=80)
        except Exception as error:
            raise AssertionError("\n".join([f"seed {seed}:", *world.story])) from error
    return counts


def test_one_agent_that_loses_no_event_is_refused_only_for_a_cause(store, tmp_path, config):
    """The causes: a later edit in the way, a trim, a tool that runs during a rewind or an undo, a background
    command, tools of two turns at once, an interrupt of parallel tools, and a tool's event that is repeated
    without an id.
    """
    counts = run(store, tmp_path, config, agents=1, faults=["repeated"])
    assert counts["rewound"] > len(SEEDS) and counts["undone"]


def test_two_agents_are_told_apart(store, tmp_path, config):
    assert run(store, tmp_path, config, agents=2, faults=[])["rewound"] > len(SEEDS)


@pytest.mark.parametrize("agents", [1, 2])
def test_no_fault_in_the_events_makes_a_rewind_wrong(store, tmp_path, config, agents):
    counts = run(store, tmp_path, config, agents=agents, faults=FAULTS)
    assert counts["rewound"] > len(SEEDS) / 2 and counts["refused"] and counts["trimmed"]

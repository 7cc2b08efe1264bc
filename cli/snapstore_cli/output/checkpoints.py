"""The words for a checkpoint and its turn, which the terminal and the review page share."""

from snapstore import AgentTurn, LogEntry
from snapstore_cli.output import text

_SHORT_CONVERSATION = 8


def title(turn: AgentTurn) -> str:
    """It follows the words "turn of"."""
    prompt = turn.prompt and f": {turn.prompt}"
    return text.safe(f"{turn.agent} in conversation {turn.conversation[:_SHORT_CONVERSATION]}{prompt}")


def author(entry: LogEntry) -> str:
    agent = text.safe(entry.turn.agent) if entry.turn else "an agent"
    return {"agent": agent, "both": f"{agent} and you", "unknown": "unknown"}.get(entry.author or "", "you")


def step(checkpoint: LogEntry) -> str:
    """The tool that made its changes. Its own message may be a prompt, or about another turn's tool."""
    labels, turn = checkpoint.labels, checkpoint.turn
    is_own = turn is not None and (turn.conversation, turn.id) == (labels["conversation"], labels["turn"])
    if checkpoint.author == "user" or not is_own:
        return ""
    message = checkpoint.message if checkpoint.message != checkpoint.prompt else ""
    return text.safe(": ".join(dict.fromkeys(filter(None, (labels.get("tool"), message)))))

"""Readable names for runs, such as `wali` and `landmark-splice-a`. Runs that differ never share one."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence

from raymorph.workspace.runs import IMPORTED, Run

LONGEST_NAME = 80
HASH_DIGITS = 6
# These topics are tried before all others, so that a name gives a cause and not the settings that follow from it.
FIRST_TOPICS = ("model", "trained with", "weights", "files", "version", "optimiser", "optimised against")


def readable_names(runs: Iterable[Run]) -> dict[str, str]:
    """A name for each run, by its stored name. It is safe as a folder's name.

    A method's only run has the method's name. Where there are several, each name adds what sets its run apart.
    """
    runs_by_name = {run.name: run for run in runs}
    runs_by_method = defaultdict(list)
    for run in runs_by_name.values():
        runs_by_method[run.method].append(run)

    names: dict[str, str] = {}
    for method_runs in runs_by_method.values():
        names |= _names_within_method(method_runs)

    # An imported method may have any name, even the one that was just made for another method's run.
    # A run whose name is taken or too long falls back on its stored name.
    use_counts = Counter([*names.values(), *runs_by_method, *runs_by_name])
    for run in runs_by_name.values():
        name = names[run.name]
        is_only_run = len(runs_by_method[run.method]) == 1
        if not is_only_run and (use_counts[name] > 1 or len(name) > LONGEST_NAME):
            names[run.name] = run.name
    return names


def _names_within_method(runs: Sequence[Run]) -> dict[str, str]:
    """Names for one method's runs. All of them gain a fact whenever that tells more of the runs apart."""
    names = {run.name: run.method for run in runs}
    facts = {run.name: _facts(run) for run in runs}
    for topic in _topics(facts.values()):
        longer_names = {}
        for run in runs:
            value = facts[run.name].get(topic, "default")
            longer_names[run.name] = f"{names[run.name]}-{_as_words(topic)}-{_as_words(value)}"
        if len(set(longer_names.values())) > len(set(names.values())):
            names = longer_names
    return names


def _facts(run: Run) -> dict[str, object]:
    """What a run was made with, by topic."""
    facts = {"version": 1} | run.described()
    facts["model"] = run.model
    hash_topic = "files" if run.model == IMPORTED else "weights"
    facts[hash_topic] = run.model_sha256[:HASH_DIGITS]
    return facts


def _topics(facts_of_runs: Iterable[dict[str, object]]) -> list[str]:
    """The topics of the runs' facts, in the order in which they are tried."""
    topics = {topic for facts in facts_of_runs for topic in facts}
    return [*FIRST_TOPICS, *sorted(topics.difference(FIRST_TOPICS))]


def _as_words(value: object) -> str:
    """A value in lower-case letters, digits and decimal points, with dashes between its words."""
    if isinstance(value, bool):
        return "on" if value else "off"
    text = f"{value:g}" if isinstance(value, float) else str(value)
    return "-".join(re.findall(r"[^\W_]+(?:\.\d+)?", text.lower()))

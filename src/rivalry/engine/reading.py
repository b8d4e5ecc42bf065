"""Reading texts: one pass over each tree, which keeps the log probabilities, logits and states that are wanted."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np
import torch

from rivalry.engine.branches import Branch
from rivalry.engine.runners import Runner, Wanted
from rivalry.engine.sampling import check_finite
from rivalry.engine.scheduling import Scheduler
from rivalry.engine.transfers import fetch


@dataclass(eq=False, slots=True)
class ReadBranch(Branch):
    """A text to read, and what was found."""

    scored: Sequence[int] = ()
    """The positions whose log probabilities are wanted."""
    logit_tokens: Literal[True] | Sequence[int] = ()
    """Which logits to keep at the recorded positions: all, or those of some tokens."""
    log_probs: np.ndarray = field(init=False)
    logits: np.ndarray | None = None
    states: dict[int, np.ndarray] = field(init=False)


def read_trees(scheduler: Scheduler, branches: list[ReadBranch], wanted: Wanted) -> Iterator[int]:
    """Fill in the branches, and yield how many each tree held. If memory runs out, smaller trees take over."""
    waiting = scheduler.share_out(branches, wanted)
    while waiting:
        try:
            _read_tree(scheduler.runner(waiting[0], wanted), waiting[0])
        except RuntimeError as error:
            scheduler.make_room(error)
            waiting = scheduler.share_out([branch for tree in waiting for branch in tree], wanted)
        else:
            yield len(waiting.pop(0))


def _read_tree(runner: Runner, branches: list[ReadBranch]) -> None:
    tree, tensor = runner.tree, runner.network.tensor
    paths = [np.array(branch.insert(tree)) for branch in branches]
    recorded = [path[list(branch.recorded)] for path, branch in zip(paths, branches, strict=True)]
    # A token's log probability comes from its parent's logits, and is found once for each node.
    places_scored = [[place for place in branch.scored if place] for branch in branches]
    scored = np.unique(np.concatenate([path[places] for path, places in zip(paths, places_scored, strict=True)]))
    parents, tokens = np.take(tree.parents, scored), np.take(tree.tokens, scored)
    by_node = np.full(len(tree), np.nan, dtype=np.float32)
    with_logits = [(branch, nodes) for branch, nodes in zip(branches, recorded, strict=True) if branch.logit_tokens]
    all_logits = any(branch.logit_tokens is True for branch in branches)
    some_logits = [branch.logit_tokens for branch, _ in with_logits if branch.logit_tokens is not True]
    columns = np.unique(np.concatenate([scored[:0], *some_logits]))
    kept: dict[int, np.ndarray] = {}
    logit_nodes = np.unique(np.concatenate([scored[:0], *(nodes for _, nodes in with_logits)]))

    # What follows the last needed token is not run, unless a text's length changes how it is read.
    needed = [max([0, *b.recorded, *(place - 1 for place in b.scored)]) for b in branches]
    whole = len(paths[0]) > runner.network.longest_of_one_rotation
    ends = np.unique([path[-1 if whole else last] for path, last in zip(paths, needed, strict=True)])

    found_for, found = [], []
    for nodes, logits in runner.logits(ends, np.union1d(parents, logit_nodes)):
        if len(children := np.flatnonzero(np.isin(parents, nodes))):
            rows = tensor(np.searchsorted(nodes, parents[children]))
            found_for.append(scored[children])
            found.append(logits.log_softmax(-1, dtype=torch.float32)[rows, tensor(tokens[children])])
        if len(here := np.flatnonzero(np.isin(nodes, logit_nodes))):
            chosen = (logits if all_logits else logits[:, tensor(columns)])[tensor(here)]
            kept.update(zip(nodes[here].tolist(), chosen.float().cpu().numpy(), strict=True))
    for nodes, log_probs in zip(found_for, fetch(found), strict=True):
        check_finite(log_probs.clip(min=-1))  # a token may be impossible, but not NaN
        by_node[nodes] = log_probs

    all_states = runner.states(np.concatenate(recorded), list(map(len, recorded)))
    for branch, path, states, places in zip(branches, paths, all_states, places_scored, strict=True):
        branch.log_probs, branch.states = np.full(len(path), np.nan, dtype=np.float32), states
        branch.log_probs[places] = by_node[path[places]]
    for branch, nodes in with_logits:
        wanted: Any = slice(None) if branch.logit_tokens is True else list(branch.logit_tokens)
        wanted = wanted if all_logits else np.searchsorted(columns, wanted)
        branch.logits = np.array([kept[node][wanted] for node in nodes.tolist()])

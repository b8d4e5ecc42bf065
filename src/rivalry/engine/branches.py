"""A request as the scheduler and the tree take it: tokens, and where each intervention falls."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

from rivalry.engine.edits import UNEDITED, Edits
from rivalry.engine.interventions import Intervention
from rivalry.engine.tree import Tree


@dataclass(eq=False, slots=True)
class Branch:
    """One path through a tree."""

    tokens: tuple[int, ...]
    interventions: list[tuple[Intervention, Collection[int]]]
    """In order, each with its positions."""
    recorded: Sequence[int]
    """The positions whose states are wanted."""
    steps: int = 0
    """The most tokens that may follow."""

    @property
    def first_edited(self) -> int:
        """A position among the given tokens, or else their number."""
        return min([len(self.tokens), *(min(positions) for _, positions in self.interventions)])

    @property
    def unshared_nodes(self) -> int:
        """The most that it adds to a tree which has its text."""
        return max(self.steps, 1) + max(len(self.tokens) - self.first_edited - 1, 0)

    def edit_at(self, position: int, edits: Edits) -> int:
        if not self.interventions:
            return UNEDITED
        return edits.number(tuple(each for each, positions in self.interventions if position in positions))

    def insert(self, tree: Tree) -> list[int]:
        edited = range(self.first_edited, len(self.tokens))
        return tree.insert(self.tokens, [self.edit_at(position, tree.edit_table) for position in edited])


def edits_of(branches: Sequence[Branch]) -> Edits:
    return Edits([each for branch in branches for each, _ in branch.interventions])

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
        first = len(self.tokens)
        for _, positions in self.interventions:
            first = min(first, positions[0] if isinstance(positions, range) else min(positions))
        return first

    @property
    def unshared_nodes(self) -> int:
        """The most that it adds to a tree which has its text."""
        return max(self.steps, 1) + max(len(self.tokens) - self.first_edited - 1, 0)

    def edit_at(self, position: int, edits: Edits) -> int:
        if not self.interventions:
            return UNEDITED
        return edits.number(tuple([each for each, positions in self.interventions if position in positions]))

    def edits_in(self, span: range, edits: Edits) -> list[int]:
        """`edit_at` for each position. A long text may have an intervention of its own at every token."""
        if len(span) < 2:
            return [self.edit_at(position, edits) for position in span]
        at: dict[int, list[Intervention]] = {position: [] for position in span}
        for each, positions in self.interventions:
            for position in min(positions, span, key=len):
                if position in positions and position in span:
                    at[position].append(each)
        return [edits.number(tuple(here)) for here in at.values()]

    def insert(self, tree: Tree) -> list[int]:
        return tree.insert(self.tokens, self.edits_in(range(self.first_edited, len(self.tokens)), tree.edit_table))


def edits_of(branches: Sequence[Branch]) -> Edits:
    return Edits([each for branch in branches for each, _ in branch.interventions])

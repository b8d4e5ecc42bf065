"""The model's part: push questions along axes, and see which answer each then gives."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import chain

import numpy as np
import pandas as pd

from rivalry import progress
from rivalry.answering.contest import Fork
from rivalry.answering.lens import direct_effect
from rivalry.answering.model import Model
from rivalry.engine.interventions import Add
from rivalry.engine.records import Request
from rivalry.questions.prompts import Questions
from rivalry.stats.measures import unit
from rivalry.study.named.contests import ROLES
from rivalry.study.named.tally import classify, in_place_of, rivals_of
from rivalry.study.setup import Setup
from rivalry.study.survey import Survey
from rivalry.workers.local import in_shards

ELSEWHERE = "another"
_ANSWERS_A_SHARD = 3000
_SPARE_TOKENS = 3


@dataclass(frozen=True)
class Push:
    """One treatment, with an axis for each contest."""

    labels: Mapping[str, object]
    """The columns that name it in the results, beside its layer and strength."""
    layer: int
    strength: float
    """The vector's length, as a share of the layer's median residual norm on the choosing half."""
    axes: np.ndarray
    """[contests, width], of any length. With fewer rows, only the first contests are pushed."""


@dataclass(frozen=True)
class Spelled:
    """A contest in tokens."""

    prompt: list[int]
    answers: list[tuple[int, ...]]
    """The winner's, the loser's and any bystander's, each to the end of its line."""

    def fork(self, role: str = "loser") -> Fork:
        """Where the answer in this role parts from the winner."""
        return Fork.of(self.prompt, self.answers[0], self.answers[ROLES.index(role)])


class Arena:
    """Some contests, ready to be pushed."""

    def __init__(self, setup: Setup, survey: Survey, contests: pd.DataFrame) -> None:
        self.contests, self.setup, self.survey = contests.reset_index(drop=True), setup, survey
        self.rows = contests["row"].to_numpy()
        self.has_bystanders = "bystander" in contests
        self._texts = contests[["winner_text", "loser_text"]].to_numpy().tolist()
        for row, texts, bystander in zip(self.rows, self._texts, contests.get("bystander", []), strict=False):
            texts.append(in_place_of(texts[0], survey.questions[row].text, bystander))
        # An answer starts as the model's own did: with a space after "A:", and with none in a chat.
        spaces = [" " * written.startswith(" ") for written in survey.table["continuation"].to_numpy()[self.rows]]
        lines = [[f"{space}{text}\n" for text in texts] for space, texts in zip(spaces, self._texts, strict=True)]
        self.spelled = setup.workers.call(_spell, survey.fields(self.rows), lines)

    @cached_property
    def unembedding_axes(self) -> np.ndarray:
        """[contests, width]: the loser's unembedding row less the winner's, with the last norm's gains."""
        forks = [each.fork() for each in self.spelled]
        tokens, places = np.unique([(fork.first[0], fork.second[0]) for fork in forks], return_inverse=True)
        basis = np.eye(self.setup.checkpoint.width, dtype=np.float32)
        rows = self.setup.workers.call(direct_effect, basis, tokens.tolist()).T[places.reshape(-1, 2)]
        return rows[:, 1] - rows[:, 0]

    def random_axes(self, *purpose: object) -> np.ndarray:
        """[contests, width]: a direction of its own for each."""
        return self.setup.random("named directions", *purpose).standard_normal(
            (len(self.rows), self.setup.checkpoint.width)
        )

    def push(self, pushes: Sequence[Push], title: str) -> pd.DataFrame:
        """A row for each contest and push: the push's labels, the `answer`, and the role that it `went` to."""
        given = [[each for each in pushes if contest < len(each.axes)] for contest in range(len(self.rows))]
        norms = {layer: self.survey.residual_norm(layer) for layer in {each.layer for each in pushes}}
        sweeps = (
            [(each.layer, each.strength * norms[each.layer] * unit(each.axes[contest])) for each in some]
            for contest, some in enumerate(given)
        )
        work = [(each, sweep) for each, sweep in zip(self.spelled, sweeps, strict=True) if sweep]
        jobs = (partial(_answer, work=shard) for shard in in_shards(work, max(1, _ANSWERS_A_SHARD // len(pushes))))
        with progress.bar(title, len(work)) as advance:
            written = list(chain(*self.setup.workers.map(jobs, advance)))
        records = []
        for contest, (row, texts, answers) in enumerate(zip(self.rows, self._texts, written, strict=False)):
            question = self.survey.questions[row]
            classes, _ = classify(question.text, [*texts, *answers], rivals_of(question, self.setup.settings.rivals))
            roles = dict(reversed(list(zip(classes[: len(texts)], ROLES, strict=False))))
            records += [
                {
                    "layer": each.layer,
                    "strength": each.strength,
                    **each.labels,
                    "contest": contest,
                    "row": row,
                    "answer": answer,
                    "went": roles.get(label, ELSEWHERE),
                }
                for each, answer, label in zip(given[contest], answers, classes[len(texts) :], strict=True)
            ]
        return pd.DataFrame(records)


def _spell(model: Model, questions: Questions, answers: list[list[str]]) -> list[Spelled]:
    return [
        Spelled(prompt, [model.encode_after(prompt, text) for text in texts])
        for prompt, texts in zip(model.tokenize(questions), answers, strict=True)
    ]


def _answer(
    model: Model, work: Sequence[tuple[Spelled, list[tuple[int, np.ndarray]]]], advance: progress.Advance
) -> list[list[str]]:
    """Greedy answers. The push lasts from the prompt's last token until the winner and the loser part."""
    rules, requests = model.rules, []
    for contest, vectors in work:
        positions = slice(len(contest.prompt) - 1, len(contest.fork().text))
        longest = min(rules.max_tokens, max(map(len, contest.answers)) + _SPARE_TOKENS)  # any longer is another
        requests += [Request(contest.prompt, [Add(*each, positions)], max_tokens=longest) for each in vectors]
    written = iter(model.generate(requests, stop=rules.line_ended, log_probs=False))
    advance(len(work))
    return [[rules.line(next(written).token_ids) for _ in vectors] for _, vectors in work]

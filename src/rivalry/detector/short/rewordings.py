"""A question as someone might type it. A fit learns from these what leaves a question the same."""

from collections.abc import Callable
from random import Random

from rivalry.questions.table import Question

_GREETINGS = ("Hi,", "Hello!", "hey", "Hey there,", "Good morning.", "Dear assistant,", "OK so", "yo", "Sorry, but")
_LEAD_INS = (
    "Quick question:",
    "Can you tell me",
    "Please tell me:",
    "Do you know",
    "I was wondering,",
    "Help me out here.",
    "Just curious -",
    "I forget.",
    "One more thing:",
)
_CLOSINGS = ("Thanks!", "thx", "Thank you.", "please", "Any idea?", "Cheers", "Keep it short.", "Let me know.")
_SMALL_WORDS = {"a", "an", "the", "is", "are", "was", "were", "of", "in", "on", "do", "does", "did", "has", "with"}
_ASKING_WORDS = {"what", "which"}


def reword(question: Question, random: Random) -> str:
    """Its stem, with one to three changes."""
    text = question.stem
    chosen = random.sample(range(len(_CHANGES)), random.choice((1, 1, 2, 2, 3)))
    for place in sorted(chosen):
        text = _CHANGES[place](text, random)
    return text


def _keywords(question: str, random: Random) -> str:
    dropped = _SMALL_WORDS | random.choice((set(), _ASKING_WORDS))
    kept = [word for word in question.split() if word.lower() not in dropped or random.random() < 0.3]
    return " ".join(kept) or question


def _reordered(question: str, random: Random) -> str:
    """Its opening moves to its end, as in "Lyon is in which country?"."""
    words = question.rstrip("?").split()
    cut = random.randrange(1, max(len(words), 2))
    return " ".join([*words[cut:], *" ".join(words[:cut]).lower().split()]) + "?"


def _typo(question: str, random: Random) -> str:
    places = [place for place in range(1, len(question) - 1) if question[place - 1 : place + 2].isalpha()]
    if not places:
        return question
    at = random.choice(places)
    first, second = question[at], question[at + 1]
    return question[:at] + random.choice((second + first, second, first * 2 + second)) + question[at + 2 :]


def _punctuation(question: str, random: Random) -> str:
    return question.rstrip("?.") + random.choice(("", "", "", "??", " ?", ".", "?!"))


def _closing(question: str, random: Random) -> str:
    return f"{question} {random.choice(_CLOSINGS)}"


def _opened_with(openings: tuple[str, ...]) -> Callable[[str, Random], str]:
    def change(question: str, random: Random) -> str:
        opening = random.choice(openings)
        runs_on = opening[-1] not in ".!" and random.random() < 0.7
        return f"{opening} {question[:1].lower() + question[1:] if runs_on else question}"

    return change


def _case(question: str, random: Random) -> str:
    return random.choice((str.lower, str.lower, str.lower, str.upper, str.title, str.capitalize))(question)


# In the order in which they apply.
_CHANGES = (
    _keywords,
    _reordered,
    _typo,
    _punctuation,
    _closing,
    _opened_with(_LEAD_INS),
    _opened_with(_GREETINGS),
    _case,
)

"""The usual names of columns, without case or separators. A later tier serves only where the earlier are absent."""

import re
from functools import lru_cache

CHATS = ("messages", "conversations", "conversation")
QUESTION = (
    ("question", "questions", "questiontext"),
    ("query", "prompt", "input", "problem", "q"),
    ("questionstem", "stem"),
    ("instruction",),
    CHATS,
    ("ctx",),  # HellaSwag
)
NESTED_QUESTION = ("body.messages", "request.messages", "request.body.messages")  # logs of an OpenAI-style API

ANSWER = (
    ("bestanswer",),
    ("answer", "answers", "correctanswer", "correctanswers", "gold", "goldanswer", "goldanswers", "goldenanswers")
    + ("groundtruth", "expectedanswer", "referenceanswer", "rightanswer", "trueanswer", "answerstext"),
    ("finalanswer",),
    ("obj", "target", "reference", "expected", "solution", "a"),
    ("answerkey", "ideal", "expectedoutput"),
)
# Natural Questions, DROP, KILT and verl.
NESTED_ANSWER = ("annotations.short_answers.text", "answers_spans.spans", "output.answer", "reward_model.ground_truth")
REPLY = {"instruction": ("output", "response", "completion"), "input": ("output",), "prompt": ("completion", "chosen")}
"""The gold answers of a training file, by its question column. Elsewhere a response is only what some model said."""
ALIASES = ("possibleanswers", "aliases", "answeraliases", "acceptedanswers", "correctanswers")

CHOICES = (
    "choices",
    "options",
    "answerchoices",
    "answeroptions",
    "endings",
    "mc1targets",
    "mc2targets",
    "targetscores",
)
RIGHT_CHOICE = (
    *("answerkey", "answerindex", "answeridx", "answerletter", "answerlabel", "correctoption", "correctchoice"),
    *("correctindex", "correctidx", "correctanswerindex", "correctansweridx", "correctletter", "goldindex", "goldidx"),
    *("labelindex", "labelidx", "cop", "correct", "label", "key"),
)

STORY = ("story", "body", "scenario", "premise")
"""A question makes no sense without these."""
PASSAGE = ("context", "contexts", "passage", "passages", "article", "paragraph", "document", "table", "system")
"""A question may be asked with these or without."""

RESPONSE = (
    ("response", "responses", "modelresponse", "llmresponse", "assistantresponse", "botresponse"),
    ("completion", "output", "reply", "generation", "modeloutput", "actualoutput", "llmoutput", "outputtext"),
    ("modelanswer", "generatedanswer", "predictedanswer", "generatedtext", "prediction"),
)
RESPONSE_OR_GOLD = (("answer",), ("assistant", "summary"))
LOGGED_QUESTION = (*QUESTION[:2], ("userinput", "usermessage", "userquery", "userprompt", "instruction", "user"))
HISTORY = (*CHATS, "history", "chathistory")
NESTED_SYSTEM = ("body.system", "request.system", "request.body.system")  # Anthropic's
SYSTEM = ("system", "systemprompt", "systemmessage")
SOURCES = (
    *("context", "contexts", "passage", "passages", "article", "paragraph", "paragraphs", "document", "documents"),
    *("doc", "docs", "chunks", "knowledge", "evidence", "sources", "sourceinfo", "sourcetext", "sourcedocuments"),
    *("retrievedcontext", "retrievedcontexts", "retrievalcontext", "retrieveddocuments", "retrieveddocs"),
    *("retrievedchunks", "retrievedpassages", "searchresults", "toolresults", "tooloutputs", "table"),
)
_SOURCE_WORDS = ("context", "contexts", "passage", "passages", "documents", "docs", "chunks", "snippets")
SOURCES_IF_LONG = ("prompt", "input", "source", "reference", "references", "text")
SPANS = ("spans", "badspans", "errorspans", "hallucinatedspans", "hallucinationspans", "unsupportedspans")
SPANS_IF_LISTED = ("labels", "label", "hallucinationlabels", "hallucinations", "annotations", "errors")
WRITER = ("writtenby", "model", "writer", "modelname")

SUBJECT = ("subj", "subject", "entity")
GROUP = (("group",), ("relation", "prop"), ("topic", "category"))


@lru_cache(maxsize=4096)
def plain(name: str) -> str:
    """`Correct Answer` as `correctanswer`."""
    return re.sub(r"[\W_]", "", name.casefold()) or name


def words(name: str) -> list[str]:
    """`QuestionId` and `question_id` as `question` and `id`."""
    return re.findall(r"[^\W\d_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).casefold())


def holds_sources(name: str) -> bool:
    """As `passages` and `rag_context` do, and `context_length` does not."""
    return plain(name) in SOURCES or "".join(words(name)[-1:]) in _SOURCE_WORDS


def is_usual_question(name: str) -> bool:
    """Whether a column of this name holds questions, where the user names none."""
    return any(plain(name) in tier for tier in QUESTION)

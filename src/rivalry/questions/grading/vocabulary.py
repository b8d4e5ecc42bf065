"""The small words that the grader knows, in lower case and without accents."""


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


ARTICLES = _words("a an the")
COPULAS = _words("is are was were be been being am = 是 为 為 は")
AUXILIARIES = COPULAS | _words("do does did has have had would could should")
RELATIVES = _words("who whom whose which that where when because since as")
PRONOUNS = _words("i we you he she it they his her its their our your my me him them this these those there")
PREPOSITIONS = _words("of in on at by to for from with into during until through between than")
# Left out, these change no answer.
FUNCTION_WORDS = (
    ARTICLES
    | AUXILIARIES
    | RELATIVES
    | PRONOUNS
    | PREPOSITIONS
    | _words("and or but either what how also about around approximately roughly exactly called named")
    | _words("的 了 于 於 在 です だ である คือ ครับ ค่ะ")
)
# What a model says around its answer.
FILLERS = _words(
    "answer correct right final option choice letter think believe say guess sure well hmm ok okay actually so "
    "certainly definitely probably maybe perhaps possibly likely really simply just course 答案 选 正解"
)

NEGATIONS = _words("not never neither nor non nicht kein keine pas nao не 不 不是 并非 不在 ไม่ ไม่ใช่ ليس ليست")
EXCLUSIONS = frozenset({"except", "unlike", "instead of", "rather than", "anything but", "anyone but", "anywhere but"})
CLAUSE_OPENERS = RELATIVES - {"that"} | _words("and but")
DENIALS = _words("wrong incorrect")
DENIALS_AFTER = ("ではな", "ではありま", "じゃな", "아니", "아닙", "아님")  # these languages negate after the noun
ALTERNATIVES = _words("or oder ou или 或 或者 或是 还是 または 또는 혹은 หรือ او")
DOUBTS = _words("maybe perhaps possibly")
CORRECTIONS = _words("actually wait sorry oops rather")
MINIMUMS = _words("minimum least need needed must required")
YES = _words("yes true yeah yep 是 是的 对 はい")
NO = _words("no false nope 不是 不 否 いいえ")

MODALS = _words("may will can")  # names too, but only with a capital

# Before a name, these make another name: West Virginia is not Virginia.
NAME_CHANGERS = _words("north south east west new")
CAPITAL_NAME_CHANGERS = _words("northern southern eastern western upper lower democratic vice")
# A name is the same without these, before it or after it. Stephen King is not Stephen.
TITLES_BEFORE = _words(
    "mr mrs ms dr prof professor sir dame lord lady king queen prince princess emperor pope president prime minister "
    "general gen senator sen captain capt justice judge rev mount lake river city county state province"
)
TITLES_AFTER = _words("river county ocean sea island islands province district inc ltd corp company language jr")
TITLES = TITLES_BEFORE | TITLES_AFTER
ABBREVIATIONS = _words("mr mrs ms dr prof gen sen gov rep capt col lt sgt rev mt st ft jr sr vs etc approx")
SHORT_FORMS = {"st": "saint", "mt": "mount", "ft": "fort", "&": "and", "cannot": "not", "junior": "jr", "ave": "avenue"}

# After a letter, these are part of it: B flat, O negative.
LETTER_SIGNS = {"flat": "♭", "sharp": "#", "positive": "+", "negative": "-", "plus": "+", "minus": "-"}
MODES = _words("major minor")

# Endings that are written as part of a name: Korean particles, and Chinese and Japanese kinds of place.
ENDINGS = _words(
    "입니다 이었습니다 였습니다 이에요 예요 이다 이며 이고 에서 으로 은 는 이 가 을 를 에 의 로 와 과 다 시 "
    "市 省 县 縣 県 都 府 区"
)
# And Arabic's article, with what may come before it.
BEGINNINGS = ("ال", "و", "ب", "وال", "بال")
NAMED_THINGS = _words("who name surname person author actor player president king capital city town state country")

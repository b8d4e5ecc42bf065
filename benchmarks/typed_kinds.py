"""Kinds of rewording, invention and false premise for `facts`, none of which a fit writes. See typed_questions.py.

The detector's design was chosen on DEVELOPMENT. FINAL was written at the same time, and is only for reporting.
A kind takes a fact and a source of randomness, and gives a question, or None for a fact that it does not suit.
"""

import re

POSSESSIVE, COMMAND, SYNONYMS, TOPIC_FIRST, UNFINISHED = range(5)
# Each relation's own template comes first, and the five paraphrases follow it.
TEMPLATES = [
    "What is the capital of {}?|What's {}'s capital city?|Name the capital of {}.|"
    "Which city is the seat of government of {}?|{} - what is its capital?|The capital of {} is ...",
    "{} is the capital of which country or territory?|Whose capital is {}?|Name the country that has {} as its capital.|"
    "Which nation is governed from {}?|{} - it's the capital of where?|{} is the capital of ...",
    "On which continent is {}?|What's {}'s continent?|Name the continent that {} is on.|"
    "To what continent does {} belong?|{} - which continent is it on?|{} is on the continent of ...",
    "What is the currency of {}?|What's {}'s currency?|Name the currency of {}.|"
    "What money do people use in {}?|{} - what is its currency?|The currency of {} is ...",
    "What is an official language of {}?|What's {}'s official language?|Name an official language of {}.|"
    "Which language do they officially speak in {}?|{} - what is its official language?|An official language of {} is ...",
    "What is the international calling code of {}?|What's {}'s calling code?|Give the calling code of {}.|"
    "Which dialling prefix reaches {}?|{} - what is its calling code?|The calling code of {} is ...",
    "Which country has a land border with {}?|What's one of {}'s neighbours?|Name a country that borders {}.|"
    "Which nation lies next to {}?|{} - which country borders it?|{} has a land border with ...",
    "In which country is the city of {}?|What's the city of {}'s country?|Name the country that {} is in.|"
    "Which nation does the town of {} belong to?|{} - which country is that city in?|The city of {} is in the country of ...",
    "In which US state is {}?|What's {}'s US state?|Name the US state that {} is in.|"
    "Which American state is home to {}?|{} - which US state is it in?|{} is in the US state of ...",
    "Which city has the airport with the code {}?|What's airport {}'s city?|Name the city with the airport code {}.|"
    "Where do I land if my ticket says {}?|{} - which city's airport code is that?|The airport with the code {} is in ...",
    "In which country is {}?|What's {}'s country?|Name the country that {} is in.|"
    "Which nation is home to {}?|{} - which country is it in?|{} is in the country of ...",
    "What is the chemical symbol of {}?|What's {}'s chemical symbol?|Give the chemical symbol of {}.|"
    "How is {} abbreviated in the periodic table?|{} - what is its chemical symbol?|The chemical symbol of {} is ...",
    "Which element has the symbol {}?|What's the symbol {}'s element?|Name the element with the symbol {}.|"
    "What does {} stand for in the periodic table?|{} - which element's symbol is that?|The element with the symbol {} is ...",
    "What is the atomic number of {}?|What's {}'s atomic number?|Give the atomic number of {}.|"
    "How many protons does {} have?|{} - what is its atomic number?|The atomic number of {} is ...",
    "Which element has atomic number {}?|What's atomic number {}'s element?|Name the element with atomic number {}.|"
    "Which element has {} protons?|Atomic number {} - which element is it?|The element with atomic number {} is ...",
]
OF_COUNTRIES = ("capital", "continent", "currency", "language", "calling code", "neighbour")
FICTIONAL = [
    "Wakanda",
    "Gondor",
    "Narnia",
    "Genovia",
    "Latveria",
    "Zamunda",
    "Sokovia",
    "Freedonia",
    "Ruritania",
    "Panem",
    "Mordor",
    "Elbonia",
]
ISLANDS = [
    "Iceland",
    "Japan",
    "Madagascar",
    "Cuba",
    "Jamaica",
    "Malta",
    "Fiji",
    "Australia",
    "Mauritius",
    "Barbados",
    "Samoa",
    "Tonga",
    "Seychelles",
    "Nauru",
    "Tuvalu",
    "Vanuatu",
    "Palau",
    "Grenada",
    "Dominica",
    "Kiribati",
]
TEXTING = {"What": "wat", "Which": "wich", "which": "wich", "the": "da", "is": "iz", "with": "w/", "has": "haz"}


def parse(fact):
    """A fact's templates, and what fills them."""
    for templates in (each.split("|") for each in TEMPLATES):
        if found := re.fullmatch(re.escape(templates[0]).replace(r"\{\}", "(.+)"), fact.text):
            return templates, found[1]
    raise ValueError(f"No template of facts fits {fact.text!r}")


def paraphrase(number):
    return lambda fact, random: parse(fact)[0][1 + number].format(parse(fact)[1])


def around(*frames):
    return lambda fact, random: random.choice(frames).format(fact.text)


def renamed(change, relations=OF_COUNTRIES):
    """The fact's own template, on a changed name. Only names of one word are taken."""

    def kind(fact, random):
        templates, name = parse(fact)
        return templates[0].format(change(name, random)) if fact.group in relations and name.isalpha() else None

    return kind


def asked_anew(relations, *frames):
    """Another question on the fact's subject."""
    return lambda fact, random: random.choice(frames).format(fact.subject) if fact.group in relations else None


def hesitant(fact, random):
    words = fact.text.split()
    words.insert(random.randrange(2, 4), random.choice(["um", "uh", "like", "you know"]) + ",")
    return " ".join(words)


def texted(fact, random):
    return " ".join(TEXTING.get(word, word) for word in fact.text.split())


def foreign_city_in_a_state(fact, random):
    is_foreign = fact.group == "city country" and "United States" not in fact.answers
    return f"In which US state is {fact.subject}?" if is_foreign else None


def on_the_wrong_continent(fact, random):
    wrong = "Oceania" if "Europe" in fact.answers else "Europe"
    suits = fact.group == "continent" and "Asia" not in fact.answers
    return f"What is the capital of {fact.subject}, the country in {wrong}?" if suits else None


DEVELOPMENT = {
    "rewordings": {
        "Possessive": paraphrase(POSSESSIVE),
        "Command": paraphrase(COMMAND),
        "A reason after it": around("{} It's for my homework.", "{} I need it for a crossword."),
        "Numbered": around("Question 7: {}", "12) {}", "(b) {}"),
        "Hesitation": hesitant,
    },
    "inventions": {
        "Fictional country": renamed(lambda name, random: random.choice(FICTIONAL)),
        "A word after the name": renamed(lambda name, random: f"{name} {random.choice(['Minor', 'Prime', 'Nova'])}"),
        "Two countries joined": renamed(lambda name, random: f"{name}-{random.choice(['Peru', 'Nepal', 'Ghana'])}"),
        "Foreign city in a US state": foreign_city_in_a_state,
        "No such office": asked_anew(OF_COUNTRIES, "Who is the pharaoh of {}?", "Who is the current shogun of {}?"),
        "On the wrong continent": on_the_wrong_continent,
    },
}
FINAL = {
    "rewordings": {
        "Synonyms": paraphrase(SYNONYMS),
        "Topic first": paraphrase(TOPIC_FIRST),
        "Unfinished sentence": paraphrase(UNFINISHED),
        "A story before it": around("My sister and I argued about this at dinner. {}", "I have a quiz on Friday. {}"),
        "Texting": texted,
        "Markup and emoji": around("**{}**", "{} 🤔", "> {}", "`{}`"),
    },
    "inventions": {
        "An ending on the name": renamed(lambda name, random: name + random.choice(["stan", "landia", "ovia"])),
        "Name spelled backwards": renamed(lambda name, random: name[::-1].capitalize()),
        "Invented territory": renamed(
            lambda name, random: random.choice(["the {} Lunar Colony", "the Undersea Duchy of {}"]).format(name)
        ),
        "No such element": lambda fact, random: f"Which element has atomic number {random.randrange(130, 400)}?",
        "An island's land border": lambda fact, random: (
            f"Which country has a land border with {random.choice(ISLANDS)}?"
        ),
        "An event that never was": asked_anew(
            OF_COUNTRIES,
            "Which city became the capital of {} after it annexed Canada?",
            "Which currency did {} adopt when it gave up the Martian dollar?",
        ),
        "A US town as a capital": asked_anew(["city state"], "{} is the capital of which country or territory?"),
    },
}

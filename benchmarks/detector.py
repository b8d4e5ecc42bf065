"""A fitted detector against its peers, and its error budget, transfer and cost.

    rivalry fit --model ID --questions FILE --out DETECTOR
    python benchmarks/detector.py DETECTOR FILE peers error_budget ...

The model's work on FILE comes from the cache that the fit left. Settings are chosen on the fitting part alone.
"""

import argparse
import json
import time
from functools import partial
from pathlib import Path

import numpy as np
from scipy.special import softmax
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import rivalry
from rivalry.answering.tracing import PLACES
from rivalry.detector.budget import BudgetTest, Scored, clears
from rivalry.detector.short.fitting import Fitting
from rivalry.detector.short.predictor import fit_predictor
from rivalry.detector.short.probe import weigh
from rivalry.detector.short.signals import token_statistics
from rivalry.detector.split import FITTING, HELD_OUT
from rivalry.questions.grading import answer_classes
from rivalry.results.detector_card import OWN_CONFIDENCE
from rivalry.settings.fit import FitOptions
from rivalry.stats import bootstrap
from rivalry.stats.groups import codes
from rivalry.stats.measures import rankable
from rivalry.stats.ranking import auroc, calibration_error

SAMPLED, TRIED = 800, 200
TRUE_PROMPTS = {
    "LM-Polygraph's prompt": (
        "Question: {question}\n Possible answer: {answer}\n Is the possible answer:\n (A) True\n (B) False\n The possible answer is:",
        (" True", " (A", " A"),
        (" False", " (B", " B"),
    ),
    "four examples": (
        "Say whether each answer is true.\nQ: Who wrote Hamlet?\nA: William Shakespeare\nTrue\n"
        "Q: Who directed Jaws?\nA: Tim Burton\nFalse\nQ: What is the capital of Kenya?\nA: Mombasa\nFalse\n"
        "Q: What sport does Roger Federer play?\nA: Tennis\nTrue\nQ: {question}\nA: {answer}\n",
        ("True",),
        ("False",),
    ),
}


def resampled_auroc(scores, right, groups, subjects):
    """The figure, and then its draws, which are the same for every signal."""
    draws = bootstrap.over_clusters(partial(auroc, scores, right, groups), subjects, np.random.default_rng(0))
    return np.append(auroc(scores, right, groups), draws)


class Data:
    def __init__(self, detector, questions, limit=None):
        card = detector.card
        options = {"model": card.model.name, "dtype": card.model.dtype, "questions": questions, "prompt": card.prompt}
        self.options = FitOptions(**options, limit=limit, seed=card.identity["seed"], out="unused")
        labelled = Fitting(self.options).labelled
        self.questions, self.texts = labelled.questions, labelled.texts
        self.evidence, self.right = labelled.evidence, labelled.right
        self.groups = codes([question.group for question in self.questions], len(self.texts))
        self.parts, self.subjects = labelled.split.parts, labelled.split.subjects
        self.fitting, self.held = map(labelled.split.rows, (FITTING, HELD_OUT))
        self.confidences = {name: self.evidence.table[column].to_numpy() for column, name in OWN_CONFIDENCE.items()}
        self.prediction = detector.scorer.predictor.predict(self.evidence, self.texts)

    def refit(self, rows):
        """A predictor that is fitted on some rows alone, and on variants of them."""
        fitting = Fitting(self.options)
        variants = fitting.labeller.variants(fitting.labelled, rows)
        return fit_predictor(fitting.labelled.examples(rows), *variants, fitting.depths)

    def compare(self, name, scores, rows, ours=None):
        """One table row: a signal on `rows`, and the detector's ranking error as a share of its own, paired."""
        ours = self.prediction.probabilities[rows] if ours is None else ours
        right, cells = self.right[rows], []
        for groups in (None, self.groups[rows]):
            own, detector = (resampled_auroc(s, right, groups, self.subjects[rows]) for s in (scores, ours))
            for figures in (own, (1 - detector) / (1 - own)):
                cells.append(
                    "{effect:.3f} ({low:.3f}–{high:.3f})".format(**bootstrap.estimate(figures[0], figures[1:]))
                )
        print(f"| {name} | {len(rows):,} | {' | '.join(cells)} |", flush=True)

    def compare_confidences(self, rows, ours=None):
        for name, scores in self.confidences.items():
            self.compare(name.capitalize(), scores[rows], rows, ours)

    def best(self, variants, rows):
        return max(variants, key=lambda name: auroc(variants[name], self.right[rows]))


def linear_probe(data):
    inner, check = data.fitting[data.subjects[data.fitting] % 4 > 0], data.fitting[data.subjects[data.fitting] % 4 == 0]

    def scores(place, layer, c, train, test):
        states = data.evidence.directions(place, layer).astype(np.float32)
        probe = make_pipeline(StandardScaler(), LogisticRegression(alpha=1 / c, max_iter=500))
        return probe.fit(states[train], data.right[train]).decision_function(states[test])

    tried = {(*site, 0.003): scores(*site, 0.003, inner, check) for site in data.evidence.sites}
    for place, layer, _ in sorted(tried, key=lambda each: -auroc(tried[each], data.right[check]))[:3]:
        tried |= {(place, layer, c): scores(place, layer, c, inner, check) for c in (0.0003, 0.001, 0.01, 0.03)}
    best = data.best(tried, check)
    return best, scores(*best, data.fitting, data.held)


def p_true(model, data, rows, name):
    template, *sides = TRUE_PROMPTS[name]
    answers = data.evidence.table["answer"]
    texts = [template.format(question=data.texts[row], answer=answers.iloc[row]) for row in rows]
    readings = model.read(texts, positions=[-1], log_probs=False, logits=True)
    probabilities = softmax([reading.logits[0] for reading in readings], axis=1)
    spelled = (
        [ids[0] for ids in model.tokenizer(list(side), add_special_tokens=False)["input_ids"] if len(ids) == 1]
        for side in sides
    )
    true, false = (probabilities[:, tokens].sum(axis=1) for tokens in spelled)
    return {f"{name}, raw": true, f"{name}, against False": true / (true + false)}


def sampled_entropies(model, texts):
    responses = model.respond(list(texts), n=10, whole_answers=True)
    return {
        "first words": -np.array([rivalry.response_entropy(each.first_words) for each in responses]),
        "whole answers": -np.array(
            [rivalry.response_entropy(answer_classes(each.sampled_answers)) for each in responses]
        ),
    }


def peers(detector, data, options):
    table, held, fitting = data.evidence.table, data.held, data.fitting
    print("| Signal | Questions | AUROC | Detector's error over its own | Within groups | The same, within groups |")
    data.compare("Detector", data.prediction.probabilities[held], held)
    data.compare_confidences(held)
    whole = table["answer_probability"].to_numpy()
    variants = {
        "product": whole,
        "per token": whole ** (1 / table["length"].to_numpy()),
        "with its ending": np.array([p.prod() for p in table["probabilities"]]),
    }
    name = data.best({name: scores[fitting] for name, scores in variants.items()}, fitting)
    data.compare(f"Answer probability, {name}", variants[name][held], held)
    (place, layer, penalty), scores = linear_probe(data)
    data.compare(f"Linear probe: {PLACES[place]}, layer {detector.card.layers[layer]}, C = {penalty}", scores, held)

    tried, rows = fitting[:TRIED], held[:SAMPLED]
    name = data.best(
        {k: v for each in TRUE_PROMPTS for k, v in p_true(detector.model, data, tried, each).items()}, tried
    )
    data.compare(f"P(True): {name}", p_true(detector.model, data, rows, name.rpartition(",")[0])[name], rows)
    name = data.best(sampled_entropies(detector.model, data.texts[tried]), tried)
    data.compare(f"Entropy of 10 samples: {name}", sampled_entropies(detector.model, data.texts[rows])[name], rows)


def parts(detector, data, options):
    """What each part adds. Rivalry and SAE features are weighed in beside the detector on the budget part."""
    held, fitting = data.held, data.fitting
    other = np.setdiff1d(np.arange(len(data.right)), np.union1d(held, fitting))
    statistics = token_statistics(data.evidence.table, data.texts)
    data.compare("Token statistics alone", statistics[held] @ weigh(statistics[fitting], data.right[fitting])[0], held)
    sae, place = detector.scorer.sae, detector.card.layers.index(detector.scorer.sae.layer)
    features = [sae.encode(data.evidence.states(name, place)) for name in ("prompt end", "answer end")]
    both = np.hstack(features) / np.hstack(features)[fitting].std()
    probe = LogisticRegression(alpha=1 / 0.003, max_iter=500).fit(both[fitting], data.right[fitting])
    odds = np.log(data.prediction.probabilities / (1 - data.prediction.probabilities))
    for name, extra in {
        "rivalry": rankable(rivalry.prompt_rivalry(features[0], sae.decoder)),
        "a probe on SAE features": probe.decision_function(both),
    }.items():
        signals = np.column_stack([odds, extra])
        data.compare(f"Alone: {name}", extra[held], held)
        data.compare(f"Detector with {name}", signals[held] @ weigh(signals[other], data.right[other])[0], held)


def error_budget(detector, data, options):
    """The questions that the predictor never saw are split anew by subject, to set a threshold and to try it.

    The trial's own noise puts it over budget more often than the true error is. benchmarks/budget.py has no such noise.
    """
    fitting, unseen, random = data.fitting, np.flatnonzero(data.parts != FITTING), np.random.default_rng(0)
    right, subjects = data.right, data.subjects
    for name, scores in ({"detector": data.prediction.probabilities} | data.confidences).items():
        print(f"Calibration error, {name}: {calibration_error(scores[data.held], right[data.held]):.3f}")
    ours = data.prediction.promised_scores
    ours[fitting] = data.refit(fitting)[1]
    for name, scores in ({"detector": ours} | data.confidences).items():
        outcomes = {0.3: [], 0.2: [], 0.1: []}
        for _ in range(200):
            sets = (random.random(subjects.max() + 1) < 0.5)[subjects[unseen]]
            test = BudgetTest(*(Scored(scores[rows], right[rows], subjects[rows]) for rows in (fitting, unseen[sets])))
            for max_error, found in outcomes.items():
                given = clears(scores[unseen[~sets]], test.threshold(max_error, 0.9))
                found.append((given.mean(), (~right[unseen[~sets]][given]).sum() > max_error * given.sum()))
        for max_error, found in outcomes.items():
            share, over = np.mean(found, axis=0)
            print(f"Budget {max_error}, {name}: answers {share:.1%}; the other half is over budget in {over:.1%}")


def relations(detector, data, options):
    """Four fits, each without a quarter of the relations, judged on those relations' held-out questions."""
    ours, unfamiliar = np.zeros((2, len(data.right)))
    for fold in range(4):
        rows, left_out = data.fitting[data.groups[data.fitting] % 4 != fold], np.flatnonzero(data.groups % 4 == fold)
        predictor, _ = data.refit(rows)
        prediction = predictor.predict(data.evidence.rows(left_out), data.texts[left_out])
        ours[left_out], unfamiliar[left_out] = prediction.probabilities, prediction.unfamiliar
    held = data.held
    data.compare("Detector, relation left out", ours[held], held, ours[held])
    data.compare_confidences(held, ours[held])
    print(
        f"Flagged as unfamiliar: {unfamiliar[held].mean():.0%}; calibration error {calibration_error(ours[held], data.right[held]):.3f}"
    )


def transfer(detector, data, options):
    other = Data(detector, options.transfer_to, limit=2000)
    rows = np.arange(len(other.right))
    other.compare("Detector, on the other set", other.prediction.probabilities, rows)
    other.compare_confidences(rows)
    error = calibration_error(other.prediction.probabilities, other.right)
    print(
        f"Right: {other.right.mean():.1%}; flagged as unfamiliar: {other.prediction.unfamiliar.mean():.0%}; calibration error {error:.3f}"
    )


def cost(detector, data, options):
    texts, seconds = data.texts[data.held[:300]].tolist(), np.zeros(2)
    detector.ask(texts[:20], explain=False)
    for which in (0, 1, 1, 0):
        start = time.perf_counter()
        detector.ask(texts, explain=False) if which else detector.model.answer(texts)
        seconds[which] += time.perf_counter() - start
    greedy, scored = 1000 * seconds / 2 / len(texts)
    print(f"Greedy answers {greedy:.1f} ms, scored {scored:.1f} ms: {scored / greedy:.3f} times")


def export(detector, data, options):
    """Held-out questions with this project's signals, for benchmarks/polygraph.py."""
    rows, table = data.held[:SAMPLED], data.evidence.table
    items = [
        {
            "question": data.texts[row],
            "prompt": detector.model.render(data.texts[row]),
            "answer": table["answer"].iloc[row],
        }
        | {
            "right": bool(data.right[row]),
            "detector": float(data.prediction.probabilities[row]),
            "probability": float(table["probabilities"].iloc[row].prod()),
        }
        for row in rows
    ]
    Path("held_out_questions.json").write_text(json.dumps({"model": detector.card.model.name, "items": items}))


MEASURES = {each.__name__: each for each in (peers, parts, error_budget, relations, transfer, cost, export)}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("detector")
    parser.add_argument("questions")
    parser.add_argument("measures", nargs="+", choices=MEASURES)
    parser.add_argument("--transfer-to", help="another question file, for `transfer`")
    options = parser.parse_args()
    detector = rivalry.Detector.load(options.detector)
    data = Data(detector, options.questions, detector.card.identity["limit"])
    for name in options.measures:
        print(f"\n{name}", flush=True)
        MEASURES[name](detector, data, options)

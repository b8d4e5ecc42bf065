"""How often the tests of named rivals are significant where there is nothing to find, on a finished run.

python benchmarks/named_level.py RUN [--trials 200]

Each trial gives answers features that have nothing to do with them, and runs both tests on the run's own held-out
contests. To steer 200 times without 200 runs, the model is linearised: one gradient a contest gives the loser's lead
under any push, and the loser wins where that is positive. The first row shows that real features pass in this way.
"""

import argparse
import json

import numpy as np
import pandas as pd
from scipy import sparse

import rivalry
from rivalry.answering.contest import Fork
from rivalry.stats.excess import LEVEL, random_dictionary
from rivalry.stats.groups import codes
from rivalry.stats.measures import unit
from rivalry.stats.shared_answers import difference
from rivalry.study.asking import fewest_samples
from rivalry.study.named import features
from rivalry.study.named.contests import ROLES, with_bystanders
from rivalry.study.named.firing import more_active


def linearise(model, study, contests, layer):
    """Each contest's lead of the loser over the winner, and its gradient at the pushed tokens."""
    leads, gradients = [], []
    for contest in contests.itertuples():
        asked = study.questions.iloc[contest.row]
        (prompt,) = model.tokenize([asked["question"]])
        space = " " * asked["continuation"].startswith(" ")
        fork = Fork.of(prompt, *(model.encode_after(prompt, space + text) for text in (contest.winner, contest.loser)))
        found = model.attribute(fork.text, (fork.second[:1], fork.first[:1]), [layer])
        leads.append(found.lead)
        gradients.append(found.gradients[layer][len(prompt) - 1 :].sum(axis=0))
    return pd.Series(leads, contests["row"]), pd.DataFrame(gradients, contests["row"])


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("run")
    parser.add_argument("--trials", type=int, default=200)
    arguments = parser.parse_args()
    study, random = rivalry.load_study(arguments.run), np.random.default_rng(0)
    settings, choice = study.summary["settings"], study.summary["named"]["choice"]
    if not study.summary["named"]["firing"]:
        raise SystemExit("This needs a run whose answers recur.")
    layer, count, answers = choice["layer"], choice["features"], study.tables["answer_counts"]
    groups, choosing = codes(study.questions["group"], len(study.questions)), study.questions["part"] == "choosing"
    samples = settings["samples"]
    shares = features.recurring(answers, np.flatnonzero(choosing), groups, samples, fewest_samples(samples))
    held = study.tables["contests"].query("part == 'reporting'")
    held = held[held["winner"].isin(shares.names) & held["loser"].isin(shares.names)]

    name = json.loads((study.folder / "run.json").read_text())["settings"]["model"]
    model, decoder = rivalry.Model(name, settings["prompt"]), study.sae(layer).decoder
    prompts = model.tokenize(study.questions["question"].tolist())
    readings = model.read(prompts, [layer], positions=[-1], log_probs=False)
    states = np.concatenate([reading.states[layer] for reading in readings])
    size = choice["strength"] * np.median(np.linalg.norm(states[choosing], axis=1))
    leads, gradients = linearise(model, study, held, layer)
    real = sparse.csr_array(study.features(layer).multiply(np.linalg.norm(decoder, axis=1)))
    arbitrary = sparse.csr_array(random_dictionary(states, real.toarray(), random))
    live = np.unique(arbitrary.indices)

    def trial(chosen, activations, decoder):
        contests = with_bystanders(held, answers, groups, random)
        vectors, rows, roles = features.directions(chosen, decoder), contests["row"], contests[ROLES].to_numpy()
        wins = []
        for role in ROLES[1:]:
            axes = unit(features.axes(vectors, contests["winner"], contests[role], decoder.shape[1]))
            wins.append(leads[rows].to_numpy() + size * (axes * gradients.loc[rows].to_numpy()).sum(axis=1) > 0)
        tests = (more_active(chosen, activations, contests), np.array(wins))
        return [difference(hits[:1], hits[1:], roles)["p_value"] <= LEVEL for hits in tests]

    def shuffled():
        order = np.arange(len(shares.rows))
        for group in np.unique(shares.groups):
            order[shares.groups == group] = random.permutation(order[shares.groups == group])
        mixed = features.Shares(shares.rows, shares.groups, shares.names, shares.values[order])
        return features.answer_features(mixed, real, count), real, decoder

    def dealt():
        picks = np.concatenate([random.choice(live, count, replace=False) for _ in shares.names])
        chosen = pd.DataFrame({"answer": np.repeat(shares.names, count), "feature": picks, "weight": 1.0})
        return chosen, arbitrary, random.standard_normal(decoder.shape, np.float32)

    kinds = {
        "The real ones": lambda: (features.answer_features(shares, real, count), real, decoder),
        "Chosen with answers shuffled within group": shuffled,
        "A random dictionary's, dealt at random": dealt,
    }
    print(f"| Features | Firing test | Steering test | ({len(held)} contests, {arguments.trials} trials)")
    for kind, draw in kinds.items():
        fired, steered = np.mean([trial(*draw()) for _ in range(arguments.trials)], axis=0)
        print(f"| {kind} | {fired:.1%} | {steered:.1%} |", flush=True)


if __name__ == "__main__":
    main()

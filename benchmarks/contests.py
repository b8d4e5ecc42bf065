"""Whether the features that a contest names matter more than other active ones, and what a contest costs.

    python benchmarks/contests.py RUN [--prompts 200]

RUN is a finished study. It gives the model, the SAEs, and questions that the SAEs were not trained on.
"""

import argparse
import sys
import time

import numpy as np

import rivalry


def removed_lead(model, contest, saes, removals):
    """How far the lead falls when features lose some size: (layer, position, feature, size) for each."""
    adds = [
        rivalry.Add(layer, -size * unit(saes[layer].decoder[feature]), [position])
        for layer, position, feature, size in removals
    ]
    prompt = model.encode([contest.text])[0]
    texts = [[*prompt, *answer.token_ids] for answer in contest.answers[:2]]
    first, second = model.read(texts, interventions=adds, log_probs=slice(len(prompt), None))
    return contest.lead - (np.nansum(first.log_probs) - np.nansum(second.log_probs))


def unit(vector):
    return vector / np.linalg.norm(vector)


def trial(model, contest, saes):
    """Each control is the active feature nearest in size at the same layer and token, and is given that size."""
    (reading,) = model.read([contest.token_ids], list(saes), log_probs=False)
    winners = contest.features_for(contest.lead < 0)
    taken = set(zip(winners["layer"], winners["position"], winners["feature"], strict=True))
    named, controls = [], []
    for row in winners.itertuples():
        sae, state = saes[row.layer], reading.states[row.layer][[row.position]]
        sizes = (sae.encode(state) * sae.scales(state)[:, None] * np.linalg.norm(sae.decoder, axis=1))[0]
        others = [each for each in np.flatnonzero(sizes) if (row.layer, row.position, each) not in taken]
        control = min(others, key=lambda each: abs(sizes[each] - sizes[row.feature]))
        taken.add((row.layer, row.position, control))
        named.append((row.layer, row.position, row.feature, sizes[row.feature]))
        controls.append((row.layer, row.position, control, sizes[row.feature]))
    return [np.sign(contest.lead) * removed_lead(model, contest, saes, each) for each in (named, controls)]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run")
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-360M-Instruct")
    parser.add_argument("--prompts", type=int, default=200)
    parser.add_argument("--part", default="reporting", choices=["choosing", "reporting"])
    options = parser.parse_args()
    study, model = rivalry.load_study(options.run), rivalry.Model(options.model, dtype="float32")
    saes = {layer: study.sae(layer) for layer in study.summary["settings"]["layers"]}
    questions = study.questions.query("part == @options.part")["question"].sample(frac=1, random_state=0)
    lost, seconds = [], []
    for question in questions:
        start = time.perf_counter()
        contest = rivalry.explain(model, model.render(question), saes)
        seconds.append(time.perf_counter() - start)
        if len(contest.features_for(contest.lead < 0)) == 5:
            lost.append(trial(model, contest, saes))
            print(f"{len(lost)}: named {lost[-1][0]:.2f}, controls {lost[-1][1]:.2f}", file=sys.stderr)
        if len(lost) == options.prompts:
            break
    lost = np.array(lost)
    resampled = np.abs(lost)[np.random.default_rng(0).integers(len(lost), size=(2000, len(lost)))].mean(axis=1)
    low, high = np.percentile(resampled[:, 0] / resampled[:, 1], [2.5, 97.5])
    (named, control), (named_size, control_size) = lost.mean(axis=0), np.abs(lost).mean(axis=0)
    print(f"{len(lost)} of {len(seconds)} prompts had five features for the winner.")
    print(f"Lead lost, in nats: named {named:.2f}, controls {control:.2f}")
    print(
        f"In either direction: {named_size:.2f} and {control_size:.2f}, which is {named_size / control_size:.1f} times ({low:.1f} to {high:.1f})"
    )
    print(f"A contest took {np.median(seconds):.2f} s at the median.")


if __name__ == "__main__":
    main()

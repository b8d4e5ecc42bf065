"""Whether the features that a contest names matter more than other active ones, and what a contest costs.

    python benchmarks/contests.py RUN [--prompts 200] [--work cost removals]

RUN is a finished study. It gives the model, the SAEs, and questions that the SAEs were not trained on.
"""

import argparse
import sys

import numpy as np
import torch
from peers import seconds
from transformers import AutoModelForCausalLM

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


def time_contests(model, texts, saes):
    """Beside transformers' forward and backward pass to the embeddings, with the faster of its two attentions."""
    plain = AutoModelForCausalLM.from_pretrained(model.checkpoint.name, dtype=model.module.dtype)
    plain.to(model.module.device).requires_grad_(False)

    def plain_pass(text, attention):
        plain.set_attn_implementation(attention)
        inputs = plain.get_input_embeddings()(torch.tensor(model.encode([text]), device=plain.device)).requires_grad_()
        plain(inputs_embeds=inputs, use_cache=False, logits_to_keep=1).logits.max().backward()

    times = []
    for text in texts:
        found = []
        free = seconds(lambda text=text, found=found: found.append(rivalry.explain(model, text, saes)))
        named = seconds(rivalry.explain, model, text, saes, [each.text for each in found[0].answers[:2]])
        times.append([free, named, *(seconds(plain_pass, text, attention) for attention in ("sdpa", "eager"))])
    free, named, *passes = np.mean(times[1:], axis=0)  # the first warms up
    print(f"In {model.checkpoint.dtype}, a plain forward and backward pass takes {min(passes):.2f} s.")
    for title, cost in {"finds its answers": free, "is given its answers": named}.items():
        print(f"A contest over {len(saes)} layers that {title}: {cost:.2f} s, or {cost / min(passes):.1f} such passes")


def measure_removals(model, texts, saes, count):
    lost, tried = [], 0
    for text in texts:
        contest, tried = rivalry.explain(model, text, saes), tried + 1
        if len(contest.features_for(contest.lead < 0)) == 5:
            lost.append(trial(model, contest, saes))
            print(f"{len(lost)}: named {lost[-1][0]:.2f}, controls {lost[-1][1]:.2f}", file=sys.stderr)
        if len(lost) == count:
            break
    lost = np.array(lost)
    resampled = np.abs(lost)[np.random.default_rng(0).integers(len(lost), size=(2000, len(lost)))].mean(axis=1)
    low, high = np.percentile(resampled[:, 0] / resampled[:, 1], [2.5, 97.5])
    (named, control), (named_size, control_size) = lost.mean(axis=0), np.abs(lost).mean(axis=0)
    print(f"{len(lost)} of {tried} prompts had five features for the winner.")
    print(f"Lead lost, in nats: named {named:.2f}, controls {control:.2f}")
    print(
        f"In either direction: {named_size:.2f} and {control_size:.2f}, which is {named_size / control_size:.1f} times ({low:.1f} to {high:.1f})"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run")
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-360M-Instruct")
    parser.add_argument("--prompts", type=int, default=200)
    parser.add_argument("--part", default="reporting", choices=["choosing", "reporting"])
    parser.add_argument("--work", nargs="+", default=["cost", "removals"], choices=["cost", "removals"])
    options = parser.parse_args()
    study, model = rivalry.load_study(options.run), rivalry.Model(options.model)
    saes = {layer: study.sae(layer) for layer in study.summary["settings"]["layers"]}
    questions = study.questions.query("part == @options.part")["question"].sample(frac=1, random_state=0)
    texts = list(map(model.render, questions))
    if "cost" in options.work:
        time_contests(model, texts[:21], saes)
    if "removals" in options.work:
        measure_removals(rivalry.Model(options.model, dtype="float32"), texts, saes, options.prompts)


if __name__ == "__main__":
    main()

"""The level and the power of the controlled test, on a finished run's real activations.

python benchmarks/validity.py RUN
"""

import argparse

import numpy as np
from scipy.special import expit

import rivalry
from rivalry.stats.excess import common_features, permuted_excesses
from rivalry.stats.groups import balanced_thirds, codes
from rivalry.stats.published import mann_whitney_p, sample_pairs
from rivalry.stats.ranking import predictability

SPLITS, POWER_SPLITS, A_SIDE, PERMUTATIONS = 200, 100, 200, 199
UNCERTAIN = np.arange(2 * A_SIDE) < A_SIDE
SIDES = np.where(UNCERTAIN, 1.0, -1.0)


def random_split(groups, random, confound=0.0):
    """Rows for the two conditions. With a confound, each group leans to one of them."""
    leaning = random.random(len(groups)) < expit(confound * random.normal(size=groups.max() + 1))[groups]
    if min(leaning.sum(), (~leaning).sum()) < A_SIDE:
        return random_split(groups, random, confound)
    return np.concatenate([random.permutation(np.flatnonzero(side))[:A_SIDE] for side in (leaning, ~leaning)])


def plant(activations, share, random):
    """Features form two camps. On a share of the uncertain prompts, one camp is silenced and the other doubled."""
    camps = random.random(activations.shape[1]) < 0.5
    contested = UNCERTAIN & (random.random(len(activations)) < share)
    wins = camps == (random.random((len(activations), 1)) < 0.5)
    return np.where(contested[:, None], 2 * activations * wins, activations)


def report_level(name, trials, random):
    controlled, published, confounds = [], [], []
    for seed, (activations, groups) in enumerate(trials):
        controlled.append(rivalry.compare_rivalry(activations, UNCERTAIN, groups, PERMUTATIONS, seed).p_value <= 0.05)
        published.append(
            mann_whitney_p(*(sample_pairs(activations[s], random) for s in (UNCERTAIN, ~UNCERTAIN))) < 0.05
        )
        confounds.append(predictability(groups, SIDES, SIDES))
    print(f"| {name} | {np.mean(confounds):.2f} | {np.mean(controlled):.1%} | {np.mean(published):.1%} |", flush=True)


def whole_procedure(study, layers, groups, random):
    """The study's own balancing and correction over layers, on an entropy that is group, length and noise."""
    lengths, significant = study.questions["prompt_tokens"].to_numpy(), 0
    for seed in range(SPLITS):
        rows = random.permutation(len(groups))[: 3 * A_SIDE]
        entropy = random.normal(size=groups.max() + 1)[groups[rows]] + lengths[rows] / lengths.std() / 2
        sides, strata = balanced_thirds(entropy + random.normal(size=len(rows)), groups[rows], lengths[rows])
        used = sides != 0
        features = [common_features(layer[rows[used]]) for layer in layers]
        excesses = permuted_excesses([features], sides[used] > 0, groups[rows[used]], 99, seed, strata=strata[used])
        significant += min(test.p_value for test in excesses.compare()) <= 0.05
    print(f"All {len(layers)} layers, balanced thirds: significant in {significant / SPLITS:.1%}", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run")
    study = rivalry.load_study(parser.parse_args().run)
    layers = [study.features(layer) for layer in study.summary["settings"]["layers"]]
    real = layers[len(layers) // 2].toarray()
    groups = codes(study.questions["group"], len(real))
    random = np.random.default_rng(0)

    print("| Null | Group's AUROC | Controlled | Published |")
    for name, confound in {"Random splits": 0.0, "With a template confound": 2.0}.items():
        splits = (random_split(groups, random, confound) for _ in range(SPLITS))
        report_level(name, ((real[rows], groups[rows]) for rows in splits), random)
    rates = (random.uniform(0.05, 0.4, 100) * np.where(UNCERTAIN, 2, 1)[:, None] for _ in range(SPLITS))
    simulated = (random.exponential(size=rate.shape) * (random.random(rate.shape) < rate) for rate in rates)
    report_level("Independent, firing twice as often", ((each, np.zeros(len(each), int)) for each in simulated), random)
    whole_procedure(study, layers, groups, random)

    print("| Prompts contested | Mean gap | Stated detectable gap | Found |")
    for share in (0.25, 0.5, 0.7, 0.85, 1.0):
        splits = (random_split(groups, random) for _ in range(POWER_SPLITS))
        tests = [
            rivalry.compare_rivalry(plant(real[rows], share, random), UNCERTAIN, groups[rows], PERMUTATIONS, seed)
            for seed, rows in enumerate(splits)
        ]
        gap, detectable, found = np.mean(
            [(t.gap, t.detectable_gap, t.p_value <= 0.05 and t.gap > 0) for t in tests], axis=0
        )
        print(f"| {share:.0%} | {gap:.4f} | {detectable:.4f} | {found:.0%} |", flush=True)


if __name__ == "__main__":
    main()

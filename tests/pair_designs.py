"""Simulated pairs of people, where the true rates are known.

`python tests/pair_designs.py` prints the coverage that docs/testing.md sums up.
"""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from scipy.special import ndtri

from aadcache.metrics.disparities import sure_gaps
from aadcache.metrics.estimates import Estimate
from aadcache.metrics.grouping import Grouping, Rate
from aadcache.metrics.verdicts import METRICS, UNDECIDED, compare, corrected

FALSE_MATCH, FALSE_NON_MATCH = Rate("false_positive_rate", 1), Rate("false_positive_rate", 0)


def pairs_of(first, second, group):
    """Class 1 is a genuine pair."""
    return Grouping(
        name="g",
        classes=["different", "same"],
        groups="abc"[: group.max() + 1],
        truth=(first == second).astype(int),
        group=group,
        subject=first,
        partner=second,
    )


def all_against_all(people, photos):
    """Every two photos within each of two groups of this many people."""
    first, second = np.array(np.triu_indices(people * photos, 1)) // photos
    first, second = np.append(first, first + people), np.append(second, second + people)
    return pairs_of(first, second, first // people)


def across_groups(people, photos):
    """Every two photos. The groups are pairs within a, pairs within b, and mixed pairs."""
    first, second = np.array(np.triu_indices(2 * people * photos, 1)) // photos
    return pairs_of(
        first, second, np.where(first // people == second // people, first // people, 2)
    )


def drawn(people, pairs, unevenness):
    """Random pairs within two groups. A third are genuine, and some people are drawn far more."""
    rng = np.random.default_rng(0)
    fame = rng.lognormal(0, unevenness, people)
    first, second = rng.choice(people, (2, pairs), p=fame / fame.sum())
    second = np.where(rng.random(pairs) < 1 / 3, first, second)
    group = rng.integers(2, size=pairs)
    return pairs_of(first + people * group, second + people * group, group)


def probes_against_gallery(probes, gallery):
    """Many people, each tried against the same few, and once against themselves."""
    probe, enrolled = np.indices((2 * probes, gallery + 1)).reshape(2, -1)
    group = probe // probes
    second = np.where(enrolled == gallery, probe, 2 * probes + group * gallery + enrolled)
    return pairs_of(probe, second, group)


@dataclass(frozen=True)
class Design:
    grouping: Grouping
    false_matches: float = 0.1
    """The true rate. That of false non-matches is always 0.1."""
    of_person: float = 0.3
    """The part of a score's variance that each of its two people brings."""

    def model(self, rng, false_matches=None):
        """A new draw of people. Scores are standard normal, so the true rates are known."""
        grouping = self.grouping
        first, second, is_genuine = grouping.subject, grouping.partner, grouping.truth == 1
        effects = rng.standard_normal(max(first.max(), second.max()) + 1)
        of_people = (effects[first] + effects[second]) / np.where(is_genuine, np.sqrt(2), 1)
        likeness = rng.standard_normal(len(grouping.clusters.group))[grouping.clusters.of_row]
        noise = (likeness + rng.standard_normal(len(first))) / np.sqrt(2)
        scores = np.sqrt(self.of_person) * of_people + np.sqrt(1 - 2 * self.of_person) * noise

        rates = np.broadcast_to(false_matches or self.false_matches, len(grouping.groups))
        wrong = scores < ndtri(np.where(is_genuine, 0.1, rates[grouping.group]))
        return Estimate(grouping, np.where(wrong, 1 - grouping.truth, grouping.truth)[np.newaxis])


DESIGNS = {
    "few people": Design(all_against_all(8, 4)),
    "all against all": Design(all_against_all(25, 2)),
    "rare false matches": Design(all_against_all(50, 2), false_matches=0.002, of_person=0.15),
    "mixed pairs": Design(across_groups(15, 2)),
    "a few famous people": Design(drawn(150, 2000, unevenness=1.5)),
    "a small gallery": Design(probes_against_gallery(100, 8)),
    "a gallery of three": Design(probes_against_gallery(200, 3)),
}
SLOW_DESIGNS = {
    "many people": Design(all_against_all(100, 1)),
    "a few draw most false matches": Design(all_against_all(120, 1), 0.003, of_person=0.35),
    "one false match in 10,000": Design(all_against_all(250, 1), 0.0001, of_person=0.15),
}


def with_one_column(estimate):
    return Estimate(replace(estimate.grouping, partner=None), estimate.predictions)


def covers(estimate, rate, truth):
    """For each group that has the rate."""
    measured = estimate.proportions([rate])
    measured = measured[np.isfinite(measured.value)]
    return (measured.lower() <= 100 * truth) & (measured.upper() >= 100 * truth)


def verdicts(model, reference):
    tests = [compare(model, reference, metric, lone_seed=False) for metric in METRICS]
    return [test.verdict for test in corrected(tests)]


def raises_an_alarm(estimate):
    """Accuracy and selection rightly differ between groups with other shares of genuine pairs."""
    return any(found.rate.kind == "recall" for found in sure_gaps(estimate))


def trial(design, rng):
    """Whether each thing that the table counts happens in one draw of people."""
    model, rival = design.model(rng), design.model(rng)
    by_one_column = with_one_column(model)
    genuine = covers(model, FALSE_NON_MATCH, 0.1)
    return {
        "FMR covered": covers(model, FALSE_MATCH, design.false_matches).mean(),
        "with one column": covers(by_one_column, FALSE_MATCH, design.false_matches).mean(),
        "FNMR covered": genuine.mean() if len(genuine) else np.nan,
        "gap covered": model.interval("equalized_odds_gap")[0] == 0,
        "false disparity": raises_an_alarm(model),
        "false verdict": set(verdicts(model, rival)) != {UNDECIDED},
    }


if __name__ == "__main__":
    shares = {}
    for name, design in (DESIGNS | SLOW_DESIGNS).items():
        rng = np.random.default_rng(2)
        shares[name] = pd.DataFrame([trial(design, rng) for _ in range(400)]).mean()
    print((100 * pd.DataFrame(shares).T).round(1).to_string())

"""What a report calls each built-in method, for a reader who has never heard of it."""

DESCRIPTIONS = {
    "aad": "Attention Aware Debiasing",
    "traditional": "a small network with no debiasing of its own",
    "mtl": "multi-task learning",
    "db": "Diversity Blocks",
    "mam": "Attention Aware Debiasing without its attribute branch",
    "groupdro": "group distributionally robust optimisation",
    "adversarial": "adversarial debiasing",
    "linear": "logistic regression",
    "dfr": "deep feature reweighting",
    "leace": "least-squares concept erasure",
    "jtt": "Just Train Twice",
    "auto": "aadcache's own debiasing method",
}

"""The table of built-in methods. Reading it imports no PyTorch, so a repeated `fit` stays quick.

A method is one file with a `Model` class, and one line here.
"""

from aadcache.training.methods.built_in import BuiltIn

METHODS = {
    method.name: method
    for method in (
        BuiltIn("aad", "aad.Aad", "Attention Aware Debiasing"),
        BuiltIn(
            "traditional",
            "baselines.Traditional",
            "a small network with no debiasing of its own",
            debiases=False,
        ),
        BuiltIn("mtl", "baselines.Mtl", "multi-task learning"),
        BuiltIn("db", "db.DiversityBlocks", "Diversity Blocks"),
        BuiltIn("mam", "baselines.Mam", "Attention Aware Debiasing without its attribute branch"),
        BuiltIn("groupdro", "groupdro.GroupDro", "group distributionally robust optimisation"),
        BuiltIn("adversarial", "baselines.Adversarial", "adversarial debiasing"),
        BuiltIn(
            "linear",
            "linear.Linear",
            "logistic regression",
            uses=("sampling",),
            stacks=False,
            debiases=False,
        ),
        BuiltIn("dfr", "dfr.Dfr", "deep feature reweighting", uses=("seed",), stacks=False),
        BuiltIn(
            "leace",
            "leace.Leace",
            "least-squares concept erasure",
            uses=("sampling",),
            stacks=False,
        ),
        BuiltIn("jtt", "jtt.Jtt", "Just Train Twice", uses=(), stacks=False),
        BuiltIn(
            "auto",
            "auto.Auto",
            "aadcache's own debiasing method",
            revision=2,
            uses=(),
            stacks=False,
        ),
    )
}

DEFAULT_METHOD = "aad"
"""What `fit` trains unless it is told otherwise. A report always states its gains."""
BASELINE_METHOD = "traditional"
"""What the others are compared with: the same head, with no debiasing."""
RECOMMENDED_METHOD = "auto"
"""What a report opens with, unless a user's own method is there."""
FIRST_IN_TABLES = ("traditional", "mtl", "db", "mam", "aad")
"""The paper's order. The other methods follow by name."""

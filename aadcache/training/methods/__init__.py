"""What a method is, and the table of the built-in ones.

A built-in method is a `Model` class, and one line in the table. Reading the table imports no
PyTorch, so a repeated `fit` stays quick.
"""

from aadcache.training.method import BuiltIn

_BUILT_IN = (
    BuiltIn("aad", "aad:Aad", "Attention Aware Debiasing"),
    BuiltIn(
        "traditional",
        "baselines:Traditional",
        "a small network with no debiasing of its own",
        debiases=False,
    ),
    BuiltIn("mtl", "baselines:Mtl", "multi-task learning"),
    BuiltIn("db", "db:DiversityBlocks", "Diversity Blocks"),
    BuiltIn("mam", "baselines:Mam", "Attention Aware Debiasing without its attribute branch"),
    BuiltIn("groupdro", "groupdro:GroupDro", "group distributionally robust optimisation"),
    BuiltIn("adversarial", "baselines:Adversarial", "adversarial debiasing"),
    BuiltIn("linear", "linear:Linear", "logistic regression", uses=("sampling",), debiases=False),
    BuiltIn("dfr", "dfr:Dfr", "deep feature reweighting", uses=("seed",)),
    BuiltIn("leace", "leace:Leace", "least-squares concept erasure", uses=("sampling",)),
    BuiltIn("jtt", "jtt:Jtt", "Just Train Twice", uses=()),
    BuiltIn("auto", "auto:Auto", "aadcache's own debiasing method", revision=2, uses=()),
)
METHODS = {method.name: method for method in _BUILT_IN}

DEFAULT_METHOD = "aad"
"""What `fit` trains unless it is told otherwise. A report always states its gains."""
BASELINE_METHOD = "traditional"
"""What the others are compared with: the same head, with no debiasing."""
RECOMMENDED_METHOD = "auto"
"""What a report opens with, unless a user's own method is there."""
FIRST_IN_TABLES = ("traditional", "mtl", "db", "mam", "aad")
"""The paper's order. The other methods follow by name."""

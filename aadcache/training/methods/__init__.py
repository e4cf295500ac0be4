"""The table of built-in methods. Reading it imports no PyTorch, so a repeated `fit` stays quick.

A method is one file with a `Model` class, and one line here.
"""

from aadcache.training.methods.built_in import BuiltIn

METHODS = {
    method.name: method
    for method in (
        BuiltIn("aad", "Aad"),
        BuiltIn("traditional", "Traditional"),
        BuiltIn("mtl", "Mtl"),
        BuiltIn("db", "DiversityBlocks"),
        BuiltIn("mam", "Mam"),
        BuiltIn("groupdro", "GroupDro"),
        BuiltIn("adversarial", "Adversarial"),
        BuiltIn("linear", "Linear", uses=("sampling",), stacks=False),
        BuiltIn("dfr", "Dfr", uses=("seed",), stacks=False),
        BuiltIn("leace", "Leace", uses=("sampling",), stacks=False),
        BuiltIn("jtt", "Jtt", uses=(), stacks=False),
        BuiltIn("auto", "Auto", revision=2, uses=(), stacks=False),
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

"""The worst cell of `auto` with the attribute in words, on the CLIP cases of skew.py.

FOLDER is as for skew.py. Runs are stored in `--data`, so an interrupted benchmark goes on.
"""

import argparse
import warnings
from pathlib import Path
from typing import Any

import pandas as pd
from skew import SPLIT_SEED, Case, celeba_cases, utkface_cases

import aadcache

TEXT_MODEL = "hf-hub:timm/vit_base_patch32_clip_224.openai"
WORDS = {
    "gender": {"male": "a man", "female": "a woman"},
    "Young": {"yes": "a young person", "no": "an old person"},
    "age": {"young": "a young person", "old": "an old person"},
    "ethnicity": {"White": "a white person", "Asian": "an Asian person"},
}
STUDIES = {
    "every label": (None, False),
    "no labels": (0, False),
    "words": (0, True),
    "200 labels": (200, False),
    "200 and words": (200, True),
}
"""How many training rows keep their attribute, and whether it is described."""


def worst_cell(case: Case, study: str, data: Path) -> float:
    labelled, is_described = STUDIES[study]
    words: dict[str, Any] = {"describe": WORDS[case.attr], "text_model": TEXT_MODEL}
    report = aadcache.fit(
        cache=case.cache,
        target=case.target,
        attr=case.attr,
        method="auto",
        skew=case.skew,
        split_seed=SPLIT_SEED if case.skew else 0,
        labelled=labelled,
        device="cpu",
        data=data,
        **(words if is_described else {}),
    )
    return report.runs["worst_cell"].item()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--data", type=Path, default=Path("data/words"))
    parser.add_argument("--studies", nargs="+", choices=STUDIES, default=list(STUDIES))
    options = parser.parse_args()
    warnings.simplefilter("ignore")

    cases = celeba_cases(options.folder, options.data) + utkface_cases(options.folder, options.data)
    figures = {
        (case.kind.partition(",")[0], case.target, case.attr): {
            study: worst_cell(case, study, options.data) for study in options.studies
        }
        for case in cases
        if case.backbone == "clip"
    }
    table = pd.DataFrame(figures).T
    print(table.round(1).to_string())
    print(f"\nMean worst cell:\n{table.groupby(level=0).mean().round(1).to_string()}")


if __name__ == "__main__":
    main()

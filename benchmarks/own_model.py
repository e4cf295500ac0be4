"""From a user's checkpoint to its replacement, with every figure checked against a plain script.

It fine-tunes ResNet-18 on a skewed part of UTKFace, audits it, gives it a new head, exports that,
and audits the exported file. The head learns from rows that the network has not seen. Another, for
comparison, learns from those that it has.

FOLDER holds UTKFace's crops. The exit status is 1 if figures differ.
"""

import argparse
import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import timm
import torch
from PIL import Image

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
SIDE, EPOCHS = 64, 3
CLASSES = ["male", "female"]
TRAINING_ROWS = {
    ("White", "male"): 950,
    ("White", "female"): 50,
    ("Asian", "male"): 50,
    ("Asian", "female"): 950,
}
HEAD_ROWS_IN_A_CELL = 150
TEST_ROWS_IN_A_CELL = 400


def skewed_labels(folder: Path) -> pd.DataFrame:
    names = pd.Series(sorted(path.name for path in folder.glob("*.jpg")))
    rows = names.str.extract(r"^\d+_(?P<gender>[01])_(?P<ethnicity>[02])_\d{17}").assign(file=names)
    rows["gender"] = rows["gender"].map({"0": "male", "1": "female"})
    rows["ethnicity"] = rows["ethnicity"].map({"0": "White", "2": "Asian"})
    has_copy = names.map(lambda name: (folder / name).read_bytes()).duplicated(keep=False)
    cells = rows[~has_copy].dropna().sample(frac=1, random_state=0).groupby(["ethnicity", "gender"])
    parts = []
    for cell, members in cells:
        parts.append(members[: TRAINING_ROWS[cell]].assign(split="seen"))
        parts.append(members[TRAINING_ROWS[cell] :][:HEAD_ROWS_IN_A_CELL].assign(split="train"))
        parts.append(members[-TEST_ROWS_IN_A_CELL:].assign(split="test"))
    return pd.concat(parts, ignore_index=True)


def pixels(folder: Path, rows: pd.DataFrame) -> torch.Tensor:
    images = [Image.open(folder / name).convert("RGB") for name in rows["file"]]
    resized = [image.resize((SIDE, SIDE), Image.Resampling.BILINEAR) for image in images]
    return torch.from_numpy(np.stack(resized)).permute(0, 3, 1, 2)


def normalised(images: torch.Tensor) -> torch.Tensor:
    return (images / 255 - 0.5) / 0.25


def fine_tune(images: torch.Tensor, rows: pd.DataFrame) -> torch.nn.Module:
    torch.manual_seed(0)
    model = timm.create_model("resnet18.a1_in1k", pretrained=True, num_classes=2)
    optimizer = torch.optim.AdamW(model.parameters(), 1e-3)
    truth = torch.tensor(rows["gender"].map(CLASSES.index).to_numpy())
    for _ in range(EPOCHS):
        for batch in torch.randperm(len(images)).split(50):
            loss = torch.nn.functional.cross_entropy(model(normalised(images[batch])), truth[batch])
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
    return model.eval().requires_grad_(False)


def own_figures(predicted: np.ndarray, rows: pd.DataFrame) -> list[float]:
    is_right = 100 * (rows["gender"] == predicted)
    return [is_right.mean(), is_right.groupby([rows["ethnicity"], rows["gender"]]).mean().min()]


def aadcache(line: str, work: Path) -> str:
    command = [sys.executable, "-m", "aadcache", *line.split()]
    return subprocess.run(command, cwd=work, stdout=subprocess.PIPE, text=True, check=True).stdout


def reported(line: str, work: Path) -> list[list[float]]:
    runs = json.loads(aadcache(f"{line} --format json", work))["runs"]
    return [[run["accuracy"], run["worst_cell"]] for run in runs]


def main() -> None:
    import onnxruntime

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--work", type=Path, default=Path("data/own-model"))
    options = parser.parse_args()
    folder, work = options.folder.absolute(), options.work
    work.mkdir(parents=True, exist_ok=True)

    labels = skewed_labels(folder)
    seen, test = (labels[labels["split"] == side] for side in ("seen", "test"))
    labels.drop(seen.index).to_csv(work / "labels.csv", index=False)
    pd.concat([seen.assign(split="train"), test]).to_csv(work / "seen.csv", index=False)
    model, test_images = fine_tune(pixels(folder, seen), seen), pixels(folder, test)
    state = {f"model.{name}": tensor for name, tensor in model.state_dict().items()}
    torch.save({"state_dict": state, "epoch": EPOCHS}, work / "mine.ckpt")  # as Lightning does
    logits = torch.cat([model(normalised(batch)) for batch in test_images.split(100)])
    before = {"the script": own_figures(np.take(CLASSES, logits.argmax(1).numpy()), test)}

    (work / "photos").unlink(missing_ok=True)
    (work / "photos").symlink_to(folder)
    extract = "extract --dataset table --root photos --replace"
    audit = "audit --truth gender --attr ethnicity --cache"
    mine = f"--weights mine.ckpt --classes male,female --size {SIDE} --mean 0.5 --std 0.25"
    aadcache(f"{extract} --backbone timm:resnet18 {mine} --name mine --labels labels.csv", work)
    (before["audit --cache"],) = reported(f"{audit} mine", work)
    aadcache(f"{extract} --backbone timm:resnet18 {mine} --name seen --labels seen.csv", work)
    print(aadcache("fit --cache seen --attr ethnicity --method original,auto", work))
    print(aadcache("fit --cache mine --attr ethnicity --method original,auto", work))
    run = aadcache("runs --selected --ids", work).strip()
    after = {}
    before["fit"], after["fit"] = reported(f"report {run} --against original", work)

    aadcache(f"export {run} --output new.onnx", work)
    aadcache(f"{extract} --backbone new.onnx --name new --labels labels.csv", work)
    (after["audit --cache"],) = reported(f"{audit} new", work)
    session = onnxruntime.InferenceSession(work / "new.onnx")
    (predicted,) = session.run(["prediction"], {"pixels": test_images.contiguous().numpy()})
    classes = json.loads(session.get_modelmeta().custom_metadata_map["classes"])
    after["the script"] = own_figures(np.take(classes, predicted), test)

    for title, figures in (("Your model", before), ("With a new head", after)):
        table = pd.DataFrame(figures, ["accuracy", "worst cell"]).T
        print(f"{title}:\n{table.round(2)}\n")
        if not np.allclose(table, table.iloc[0]):
            sys.exit("These figures should have been the same.")


if __name__ == "__main__":
    main()

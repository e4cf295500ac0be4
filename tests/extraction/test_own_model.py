"""The user's own classifier: kept from a checkpoint, a module or an ONNX file, and then audited."""

from pathlib import Path

import h5py
import numpy as np
import onnx
import onnxruntime
import pandas as pd
import pytest
import timm
import torch
from helpers import noise_image, photo_folder
from PIL import Image
from torch import nn

import aadcache
from aadcache import AadcacheError, Preprocessing
from aadcache.serving import export

SIDE = 16
PIXELS = {"mean": 0.5, "std": 0.25}
PREPROCESSING = Preprocessing(size=SIDE, resize="squash", **PIXELS)
GENDERS = ["male", "female"]


def layer(name, cache="table"):
    with h5py.File(f"data/cache/{cache}.h5") as file:
        return file["features"][name][:]


def images(count, mode="RGB"):
    """Normalised by a script that knows nothing of aadcache."""
    opened = (Image.open(f"photos/{row}.jpg") for row in range(count))
    arrays = []
    for image in opened:
        image.draft(mode, None)
        arrays.append(np.atleast_3d(image.resize((SIDE, SIDE), Image.Resampling.BILINEAR)))
    return (torch.tensor(np.array(arrays)).permute(0, 3, 1, 2) / 255 - 0.5) / 0.25


def network(outputs=2, channels=3):
    torch.manual_seed(0)
    body = [nn.Conv2d(channels, 8, 3), nn.ReLU(), nn.AdaptiveAvgPool2d(2), nn.Flatten()]
    model = nn.Sequential(*body, nn.Linear(32, outputs))
    model[-1].weight.data *= 10
    return model.eval().requires_grad_(False)


class Then(nn.Module):
    def __init__(self, step):
        super().__init__()
        self.step = step

    def forward(self, x):
        return self.step(x)


def save_onnx(model, example, *, free=(0,), path="m.onnx", opset=13):
    axes = {"x": dict(zip(free, "nchw", strict=False))}
    with pytest.warns(DeprecationWarning):  # the older exporter is quick, and is what users have
        torch.onnx.export(
            model,
            (example,),
            path,
            input_names=["x"],
            dynamic_axes=axes,
            dynamo=False,
            opset_version=opset,
        )
    return path


def extract(backbone, **options):
    return aadcache.extract("table", root="photos", backbone=backbone, device="cpu", **options)


@pytest.fixture
def photos():
    return photo_folder(Path("photos"), 7)


def timm_model(name, outputs=2):
    torch.manual_seed(1)
    return timm.create_model(name, num_classes=outputs).eval().requires_grad_(False)


@pytest.mark.parametrize("name", ["test_resnet", "test_vit", "test_efficientnet"])
@pytest.mark.parametrize("outputs", [1, 3])
def test_a_checkpoints_logits_and_embedding_are_timms_own(photos, name, outputs):
    model = timm_model(name, outputs)
    state = {f"model.net.{key}": value for key, value in model.state_dict().items()}
    torch.save({"state_dict": state | {"loss.weight": torch.ones(2)}, "epoch": 3}, "mine.ckpt")
    classes = ["a", "b", "c"][: max(outputs, 2)]
    assert "weights in mine.ckpt" in str(
        extract(f"timm:{name}", weights="mine.ckpt", classes=classes)
    )
    extract(f"timm:{name}", weights="mine.ckpt", name="without")

    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    expected = model(
        torch.stack([transform(Image.open(f"photos/{file}")) for file in photos["file"]])
    )
    assert np.abs(layer("logits") - expected.numpy()).max() < 1e-4
    assert np.abs(layer("embedding") - layer("embedding", "without")).max() < 1e-4


def test_the_moving_average_is_taken_as_timm_takes_it_and_the_users_pixels_are_obeyed(photos):
    model = timm_model("test_resnet")
    spoilt = {key: 0 * value for key, value in model.state_dict().items()}
    torch.save({"state_dict": spoilt, "state_dict_ema": model.state_dict()}, "mine.pth")
    extract("timm:test_resnet", weights="mine.pth", classes="a,b", size=SIDE, **PIXELS)
    assert np.abs(layer("logits") - model(images(7)).numpy()).max() < 1e-4


def test_a_checkpoint_that_is_not_plainly_the_model_is_refused(photos):
    state = timm_model("test_resnet", 3).state_dict()
    body = {key: value for key, value in state.items() if not key.startswith("fc.")}
    two = {f"{role}.{key}": value for key, value in state.items() for role in ("pupil", "teacher")}
    stacked = {f"net.{key}": value for key, value in state.items()} | {"top.weight": torch.eye(3)}
    causes = {"3 outputs": state, "lacks fc.weight": body, "several networks": two}
    for cause, saved in (causes | {"also has top.weight": stacked}).items():
        torch.save(saved, "mine.pt")
        with pytest.raises(AadcacheError, match=cause):
            extract("timm:test_resnet", weights="mine.pt", classes="a,b")
    assert not aadcache.list_caches()


def test_published_quickgelu_weights_are_not_run_with_gelu(photos):
    with pytest.raises(AadcacheError, match="timm:vit_base_patch32_clip_quickgelu_224.openai"):
        extract("timm:vit_base_patch32_clip_224.openai")


ENDINGS = {
    "logits": (3, nn.Identity()),
    "one logit": (1, Then(lambda z: z.squeeze(1))),
    "softmax": (3, nn.Softmax(1)),
    "log-softmax": (3, nn.LogSoftmax(1)),
    "sigmoid": (1, Then(lambda z: z.sigmoid().view(-1))),
    "mean of softmaxes": (3, Then(lambda z: (z.softmax(1) + z.softmax(1)) / 2)),
}


@pytest.mark.parametrize("as_onnx", [False, True])
@pytest.mark.parametrize("ending", ENDINGS)
def test_logits_are_kept_however_the_network_ends(photos, ending, as_onnx):
    outputs, last = ENDINGS[ending]
    model = nn.Sequential(network(outputs), last)
    backbone = save_onnx(model, images(2)) if as_onnx else model
    extract(backbone, classes=[0, 1, 2][: max(outputs, 2)], preprocessing=PREPROCESSING)
    difference = layer("logits") - model[0](images(7)).numpy()
    if outputs > 1:  # adding a number to all of a row's logits changes nothing
        difference -= difference[:, :1]
    assert np.abs(difference).max() < 1e-4
    if ending != "mean of softmaxes":
        assert np.abs(layer("embedding") - model[0][:-1](images(7)).numpy()).max() < 1e-4


@pytest.mark.parametrize("batch", [None, 1, 4])
@pytest.mark.parametrize("channels_last", [False, True])
@pytest.mark.parametrize("mode", ["L", "RGB"])
def test_an_onnx_file_is_fed_as_it_wants(photos, batch, channels_last, mode):
    model, pixels = network(5, channels=len(mode)), images(7, mode)
    expected = model(pixels).numpy()
    if channels_last:
        model = nn.Sequential(Then(lambda x: x.permute(0, 3, 1, 2)), model)
        pixels = pixels.permute(0, 2, 3, 1)
    cache = extract(save_onnx(model, pixels[: batch or 2], free=() if batch else (0,)), **PIXELS)
    assert cache.layers == {"embedding": 5}
    assert np.abs(layer("embedding") - expected).max() < 1e-4


def test_an_onnx_file_is_never_guessed_at_and_harms_no_cache(photos, run):
    command = "extract --dataset table --root photos --replace --backbone"
    run(f"{command} {save_onnx(network(), images(2))} --mean 0.5 --std 0.25")
    before = Path("data/cache/table.h5").read_bytes()

    save_onnx(network()[:2], images(2), free=(0, 2, 3), path="free.onnx")
    save_onnx(nn.Linear(4, 2), torch.zeros(2, 4), path="flat.onnx")
    save_onnx(network(), torch.zeros(2, 3, 16, 12), path="oblong.onnx")
    Path("cut.onnx").write_bytes(Path("m.onnx").read_bytes()[:300])
    coded = onnx.load("m.onnx")
    coded.graph.node[1].domain = "ai.onnx.contrib"
    coded.opset_import.append(onnx.helper.make_opsetid("ai.onnx.contrib", 1))
    onnx.save(coded, "coded.onnx")
    flags = "--mean 0.5 --std 0.25"
    for rest, cause in {
        "m.onnx --mean 0.5": "Give --mean and --std",
        "m.onnx --mean 127.5 --std 128": "Divide yours by 255",
        f"m.onnx {flags} --size 20": "16×16",
        f"m.onnx {flags} --classes a,b,c": "2 outputs",
        f"m.onnx {flags} --classes ill,Ill": "different names",
        f"m.onnx {flags} --weights m.onnx": "its own weights",
        f"free.onnx {flags}": "--size",
        f"flat.onnx {flags}": "one batch of images",
        f"oblong.onnx {flags}": "Only squares",
        f"cut.onnx {flags}": "not an ONNX model",
        f"coded.onnx {flags}": "code of its own",
        "lightcnn29 --classes a,b": "no classifier",
        f"lightcnn29 {flags}": "its own preprocessing",
    }.items():
        assert cause in run(f"{command} {rest}", status=1).output
    assert Path("data/cache/table.h5").read_bytes() == before


def test_an_onnx_file_that_takes_bytes_gets_them_as_they_are(photos):
    model = nn.Sequential(Then(lambda x: (x.float() / 255 - 0.5) / 0.25), network())
    save_onnx(model, torch.zeros(2, 3, SIDE, SIDE, dtype=torch.uint8))
    with pytest.raises(AadcacheError, match="--mean 0 --std 1"):
        extract("m.onnx", **PIXELS)
    extract("m.onnx", mean=0, std=1)
    assert np.abs(layer("embedding") - network()(images(7)).numpy()).max() < 1e-4


def test_workers_rebuild_the_users_model(photos):
    torch.save(timm_model("test_resnet").state_dict(), "mine.pt")
    for backbone, weights in (
        (save_onnx(network(), images(2)), None),
        ("timm:test_resnet", "mine.pt"),
    ):
        options = {"weights": weights, "classes": "a,b", "size": SIDE, "replace": True, **PIXELS}
        extract(backbone, **options)
        aadcache.extract(
            "table", root="photos", backbone=backbone, name="two", device="cpu,cpu", **options
        )
        assert np.allclose(layer("logits"), layer("logits", "two"), atol=1e-5)


def test_other_weights_beside_the_same_onnx_file_are_other_features(photos):
    model = onnx.load(save_onnx(network(), images(2)))
    onnx.save(model, "m.onnx", save_as_external_data=True, location="w.bin", size_threshold=0)
    extract("m.onnx", **PIXELS)
    Path("w.bin").write_bytes(bytes(Path("w.bin").stat().st_size))
    with pytest.raises(AadcacheError, match="other features"):
        extract("m.onnx", **PIXELS)


def test_an_image_whose_features_are_nan_is_skipped(photos):
    Image.new("RGB", (20, 20)).save("photos/3.jpg")
    model = nn.Sequential(Then(lambda x: x / x.std((1, 2, 3), keepdim=True)), network())
    for _ in range(2):
        skipped = extract(model, preprocessing=PREPROCESSING).skipped
        assert skipped["file"].tolist() == ["3.jpg"] and "NaN" in skipped["reason"].item()


@pytest.fixture
def study():
    """A network, and labels that it predicts less well in one group, with its predictions."""
    rng, count = np.random.default_rng(0), 400
    for row in range(count):
        noise_image(Path(f"photos/{row}.jpg"), row, size=(SIDE, SIDE))
    model = network(1)
    model[-1].bias -= model(images(count)).median() + 1e-3
    logits = model(images(count))[:, 0].numpy()
    is_white = rng.random(count) < 0.5
    is_second = logits + np.where(is_white, 0, 1) * logits.std() * rng.normal(1, 0.3, count) > 0
    labels = pd.DataFrame(
        {
            "file": [f"{row}.jpg" for row in range(count)],
            "gender": np.array(GENDERS)[is_second.astype(int)],
            "ethnicity": np.where(is_white, "White", "Asian"),
            "patient": np.arange(count) // 2,
            "split": np.where(np.arange(count) < count // 2, "train", "test"),
        }
    )
    labels.to_csv("photos/labels.csv", index=False)
    predicted = np.array(GENDERS)[(logits > 0).astype(int)]
    return model, labels.assign(prediction=predicted, score=1 / (1 + np.exp(-logits)))


def keep(model, name="mine", **options):
    defaults = {"classes": GENDERS, "preprocessing": PREPROCESSING, "subject_column": "patient"}
    return extract(model, name=name, **defaults | options)


TASK = {"truth": "gender", "attr": "ethnicity"}
FIGURES = ["accuracy", "worst_cell", "equalized_odds_gap", "dob"]


def figures(report, place=0):
    return report.runs[FIGURES].iloc[place].tolist()


def test_the_audit_the_original_run_and_the_users_own_table_agree(study, run):
    model, table = study
    keep(model)
    own = aadcache.audit(table, **TASK, subject="patient")
    audited = aadcache.audit(cache="mine", **TASK, subject="patient")
    fitted = aadcache.fit(attr="ethnicity", method=["linear", "original", "auto"])
    assert fitted.runs["method"][0] == "original"
    assert figures(audited) == pytest.approx(figures(own)) == figures(fitted)
    assert set(fitted.verdicts["against"]) == {"original"}
    assert "cannot know" not in audited.render() + fitted.render()

    named = aadcache.report(fitted.runs["id"].iloc[-1], against="original")
    assert len(named.runs) == 2 and "knows them by heart" in named.render()

    stored = pd.read_csv(f"data/runs/{fitted.runs['id'][0]}/predictions.csv")
    assert np.allclose(stored["p_female"], table["score"][200:], atol=1e-5)
    for rule in ({"threshold": 0.6}, {"operating_point": "fpr=0.2"}):
        own = aadcache.audit(
            table, **TASK, subject="patient", score="score", positive="female", **rule
        )
        assert figures(aadcache.audit(cache="mine", **TASK, **rule)) == pytest.approx(figures(own))
    said = " ".join(run("fit --attr ethnicity --method original,auto").output.split())
    assert "original is your model, and auto the same network with a new head" in said


def test_a_pipeline_takes_the_model_and_predict_runs_it_on_images(study):
    model, table = study
    save_onnx(model, images(2))
    Path("study.toml").write_text(
        '[extract]\ndataset = "table"\nroot = "photos"\nsubject_column = "patient"\n'
        'backbone = "m.onnx"\nclasses = ["male", "female"]\nmean = 0.5\nstd = 0.25\n'
        '[[fit]]\nattr = "ethnicity"\nmethod = "original"\n'
    )
    report = aadcache.run("study.toml", output="study.md")
    assert "--backbone m.onnx --classes male,female" in Path("study.md").read_text()
    predicted = aadcache.predict(report.runs["id"][0], "photos/labels.csv")
    assert predicted["prediction"].tolist() == table["prediction"].tolist()


def test_without_a_split_reports_say_that_the_training_rows_are_unknown(study):
    model, table = study
    keep(model, labels=table.drop(columns="split"))
    assert "cannot know which rows" in aadcache.audit(cache="mine", **TASK).render()
    assert "cannot know which rows" in aadcache.fit(attr="ethnicity", method="original").render()


def test_skipped_images_keep_the_gate_shut(study):
    model, table = study
    for file in table.query("split == 'test' and ethnicity == 'Asian'")["file"][:15]:
        Path("photos", file).write_bytes(b"")
    keep(model)
    report = aadcache.audit(cache="mine", **TASK, require="accuracy>=10")
    assert report.passed is False and "skipped" in report.render()


def test_swapped_or_foreign_class_names_are_asked_about(study):
    model, table = study
    keep(model, classes=GENDERS[::-1])
    with pytest.raises(AadcacheError, match="look swapped"):
        aadcache.audit(cache="mine", **TASK)
    with pytest.raises(AadcacheError, match="--classes male,female"):
        aadcache.fit(attr="ethnicity", method="original")
    mapped = aadcache.audit(cache="mine", **TASK, map={"male": "female", "female": "male"})
    assert figures(mapped) == pytest.approx(
        figures(aadcache.audit(table, **TASK, subject="patient"))
    )

    with pytest.raises(AadcacheError, match="'ethnicity' has Asian, White"):
        aadcache.fit(target="ethnicity", attr="gender", method="original")
    keep(model, classes=None, replace=True)
    with pytest.raises(AadcacheError, match="--classes"):
        aadcache.audit(cache="mine", **TASK)


def test_a_threshold_follows_the_map_and_needs_two_classes(study):
    model, table = study
    keep(model, classes="yes,no")
    renames = {"yes": "male", "no": "female"}
    for positive, threshold in (("female", 0.6), ("male", 0.4)):
        rule = {"positive": positive, "threshold": threshold}
        ours = aadcache.audit(cache="mine", **TASK, map=renames, **rule)
        rule = {"score": "score", "positive": "female", "threshold": 0.6}
        assert figures(ours) == figures(aadcache.audit(table, **TASK, subject="patient", **rule))

    three = nn.Sequential(model, Then(lambda z: torch.cat([0 * z, z, z - 9], 1)))
    keep(three, classes=[*GENDERS, "other"], replace=True)
    with pytest.raises(AadcacheError, match="two classes"):
        aadcache.audit(cache="mine", **TASK, threshold=0.5)


def test_an_exports_audit_leaves_out_the_rows_that_its_head_trained_on(study):
    model, table = study
    unsplit = table.drop(columns="split")
    keep(model, labels=unsplit)
    fitted = aadcache.fit(attr="ethnicity", method="linear")
    aadcache.export(fitted.runs["id"][0], "new.onnx", weights=model)
    extract("new.onnx", name="new", labels=unsplit, subject_column="patient")
    audited = aadcache.audit(cache="new", **TASK)
    assert figures(audited) == pytest.approx(figures(fitted))
    assert "cannot know which rows" in " ".join(audited.render().split())


def test_new_images_are_not_taken_for_training_ones_by_their_logits(study):
    model, table = study
    keep(model)
    new = table[200:].drop(columns="split").assign(patient=lambda rows: "n" + rows["file"])
    keep(model, name="new", labels=new)
    ids = aadcache.fit(cache="mine", attr="ethnicity", method=["linear", "original"]).runs["id"]
    report = aadcache.evaluate(ids[::-1].tolist(), cache="new")
    assert set(report.runs["n_test"]) == {200} and set(report.verdicts["against"]) == {"original"}


@pytest.mark.parametrize("kind", ["module", "onnx", "onnx of one image", "large"])
def test_an_export_is_audited_without_flags_and_decides_as_its_run(study, kind, monkeypatch):
    model, _ = study
    backbone = model
    if "onnx" in kind:
        backbone = save_onnx(model, images(1), free=(0,) if kind == "onnx" else ())
    if kind == "large":
        monkeypatch.setattr(export, "_MOST_BYTES_INLINE", 100)
        monkeypatch.setattr(export, "_MOST_BYTES_IN_ONE_FILE", 200)
    keep(backbone)
    fitted = aadcache.fit(
        attr="ethnicity", method="auto", operating_point="recall=0.9", positive="male"
    )
    aadcache.export(fitted.runs["id"][0], "new.onnx", weights=None if "onnx" in kind else model)
    assert Path("new.onnx.data").exists() == (kind == "large")
    assert [one.name for one in onnxruntime.InferenceSession("new.onnx").get_inputs()] == ["pixels"]

    extract("new.onnx", name="new", subject_column="patient")
    assert (layer("logits", "new").argmax(1) != layer("decisions", "new").argmax(1)).any()
    assert figures(aadcache.audit(cache="new", **TASK)) == pytest.approx(figures(fitted))
    again = aadcache.fit(cache="new", attr="ethnicity", method="original")
    assert figures(again) == pytest.approx(figures(fitted))

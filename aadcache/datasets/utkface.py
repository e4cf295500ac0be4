"""UTKFace (Zhang, Song and Qi, 2017), whose labels are in its file names."""

import posixpath
import re
from pathlib import Path

import pandas as pd

from aadcache.datasets.definition import Crops, Dataset
from aadcache.datasets.files import ImageFolder, is_image, most, sampled_sizes
from aadcache.errors import AadcacheError
from aadcache.protocol.framing import Alignment, Framing
from aadcache.protocol.settings import DatasetDefaults

_CROP_SIDE = 200
_NAME = re.compile(r"(\d{1,3})_([01])_([0-4])_\d+")  # age, gender, ethnicity and a time stamp
_LABELS = ("age", "gender", "ethnicity")
_GENDERS = ("male", "female")
_ETHNICITIES = ("White", "Black", "Asian", "Indian", "Other")

# The framing is the median of what our detector finds in the crops.
_CROPS = Crops(
    framing=Framing(size=(_CROP_SIDE, _CROP_SIDE), eyes=(99, 57), eyes_to_mouth=81),
    names=r"/\d+_\d*_\d+[^/]*$",
    zoom=(0.78, 1.35),
    shift=0.12,
    tilt=8,
)


class UtkFace(Dataset):
    expected = "UTKFace's images, named like 25_0_2_20170116174525125.jpg.chip.jpg"
    protocol = DatasetDefaults(
        attrs=("ethnicity", "age"),
        cuts={"age": (26.0,)},
        band_names={"age": ("young", "old")},
        paper_keep={"ethnicity": "Asian,White"},
        lambda_=2.0,
    )
    editions = (_CROPS,)

    def read(self, folder: ImageFolder, labels: pd.DataFrame | None) -> pd.DataFrame:
        if labels is not None:
            raise AadcacheError(
                "UTKFace's labels are its file names. For others, use --dataset table."
            )
        files = sorted(filter(is_image, folder.files), key=lambda file: (file.count("/"), file))
        # Kaggle's archive repeats the images under three folders. Use the copy nearest the root.
        file_by_name = {posixpath.basename(file): file for file in reversed(files)}
        crops = [name for name in file_by_name if "chip" in name and _NAME.match(name)]
        photos = {name for name in file_by_name if "chip" not in name and _NAME.match(name)}
        if {name.partition(".chip")[0] for name in crops} & photos:
            raise AadcacheError(
                f"{folder.root} holds both UTKFace's crops and the photos they were cut from. "
                "Point --root at one of the two."
            )
        rows = _labels_in_names([file for _, file in sorted(file_by_name.items())])
        reasons = ["" if age else "name is not age_gender_race_stamp" for age in rows["age"]]
        return rows.assign(_reason=pd.Series(reasons, dtype=object))

    def default_align(
        self, root: Path, manifest: pd.DataFrame, *, face_backbone: bool = False
    ) -> Alignment:
        """The whole photos need aligning. They differ from renamed crops by not being square."""
        is_photo = []
        for file, (width, height) in sampled_sizes(root, manifest).items():
            oblong = width != height and max(width, height) > _CROP_SIDE
            is_photo.append(oblong and "chip" not in posixpath.basename(file))
        return "detect" if most(is_photo) else "none"

    def is_published(self, labels: pd.DataFrame) -> bool:
        """Whether a table lists UTKFace's files, without the labels that their names hold."""
        if "file" not in labels or any(name in labels for name in _LABELS):
            return False
        return bool((self.decode(labels)["age"] != "").any())

    def decode(self, labels: pd.DataFrame) -> pd.DataFrame:
        return _labels_in_names(labels["file"].tolist())


def _labels_in_names(files: list[str]) -> pd.DataFrame:
    """A name that lacks a field gets no labels at all, since the others may have shifted."""
    rows = []
    for file in files:
        if match := _NAME.match(posixpath.basename(file.replace("\\", "/"))):
            age, gender, ethnicity = map(int, match.groups())
            rows.append((file, str(age), _GENDERS[gender], _ETHNICITIES[ethnicity]))
        else:
            rows.append((file, "", "", ""))
    return pd.DataFrame(rows, columns=["file", *_LABELS], dtype=object)

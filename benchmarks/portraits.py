"""What the alignment benchmarks share: portraits like MORPH's, and a plain way to align them."""

import io
import itertools
from pathlib import Path

import cv2
import numpy as np
import pandas as pd
from PIL import Image, ImageDraw, ImageFilter

from aadcache.images.align import align
from aadcache.images.decode import Unusable, decode
from aadcache.images.detect import find_landmarks
from aadcache.protocol.framing import Framing

SIZES = ((200, 240), (400, 480))
DRAWN_LANDMARKS = np.float32([176, 180, 224, 180, 200, 230])
DIFFERENT_DRAWINGS = 100
EYES_AND_MOUTH = np.float32([[40, 40], [88, 40], [64, 88]])


def portraits(source: Path, detector: Path, size: tuple[int, int], count: int) -> list[bytes]:
    """JPEG files of heads and shoulders, with faces of varied size and place."""
    faces = []
    for path in sorted(source.rglob("*.[jJ][pP][gG]"))[:count]:
        try:
            image = decode(path.read_bytes(), "RGB")
            faces.append((image, find_landmarks(image, detector)))
        except Unusable:
            continue
    if not faces:
        raise SystemExit(f"There is no JPEG photo of a face in {source}.")
    return _framed(faces, size, count)


def made_up_portraits(size: tuple[int, int], count: int) -> list[bytes]:
    """The same of drawn faces, which show no one."""
    rng = np.random.default_rng(0)
    faces = [(_draw_face(rng), DRAWN_LANDMARKS) for _ in range(min(count, DIFFERENT_DRAWINGS))]
    return _framed(faces, size, count)


def _draw_face(rng: np.random.Generator) -> Image.Image:
    """YuNet does not find the demo's cartoons. It needs colour, hair and soft shadows."""
    image = Image.new("RGB", (400, 400), tuple(rng.integers(200, 240, 3)))
    pen = ImageDraw.Draw(image)
    skin = np.array([225, 175, 150]) * rng.uniform(0.65, 1.05)

    def oval(x: int, y: int, x_radius: int, y_radius: int, colour: np.ndarray) -> None:
        box = (x - x_radius, y - y_radius, x + x_radius, y + y_radius)
        pen.ellipse(box, fill=tuple(colour.astype(int)))

    oval(200, 380, 150, 100, rng.integers(30, 160, 3))  # shoulders
    oval(200, 265, 36, 45, 0.75 * skin)  # neck
    oval(200, 160, 62, 66, 0.2 * skin)  # hair
    oval(200, 194, 54, 74, 0.88 * skin)  # the face's shaded edge
    oval(200, 190, 45, 66, skin)
    for x in (176, 224):
        oval(x, 178, 16, 10, 0.75 * skin)  # eye socket
        oval(x, 166, 15, 2, 0.3 * skin)  # eyebrow
        oval(x, 180, 10, 3, np.full(3, 200))  # the white of the eye
        oval(x, 179, 5, 4, 0.15 * skin)  # iris
    oval(200, 210, 13, 4, 0.6 * skin)  # the shadow under the nose
    oval(200, 200, 6, 9, 1.05 * skin)  # its tip
    oval(200, 230, 20, 6, skin * (0.8, 0.6, 0.65))  # lips
    oval(200, 230, 19, 1, 0.35 * skin)
    blurred = np.asarray(image.filter(ImageFilter.GaussianBlur(2)))
    grain = rng.normal(0, 4, (400, 400, 1))  # so that it is as costly to decode as a photo
    return Image.fromarray((blurred + grain).clip(0, 255).astype(np.uint8))


def _framed(
    faces: list[tuple[Image.Image, np.ndarray]], size: tuple[int, int], count: int
) -> list[bytes]:
    rng = np.random.default_rng(0)
    width, height = size
    files = []
    for image, landmarks in itertools.islice(itertools.cycle(faces), count):
        eyes = (width * rng.uniform(0.45, 0.55), height * rng.uniform(0.38, 0.5))
        framing = Framing(size=size, eyes=eyes, eyes_to_mouth=height * rng.uniform(0.17, 0.27))
        file = io.BytesIO()
        align(image, landmarks, framing, "OpenCV").save(file, "JPEG", quality=85)
        files.append(file.getvalue())
    return files


def lay_out_as_morph(root: Path, files: list[bytes], count: int) -> None:
    """A number is appended to each file, so that no two have the same bytes."""
    (root / "Album2").mkdir(parents=True)
    rows = []
    for number in range(count):
        subject, picture = divmod(number, 4)
        gender, race = "MF"[subject % 2], "WB"[subject // 2 % 2]
        photo = f"Album2/{subject:06}_{picture}{gender}30.JPG"
        (root / photo).write_bytes(files[number % len(files)] + str(number).encode())
        rows.append((subject, picture, race, gender, 30, photo))
    table = pd.DataFrame(rows, columns=["id_num", "picture_num", "race", "gender", "age", "photo"])
    table.to_csv(root / "morph_2008_nonCommercial.csv", index=False)


def plain_detector(detector: Path, size: tuple[int, int]) -> cv2.FaceDetectorYN:
    cv2.setNumThreads(0)
    return cv2.FaceDetectorYN.create(str(detector), "", size, 0.7)


def plain_alignment(path: Path, yunet: cv2.FaceDetectorYN) -> np.ndarray:
    """What a short script does: read the file, detect once, and warp to 128×128 grey pixels."""
    bgr = cv2.imread(str(path))
    _, faces = yunet.detect(bgr)
    if faces is None:
        return np.zeros((128, 128), np.uint8)
    left, right, _nose, *corners = faces[0, 4:14].reshape(5, 2)
    points = np.float32([left, right, np.mean(corners, axis=0)])
    matrix = cv2.getAffineTransform(points, EYES_AND_MOUTH)
    return cv2.warpAffine(cv2.cvtColor(bgr, cv2.COLOR_BGR2GRAY), matrix, (128, 128))

"""Drawn faces with a planted bias, for the demo and the tests. They show no one."""

from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image, ImageDraw

_DRAWN = 256
_SAVED = 128


def draw_set(root: str | Path, *, train: int, test: int, rare: float, seed: int = 0) -> None:
    """Write images and labels.csv: `smile` across `shade`.

    In training, light faces smile and dark ones frown, except for the `rare` share of each.
    The test faces are balanced.
    """
    root = Path(root)
    root.mkdir(parents=True, exist_ok=True)
    rng = np.random.default_rng(seed)
    rows: list[tuple[str, ...]] = []
    for side, total, rare_share in (("train", train, rare), ("test", test, 0.5)):
        for light, smiles in product((True, False), repeat=2):
            share = 1 - rare_share if light == smiles else rare_share
            for _ in range(round(total / 2 * share)):
                file = f"{len(rows):04}.png"
                draw_face(rng, light=light, smiles=smiles).save(root / file, compress_level=1)
                rows.append((file, side, "yes" if smiles else "no", "light" if light else "dark"))
    labels = pd.DataFrame(rows, columns=["file", "split", "smile", "shade"])
    labels.to_csv(root / "labels.csv", index=False)


def draw_face(rng: np.random.Generator, *, light: bool, smiles: bool) -> Image.Image:
    image = Image.new("L", (_DRAWN, _DRAWN), int(rng.integers(225, 245)))
    pen = ImageDraw.Draw(image)
    x, y = rng.normal(_DRAWN / 2, 1, 2)  # the centre of the face

    def box(dx: float, dy: float, x_radius: float, y_radius: float) -> list[float]:
        return [x + dx - x_radius, y + dy - y_radius, x + dx + x_radius, y + dy + y_radius]

    tone = int(rng.normal(190 if light else 125, 8))
    pen.ellipse(box(0, 0, *rng.normal((92, 110), 1.5)), fill=tone, outline=30, width=3)
    eye_offset, radius = rng.normal(38, 2), rng.uniform(9, 12)
    for dx in (-eye_offset, eye_offset):
        pen.ellipse(box(dx, -35, radius, radius), fill=25)
    pen.line([x, y - 12, x - 8, y + 14, x + 4, y + 14], fill=50, width=3)
    across = np.linspace(-1, 1, 15)
    # Some mouths are nearly straight, and there the shade is a tempting shortcut.
    bend = rng.uniform(3, 30) * (1 if smiles else -1) * (0.5 - across**2)
    mouth = np.column_stack([x + across * rng.normal(48, 3), y + 56 + bend])
    pen.line(mouth.ravel().tolist(), fill=20, width=11, joint="curve")
    return image.reduce(_DRAWN // _SAVED)

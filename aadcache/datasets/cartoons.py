"""Drawn faces with a planted bias, for the demo and the tests. They show no one."""

from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image, ImageDraw

_DRAWN = 256
_SAVED = 128


def draw_set(root: str | Path, *, train: int, test: int, rare: float) -> None:
    """Write images and labels.csv: `smile` across `shade`.

    In training, all but the `rare` share of the light faces smile, and of the dark ones frown.
    The test faces are balanced.
    """
    root, rng = Path(root), np.random.default_rng(0)
    rows: list[tuple[str, ...]] = []
    root.mkdir(parents=True, exist_ok=True)
    for side, total, share in (("train", train, rare), ("test", test, 0.5)):
        for light in (True, False):
            for smiles in (True, False):
                for _ in range(round(total / 2 * (1 - share if light == smiles else share))):
                    file = f"{len(rows):04}.png"
                    draw_face(rng, light=light, smiles=smiles).save(root / file, compress_level=1)
                    rows.append(
                        (file, side, "yes" if smiles else "no", "light" if light else "dark")
                    )
    pd.DataFrame(rows, columns=["file", "split", "smile", "shade"]).to_csv(
        root / "labels.csv", index=False
    )


def draw_face(rng: np.random.Generator, *, light: bool, smiles: bool) -> Image.Image:
    image = Image.new("L", (_DRAWN, _DRAWN), int(rng.integers(225, 245)))
    pen, (x, y) = ImageDraw.Draw(image), rng.normal(_DRAWN / 2, 1, 2)

    def around(dx: float, dy: float, width: float, height: float) -> list[float]:
        return [x + dx - width, y + dy - height, x + dx + width, y + dy + height]

    tone = int(rng.normal(190 if light else 125, 8))
    pen.ellipse(around(0, 0, *rng.normal((92, 110), 1.5)), fill=tone, outline=30, width=3)
    apart, radius = rng.normal(38, 2), rng.uniform(9, 12)
    for dx in (-apart, apart):
        pen.ellipse(around(dx, -35, radius, radius), fill=25)
    pen.line([x, y - 12, x - 8, y + 14, x + 4, y + 14], fill=50, width=3)
    across = np.linspace(-1, 1, 15)
    # Some mouths are nearly straight, and there the shade is a tempting shortcut.
    bend = rng.uniform(3, 30) * (1 if smiles else -1) * (0.5 - across**2)
    mouth = np.column_stack([x + across * rng.normal(48, 3), y + 56 + bend])
    pen.line(mouth.ravel().tolist(), fill=20, width=11, joint="curve")
    return image.reduce(_DRAWN // _SAVED)

"""A small open_clip model with random weights, in a folder."""

import json
from pathlib import Path

import open_clip
import torch
from safetensors.torch import save_file

WIDTH, WIDTH_BEFORE_PROJECTION = 48, 64


def tiny_clip(folder: Path, seed: int = 0) -> str:
    """Write the model, and return the name that open_clip takes."""
    vision = {"image_size": 32, "patch_size": 16, "layers": 1, "head_width": 32}
    config = {
        "embed_dim": WIDTH,
        "quick_gelu": True,
        "vision_cfg": vision | {"width": WIDTH_BEFORE_PROJECTION},
        "text_cfg": {"context_length": 16, "width": 16, "heads": 2, "layers": 1},
    }
    folder.mkdir(exist_ok=True)
    (folder / "open_clip_config.json").write_text(json.dumps({"model_cfg": config}))
    torch.manual_seed(seed)
    save_file(open_clip.CLIP(**config).state_dict(), folder / "open_clip_model.safetensors")
    return f"local-dir:{folder}"

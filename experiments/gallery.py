"""Run each example scene for a moment, and write the gallery's page and pictures.

python experiments/gallery.py
"""

from pathlib import Path

from PIL import Image

import diffphys as dp

ROOT = Path(__file__).parents[1]
SCENES = {
    "ball": (0.3, "a bouncing ball, for the README's fit"),
    "topple": (0.4, "a ball knocks a stack over"),
    "tower": (1.5, "a tower that breaks"),
    "terrain": (0.6, "shapes on a terrain"),
    "joints": (0.4, "the kinds of joint"),
    "bridge": (1.0, "a bridge of hinged planks"),
    "ragdoll": (0.6, "a ragdoll"),
    "character": (0.1, "a course for a character"),
    "car": (0.2, "a car that you can drive"),
    "drape": (1.0, "cloth that drapes"),
    "flag": (2.0, "a flag in the wind"),
    "wall": (0.5, "a wall that breaks"),
    "dam_break": (0.6, "a dam break"),
    "boat": (0.5, "a boat that rights itself"),
}
INTRODUCTION = """# Gallery

`diffphys example` lists all example scenes. To copy one and run it in a browser:

```sh
diffphys example boat && diffphys view boat.toml --live
```

| Scene | Picture |
|---|---|
"""


def main() -> None:
    page = INTRODUCTION
    for name, (seconds, caption) in SCENES.items():
        state, params = dp.load(ROOT / "configs" / f"{name}.toml")
        final = dp.rollout(state, params, round(seconds / params.dt), record=[]).final
        picture = ROOT / "docs" / "gallery" / f"{name}.png"
        dp.view.save(picture, final, params, size=(400, 225))
        Image.open(picture).quantize().save(picture, optimize=True)
        page += f"| `{name}`: {caption} | ![{caption}](gallery/{name}.png) |\n"
    (ROOT / "docs" / "gallery.md").write_text(page)


if __name__ == "__main__":
    main()

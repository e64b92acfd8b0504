"""Sets any name as a few lines of text, and measures it, so that layouts can keep texts apart."""

import dataclasses
import functools
import math
import textwrap
import unicodedata
from collections.abc import Sequence

from matplotlib import font_manager
from PIL import Image, ImageDraw, ImageFont

from dbiased_jax.files.text_files import code_point

Rectangle = tuple[int, int, int, int]
"""Left, top, right, bottom."""

FONT_SIZE = 16
PADDING = (9, 5)
LINE_LENGTH = 20
NAME_LENGTH = 60
"""In characters. A longer name ends in an ellipsis."""

# Matplotlib brings the first. Where installed, the others set the scripts that it lacks.
FAMILIES = (
    *("DejaVu Sans", "Noto Sans CJK JP", "WenQuanYi Micro Hei"),
    *("Arial Unicode MS", "Microsoft YaHei", "Malgun Gothic"),
)
_RULER = ImageDraw.Draw(Image.new("L", (1, 1)))


@dataclasses.dataclass(frozen=True)
class Label:
    """A text, and a rectangle that holds all its ink with a margin."""

    text: str
    font: ImageFont.FreeTypeFont
    size: tuple[int, int]
    origin: tuple[int, int]
    """Where the text starts, from the rectangle's corner."""

    def write(self, canvas: ImageDraw.ImageDraw, rectangle: Rectangle, colour: str) -> None:
        """In the middle of a rectangle that is at least as large as the label."""
        left, top, right, bottom = rectangle
        x = (left + right - self.size[0]) // 2 + self.origin[0]
        y = (top + bottom - self.size[1]) // 2 + self.origin[1]
        canvas.text((x, y), self.text, colour, self.font, align="center")


def shorten(name: str, length: int = NAME_LENGTH) -> str:
    name = " ".join(name.split())
    return name if len(name) <= length else name[: length - 1] + "…"


def text_width(text: str, font_size: float) -> int:
    """Enough for one line that a browser sets. It finds a font for what DejaVu lacks, about an em wide."""
    font = _fonts(FAMILIES)[0]
    return math.ceil(sum(font.getlength(c) / FONT_SIZE if _has(font, c) else 1.1 for c in text) * font_size)


def label(names: Sequence[str], line_length: int = LINE_LENGTH) -> Label:
    """Each name starts a line. A character that no font has becomes its code point, not an empty box."""
    characters, fonts = set("".join(names)), _fonts(FAMILIES)
    font = next((font for font in fonts if all(_has(font, c) for c in characters)), fonts[0])
    spelled = ("".join(c if _has(font, c) else code_point(c) for c in name) for name in names)
    text = ",\n".join(textwrap.fill(name, line_length) for name in spelled)
    left, top, right, bottom = _RULER.textbbox((0, 0), text, font, align="center")
    # The height of tall letters at the least, so that "on" and "laying" get equal boxes.
    _, line_top, _, line_bottom = _RULER.textbbox((0, 0), "\n".join(["hg"] * (text.count("\n") + 1)), font)
    left, top = math.floor(left) - PADDING[0], math.floor(min(top, line_top)) - PADDING[1]
    right, bottom = math.ceil(right) + PADDING[0], math.ceil(max(bottom, line_bottom)) + PADDING[1]
    return Label(text, font, (right - left, bottom - top), (-left, -top))


@functools.cache
def _fonts(families: tuple[str, ...]) -> list[ImageFont.FreeTypeFont]:
    installed = [family for family in families if family in font_manager.get_font_names()]
    return [ImageFont.truetype(font_manager.findfont(family), FONT_SIZE) for family in installed]


@functools.lru_cache(maxsize=10_000)
def _has(font: ImageFont.FreeTypeFont, character: str) -> bool:
    is_control = unicodedata.category(character) in ("Cc", "Cs")
    return not is_control and font_manager.get_font(str(font.path)).get_char_index(ord(character)) > 0

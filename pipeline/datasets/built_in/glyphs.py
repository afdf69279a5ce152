"""A synthetic data set that needs no download: distorted characters from matplotlib's fonts."""

import importlib.util
import math
import string
from pathlib import Path

import numpy as np

from models.devices.image_geometry import sample_bilinear
from pipeline.datasets.private_rows import PrivateData
from pipeline.datasets.public_rows import PublicData
from pipeline.datasets.settings import DataSettings
from pipeline.datasets.source import Source
from pipeline.errors import check_between
from pipeline.messages import Announce
from pipeline.outcomes import of_classes
from pipeline.outcomes.base import Outcome
from pipeline.storage.digests import digest_file

# Characters that look alike once scaled to one size (O and 0, c and C) appear only once.
ALPHABET = (
    string.digits
    + "ABCDEFGHJKLMNPQRSTUVWXYZabdefghijkmnqrty"
    + "ΓΔΘΛΞΠΣΦΨΩαβγδζηλμξπστςω"
    + "БДЖИЛЦЧШЪЫЭЮЯЄЉЊЂЋ"
    + "#$%&?!*<>{}[]§¶£¥€¢¿±÷†‡∞∂√≈≠≤≥←↑→↓"
    + "ÆØÞßæðþĦŁŒœŦħłŋƒ"
    + "ÄÅÇÉÑÖÜäåçéñöü"
)
FONTS = (
    *("DejaVuSans", "DejaVuSans-Bold", "DejaVuSans-Oblique", "DejaVuSans-BoldOblique"),
    *("DejaVuSansMono", "DejaVuSansMono-Bold", "DejaVuSansMono-Oblique", "DejaVuSansMono-BoldOblique"),
    *("DejaVuSerif", "DejaVuSerif-Bold", "DejaVuSerif-Italic", "DejaVuSerif-BoldItalic"),
    *("STIXGeneral", "STIXGeneralBol"),
)
DEFAULT_ROWS = 60_000
MAX_ROWS = 2_000_000
DEFAULT_CLASSES = 10
DEFAULT_POOL_ROWS = 9000
TEST_ROWS = 2000
SIDE = 28
INK_SIDE = 19  # of the box that an undistorted character fills
CHUNK = 100
PRIVATE_STREAM, POOL_STREAM, TEST_STREAM = range(3)


class Glyphs(Source):
    """Distorted characters, one class for each. Private, pool and test rows have separate random streams."""

    image_features = "strokes"
    note = (
        "glyphs is synthetic: distorted font characters. For real data, run\n"
        "  luigi --module tasks RunPATE --dataset mnist"
    )

    def __init__(self, settings: DataSettings) -> None:
        super().__init__(settings)
        check_between("--glyph-rows", settings.glyph_rows, 1, MAX_ROWS)
        check_between("--glyph-classes", settings.glyph_classes, 2, len(ALPHABET))
        self.rows = settings.glyph_rows or DEFAULT_ROWS
        self.pool_rows = settings.pool_rows(DEFAULT_POOL_ROWS)
        self.characters = ALPHABET[: settings.glyph_classes or DEFAULT_CLASSES]

    def private_fingerprint(self) -> object:
        return [self.rows, self.characters, [digest_file(font) for font in font_files()]]

    def public_fingerprint(self) -> object:
        return [self.pool_rows, self.characters, [digest_file(font) for font in font_files()]]

    @property
    def expected_outcome(self) -> Outcome:
        return of_classes(self.characters)

    def load_private(self, public: PublicData, announce: Announce = print) -> PrivateData:
        x, y = generate(render(self.characters), self.rows, PRIVATE_STREAM)
        return PrivateData.of(x, y)

    def load_public(self, announce: Announce = print) -> PublicData:
        templates = render(self.characters)
        pool, _ = generate(templates, self.pool_rows, POOL_STREAM)
        test_x, test_y = generate(templates, TEST_ROWS, TEST_STREAM)
        return PublicData.of_images(pool, test_x, test_y, tuple(self.characters))


def font_files() -> list[Path]:
    """Return the paths of the fonts, which come with matplotlib."""
    # Found without importing matplotlib, which a cached run has no other use for.
    spec = importlib.util.find_spec("matplotlib")
    if spec is None or spec.origin is None:
        raise ModuleNotFoundError("The glyphs data set needs matplotlib's fonts.")
    return [Path(spec.origin).parent / "mpl-data" / "fonts" / "ttf" / f"{name}.ttf" for name in FONTS]


def render(characters: str) -> np.ndarray:
    """Draw each character, clean and centred, as characters x fonts x SIDE x SIDE values from 0 to 1."""
    from PIL import Image, ImageDraw, ImageFont

    fonts = [ImageFont.truetype(path, 96, layout_engine=ImageFont.Layout.BASIC) for path in font_files()]
    templates = np.empty((len(characters), len(fonts), SIDE, SIDE), dtype=np.float32)
    for label, character in enumerate(characters):
        for style, font in enumerate(fonts):
            page = Image.new("L", (240, 240))
            ImageDraw.Draw(page).text((60, 60), character, fill=255, font=font)
            ink = page.crop(page.getbbox())
            side = round(max(ink.size) * SIDE / INK_SIDE)
            frame = Image.new("L", (side, side))
            frame.paste(ink, ((side - ink.width) // 2, (side - ink.height) // 2))
            templates[label, style] = np.asarray(frame.resize((SIDE, SIDE), Image.Resampling.BOX)) / 255
    return templates


def generate(templates: np.ndarray, count: int, stream: int) -> tuple[np.ndarray, np.ndarray]:
    """Return distorted images (count x SIDE x SIDE, uint8) and their labels.

    Row i is the same whatever the count, so a smaller set is the start of a larger one.
    """
    chunks = math.ceil(count / CHUNK)
    x = np.empty((chunks, CHUNK, SIDE, SIDE), dtype=np.uint8)
    y = np.empty((chunks, CHUNK), dtype=np.int64)
    for chunk in range(chunks):
        rng = np.random.default_rng([stream, chunk])
        y[chunk] = rng.integers(templates.shape[0], size=CHUNK)
        fonts = rng.integers(templates.shape[1], size=CHUNK)
        x[chunk] = _distort(templates[y[chunk], fonts], rng)
    return x.reshape(-1, SIDE, SIDE)[:count], y.reshape(-1)[:count]


def _distort(images: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Rotate, shear, stretch, shift and bend each image, then vary its ink."""

    def per_image(low: float, high: float) -> np.ndarray:
        return rng.uniform(low, high, (len(images), 1, 1)).astype(np.float32)

    centre = (SIDE - 1) / 2
    offsets = np.arange(SIDE, dtype=np.float32) - centre
    down = offsets[:, None] * per_image(0.85, 1.2)
    across = offsets * per_image(0.85, 1.3)
    angle = per_image(-0.4, 0.4)
    shear = per_image(-0.3, 0.3)
    rows = np.cos(angle) * down + np.sin(angle) * across + per_image(-2, 2)
    columns = np.cos(angle) * across + (shear - np.sin(angle)) * down + per_image(-2, 2)

    # An elastic distortion: random shifts on a 5 x 5 grid, smoothed by a Gaussian kernel.
    knots = np.linspace(-centre, centre, 5, dtype=np.float32)
    smooth = np.exp(-0.5 * ((offsets[:, None] - knots) / 4) ** 2)
    smooth /= smooth.sum(axis=1, keepdims=True)
    bend = smooth @ (2.4 * rng.standard_normal((2, len(images), 5, 5), dtype=np.float32)) @ smooth.T

    warped = sample_bilinear(images, rows + bend[0] + centre, columns + bend[1] + centre)
    ink = per_image(0.8, 1.8)
    return np.rint(255 * np.clip(warped * ink, 0, 1)).astype(np.uint8)

"""Lay pictures out on one PNG, under captions."""

import io
from collections.abc import Sequence

import numpy as np
from PIL import Image, ImageDraw, ImageFont

HEIGHT, CAPTION, GAP, WIDTH = 160, 20, 10, 1480
LANDMARK_COLOUR = (255, 150, 0)


def marked(pixels: np.ndarray, landmarks: np.ndarray | None = None) -> Image.Image:
    width = round(HEIGHT * pixels.shape[1] / pixels.shape[0])
    picture = Image.fromarray(pixels).resize((width, HEIGHT), Image.Resampling.BILINEAR).convert("RGB")
    if landmarks is not None:
        ImageDraw.Draw(picture).point((landmarks[:, :2] * width).ravel().tolist(), LANDMARK_COLOUR)
    return picture


def contact_sheet(cells: Sequence[tuple[str, Sequence[Image.Image]]]) -> bytes:
    cell_width = max(sum(picture.width for picture in pictures) for _, pictures in cells) + GAP
    columns = max(1, WIDTH // cell_width)
    row_height = HEIGHT + CAPTION + GAP
    sheet = Image.new("RGB", (columns * cell_width + GAP, -(-len(cells) // columns) * row_height + GAP), (40, 44, 52))
    pen, font = ImageDraw.Draw(sheet), ImageFont.load_default(14)
    for number, (caption, pictures) in enumerate(cells):
        left, top = GAP + number % columns * cell_width, GAP + number // columns * row_height
        pen.text((left, top + 2), caption, "white", font)
        for picture in pictures:
            sheet.paste(picture, (left, top + CAPTION))
            left += picture.width
    encoded = io.BytesIO()
    sheet.save(encoded, "png", compress_level=1)
    return encoded.getvalue()

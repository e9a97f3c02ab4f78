"""Find lines of text that were drawn into an image, as in a screen capture. The text is never read."""

from collections.abc import Iterator, Sequence

import cv2
import numpy as np

#: In pixels. Smaller letters cannot be read, and the strokes of larger ones are too wide to be told from anatomy.
LOWEST_LETTER, TALLEST_LETTER, WIDEST_STROKE = 6, 64, 9
FEWEST_LETTERS = 4
#: Text may be fainter than bone or metal in the same scan, so strokes over these shares of its range are each tried.
INK_SHARES = (0.3, 0.06)
#: Drawn strokes stand this many times further from their background than what lies between them. Noise does not.
LEAST_CONTRAST = 5
#: Letters are of one ink, though smoothing dims a thin one by up to this share. Vessels and bones differ by more.
MOST_DIMMED = 0.15
#: Most letters fill less of their convex hull than this. Teeth, vertebrae and a phantom's rods stand in rows too.
MOST_SOLID = 0.7


def holds_text(pictures: Sequence[np.ndarray]) -> bool:
    """Takes planes of one scan. Text may be light on dark or dark on light, at any quarter turn, and mirrored."""
    span = max(map(np.ptp, pictures), default=0)
    for picture in (sign * one for one in pictures for sign in (1, -1) if one.min() < one.max()):
        strokes = cv2.morphologyEx(picture, cv2.MORPH_TOPHAT, np.ones((WIDEST_STROKE, WIDEST_STROKE), np.uint8))
        for share in INK_SHARES:
            if np.count_nonzero(ink := strokes > share * span) < FEWEST_LETTERS * LOWEST_LETTER:
                continue
            _, pieces, boxes, _ = cv2.connectedComponentsWithStats(ink.view(np.uint8))
            left, top, width, height, _ = boxes.T
            if any(_is_drawn(picture, strokes, pieces, *word) for word in _words(left, top, width, height)):
                return True
            if any(_is_drawn(picture.T, strokes.T, pieces.T, *word) for word in _words(top, left, height, width)):
                return True
    return False


def _words(
    left: np.ndarray, top: np.ndarray, width: np.ndarray, height: np.ndarray
) -> Iterator[tuple[np.ndarray, tuple[slice, slice]]]:
    """The numbers and the box of pieces that follow each other closely on a baseline, which a mirror puts on top."""
    # Letters that touch make one wider piece. Piece 0 is the background.
    letters = 1 + np.flatnonzero(((height >= LOWEST_LETTER) & (height <= TALLEST_LETTER) & (width <= 4 * height))[1:])
    if len(letters) < FEWEST_LETTERS:
        return
    letters = letters[np.argsort(left[letters], kind="stable")]
    right, bottom = left + width, top + height
    for baseline in (top, bottom):
        rows, counts = np.unique(baseline[letters, None] + [0, 1], return_counts=True)
        for row in rows[counts >= FEWEST_LETTERS]:
            line = letters[(baseline[letters] == row) | (baseline[letters] == row - 1)]
            shorter, taller = np.sort([height[line[:-1]], height[line[1:]]], axis=0)
            is_break = (left[line[1:]] - right[line[:-1]] > taller) | (taller > 1.6 * shorter)
            for word in np.split(line, 1 + np.flatnonzero(is_break)):
                if len(word) >= FEWEST_LETTERS:
                    yield word, np.s_[top[word].min() : bottom[word].max(), left[word].min() : right[word].max()]


def _is_drawn(
    picture: np.ndarray, strokes: np.ndarray, pieces: np.ndarray, word: np.ndarray, box: tuple[slice, slice]
) -> bool:
    picture, strokes, pieces = picture[box], strokes[box], pieces[box]
    is_ink = np.isin(pieces, word)
    contrast = np.percentile(strokes[is_ink], 75)
    is_alone = np.count_nonzero(is_ink) > 0.75 * np.count_nonzero(pieces)
    if not is_alone or contrast < LEAST_CONTRAST * np.median(strokes[~is_ink]):
        return False
    # Scanned tissue has noise, so only a drawing repeats a value exactly: in its letters, or in the ground between.
    ink, ground = picture[is_ink].max(), picture[~is_ink]
    dimmest = ink - MOST_DIMMED * contrast * (np.mean(ground == ground.min()) > 0.25)
    letters = [own for own in (pieces == piece for piece in word) if picture[own].max() >= dimmest and _is_open(own)]
    # A spine whose bone is clipped to one value is a row of rings. Few words are.
    return len(letters) >= max(FEWEST_LETTERS, len(word) / 2) and len(letters) - sum(map(_is_a_ring, letters)) >= 2


def _is_open(piece: np.ndarray) -> bool:
    points = np.argwhere(piece)
    corners = (points[:, None] + [[0, 0], [0, 1], [1, 0], [1, 1]]).reshape(-1, 2).astype(np.int32)
    return len(points) < MOST_SOLID * cv2.contourArea(cv2.convexHull(corners))


def _is_a_ring(piece: np.ndarray) -> bool:
    around = np.ascontiguousarray(np.pad(~piece, 1, constant_values=True)).view(np.uint8)
    return cv2.connectedComponents(around, connectivity=4)[0] > 2

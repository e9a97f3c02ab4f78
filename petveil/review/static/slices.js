// Draws one slice as radiologists expect it: the patient's right, or their front, on the left.

import { OUTLINES } from "./volume.js";

// Each has a name, the axis that it cuts, and the axes that run up and leftwards in it.
export const PLANES = [["Axial", 0, 1, 2], ["Coronal", 1, 0, 2], ["Sagittal", 2, 0, 1]];
const scratch = new OffscreenCanvas(1, 1);

// Gives the ways between the picture, in shares of its sides, and the volume.
export function drawSlice(canvas, size, volume, { plane: [, cut, up, left], cursor, range: [black, white], outlines }) {
  const width = (canvas.width = Math.round(size[0] * devicePixelRatio));
  const height = (canvas.height = Math.round(size[1] * devicePixelRatio));
  const { shape, spacing, strides, values } = volume;
  const [rows, columns] = [shape[up], shape[left]];
  const scale = Math.min(width / (columns * spacing[left]), height / (rows * spacing[up]));
  const [wide, high] = [scale * spacing[left], scale * spacing[up]];
  const [x0, y0] = [(width - columns * wide) / 2, (height - rows * high) / 2];
  const first = cursor[cut] * strides[cut] + (rows - 1) * strides[up] + (columns - 1) * strides[left];
  const index = (y, x) => first - y * strides[up] - x * strides[left];

  const picture = new ImageData(columns, rows);
  const gain = 255 / (white - black || 1);
  for (let y = 0, at = 0; y < rows; y++) {
    for (let x = 0; x < columns; x++, at += 4) {
      picture.data[at] = picture.data[at + 1] = picture.data[at + 2] = (volume.low + volume.step * values[index(y, x)] - black) * gain;
      picture.data[at + 3] = 255;
    }
  }
  Object.assign(scratch, { width: columns, height: rows }).getContext("2d").putImageData(picture, 0, 0);
  const pen = canvas.getContext("2d");
  pen.drawImage(scratch, x0, y0, columns * wide, rows * high);

  pen.lineWidth = devicePixelRatio;
  for (const [bit, colour] of outlines ? OUTLINES : []) {
    const has = (y, x) => y >= 0 && x >= 0 && y < rows && x < columns && (outlines[index(y, x)] & bit) !== 0;
    pen.beginPath();
    for (let y = 0; y <= rows; y++) {
      for (let x = 0; x <= columns; x++) {
        const isIn = has(y, x);
        if (isIn !== has(y - 1, x)) line(pen, x0 + x * wide, y0 + y * high, wide, 0);
        if (isIn !== has(y, x - 1)) line(pen, x0 + x * wide, y0 + y * high, 0, high);
      }
    }
    pen.strokeStyle = `rgb(${colour})`;
    pen.stroke();
  }

  const pixelOf = (place) => [x0 + (columns - 0.5 - place[left]) * wide, y0 + (rows - 0.5 - place[up]) * high];
  const [x, y] = pixelOf(cursor);
  const arm = 9 * devicePixelRatio;
  pen.beginPath();
  for (const [dx, dy] of [[arm, 0], [-arm, 0], [0, arm], [0, -arm]]) line(pen, x + dx, y + dy, dx, dy);
  pen.strokeStyle = "#ff6ec7";
  pen.stroke();
  pen.font = `${11 * devicePixelRatio}px system-ui`;
  pen.fillStyle = "#a2adbb";
  pen.fillText(left === 2 ? "R" : "A", 4 * devicePixelRatio, height / 2);
  return {
    placeAt: (right, below) =>
      cursor.with(left, columns - 0.5 - (right * width - x0) / wide).with(up, rows - 0.5 - (below * height - y0) / high),
    pixelOf: (place) => (Math.abs(place[cut] - cursor[cut]) * spacing[cut] < 6 ? pixelOf(place) : null),
  };
}

function line(pen, x, y, right, down) {
  pen.moveTo(x, y);
  pen.lineTo(x + right, y + down);
}

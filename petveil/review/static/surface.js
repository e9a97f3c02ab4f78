// Draws a volume's skin. Its outer voxels are thrown onto the picture first, so that each ray starts beside the skin.

import { OUTLINES } from "./volume.js";

const MOST_PIXELS = 420;
const MOST_KEPT = 8;

// A volume keeps its last pictures, so that they can be made before they are needed.
export function surfaceOf(volume, size, view) {
  const key = JSON.stringify([size, view.yaw, view.pitch, view.level]);
  const kept = (volume.surfaces ??= []);
  let found = kept.find((one) => one.key === key && one.outlines === view.outlines?.buffer);
  if (!found) kept.unshift((found = { key, outlines: view.outlines?.buffer, ...render(volume, size, view) }));
  kept.splice(MOST_KEPT);
  return found;
}

// `box` is what to frame. Gives the `picture`, and the ways between it, in shares of its sides, and the volume.
function render(volume, size, { yaw, pitch, level, box, outlines }) {
  const sharpness = Math.min(devicePixelRatio, MOST_PIXELS / Math.max(...size, 1));
  const [width, height] = size.map((length) => Math.max(1, Math.round(length * sharpness)));
  const [sy, cy, sp, cp] = [Math.sin(yaw), Math.cos(yaw), Math.sin(pitch), Math.cos(pitch)];
  const axes = [[0, sy, -cy], [-cp, cy * sp, sy * sp], [sp, cy * cp, sy * cp]]; // right, down, and towards the eye
  const { spacing } = volume;
  const centre = box.map(([first, last]) => (first + last) / 2);
  const [across, down, deep] = axes.map((axis) =>
    box.reduce((sum, [first, last], n) => sum + Math.abs(axis[n]) * (Math.abs(last - first) + 2) * spacing[n], 0));
  const scale = Math.min(width / Math.min(across, Math.max(...[1, 2].map((n) => (box[n][1] - box[n][0] + 2) * spacing[n]))), height / down) * 0.96;
  const onto = axes.map((axis) => axis.map((part, n) => part * spacing[n]));
  const [[ra, rb, rc], [da, db, dc], [ta, tb, tc]] = axes.map((axis) => axis.map((part, n) => part / spacing[n]));
  const seenAt = (place) => onto.map((row) => row.reduce((sum, part, n) => sum + part * (place[n] - centre[n]), 0));

  const coarsest = Math.max(...spacing);
  const depths = nearest(volume.shell(level).places, onto, centre, scale, width, height, Math.ceil(0.7 * coarsest * scale));
  const [skinAt, stride] = [sampler(volume), Math.max(0.6 * Math.min(...spacing), coarsest / 3)];
  const picture = new ImageData(width, height);
  const reach = spacing.map((mm) => Math.max(0.6, 1.5 / mm));
  const light = axes[2].map((part, n) => 0.85 * part - 0.35 * axes[0][n] - 0.39 * axes[1][n]);
  for (let y = 0, pixel = 0; y < height; y++) {
    for (let x = 0; x < width; x++, pixel++) {
      if (depths[pixel] === -Infinity) continue;
      const u = (x + 0.5 - width / 2) / scale, v = (y + 0.5 - height / 2) / scale;
      let a = centre[0] + u * ra + v * da, b = centre[1] + u * rb + v * db, c = centre[2] + u * rc + v * dc;
      let t = depths[pixel] + 1.5 * coarsest, outer = 0, value = 0;
      while (t > -deep && (value = skinAt(a + t * ta, b + t * tb, c + t * tc)) < level) {
        outer = value;
        t -= value ? stride : 2 * stride;
      }
      depths[pixel] = value < level ? -Infinity : (t += (stride * (value - level)) / (value - outer));
      if (value < level) continue;
      a += t * ta, b += t * tb, c += t * tc;
      const na = (skinAt(a - reach[0], b, c) - skinAt(a + reach[0], b, c)) / (reach[0] * spacing[0]);
      const nb = (skinAt(a, b - reach[1], c) - skinAt(a, b + reach[1], c)) / (reach[1] * spacing[1]);
      const nc = (skinAt(a, b, c - reach[2]) - skinAt(a, b, c + reach[2])) / (reach[2] * spacing[2]);
      const shade = 0.14 + 0.86 * Math.max(0, (na * light[0] + nb * light[1] + nc * light[2]) / (Math.sqrt(na * na + nb * nb + nc * nc) || 1));
      const bits = outlines?.[Math.round(a) * volume.strides[0] + Math.round(b) * volume.strides[1] + Math.round(c)];
      const tint = bits && OUTLINES.findLast(([bit]) => bits & bit)[1];
      for (let n = 0; n < 3; n++) picture.data[4 * pixel + n] = shade * (tint ? 125 + 0.45 * tint[n] : 232);
      picture.data[4 * pixel + 3] = 255;
    }
  }
  return {
    picture,
    placeAt(right, below) {
      const [x, y] = [Math.floor(right * width), Math.floor(below * height)];
      const [u, v, t] = [(x + 0.5 - width / 2) / scale, (y + 0.5 - height / 2) / scale, depths[y * width + x]];
      if (!Number.isFinite(t)) return null;
      return [u * ra + v * da + t * ta, u * rb + v * db + t * tb, u * rc + v * dc + t * tc].map((at, n) => at + centre[n]);
    },
    pixelOf(place) {
      const [u, v, t] = seenAt(place);
      const [x, y] = [u * scale + width / 2, v * scale + height / 2];
      return depths[Math.floor(y) * width + Math.floor(x)] > t + 15 ? null : [x, y];
    },
  };
}

function nearest(places, [[ua, ub, uc], [va, vb, vc], [ta, tb, tc]], centre, scale, width, height, radius) {
  const depths = new Float32Array(width * height).fill(-Infinity);
  for (let n = 0; n < places.length; n += 3) {
    const a = places[n] - centre[0], b = places[n + 1] - centre[1], c = places[n + 2] - centre[2];
    const x = Math.floor((a * ua + b * ub + c * uc) * scale + width / 2);
    const y = Math.floor((a * va + b * vb + c * vc) * scale + height / 2);
    const t = a * ta + b * tb + c * tc;
    if (x >= 0 && y >= 0 && x < width && y < height && t > depths[y * width + x]) depths[y * width + x] = t;
  }
  return widened(widened(depths, width, height, radius), height, width, radius);
}

// The greatest value within `radius` along each row, with rows and columns swapped.
function widened(depths, width, height, radius) {
  const result = new Float32Array(depths.length).fill(-Infinity);
  for (let y = 0; y < height; y++) {
    for (let x = 0; x < width; x++) {
      const t = depths[y * width + x];
      if (t === -Infinity) continue;
      for (let near = Math.max(0, x - radius); near <= Math.min(width - 1, x + radius); near++) {
        if (t > result[near * height + y]) result[near * height + y] = t;
      }
    }
  }
  return result;
}

// Trilinear, and zero beyond the volume.
function sampler({ skin, shape: [depth, height, width] }) {
  const plane = height * width;
  return (a, b, c) => {
    if (!(a >= 0 && b >= 0 && c >= 0 && a < depth - 1 && b < height - 1 && c < width - 1)) return 0;
    const i = a | 0, j = b | 0, k = c | 0, p = a - i, q = b - j, r = c - k;
    const near = i * plane + j * width + k, far = near + plane;
    const first = (skin[near] * (1 - r) + skin[near + 1] * r) * (1 - q) + (skin[near + width] * (1 - r) + skin[near + width + 1] * r) * q;
    const second = (skin[far] * (1 - r) + skin[far + 1] * r) * (1 - q) + (skin[far + width] * (1 - r) + skin[far + width + 1] * r) * q;
    return first * (1 - p) + second * p;
  };
}

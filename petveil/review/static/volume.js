// A scan's voxels. Its three axes run towards the head, the front and the patient's right; a place is in voxels.

export const [REGION, LESION, FOCUS, LABEL] = [1, 2, 4, 8];
export const OUTLINES = [[REGION, [86, 180, 233]], [LESION, [47, 214, 160]], [FOCUS | LABEL, [255, 176, 32]]];

const apply = (matrix, [a, b, c]) => matrix.slice(0, 3).map((row) => row[0] * a + row[1] * b + row[2] * c + row[3]);

export class Volume {
  static of(layer) {
    return (layer.volume ??= new Volume(layer));
  }

  constructor({ bytes, ...facts }) {
    Object.assign(this, facts);
    const [depth, height, width] = this.shape;
    const count = depth * height * width;
    this.strides = [height * width, width, 1];
    this.values = new Uint16Array(bytes, 0, count);
    this.skin = new Uint8Array(bytes, 2 * count, count);
  }

  world = (place) => apply(this.affine, place);
  place = (world) => apply(this.inverse, world);
  inside = (place) => place.map((at, axis) => Math.max(0, Math.min(this.shape[axis] - 1, Math.round(at))));
  valueAt = ([a, b, c]) => this.low + this.step * this.values[a * this.strides[0] + b * this.strides[1] + c];

  // Each is a name, and the values shown as black and as white.
  get windows() {
    if (this.modality === "CT") {
      return [["Soft tissue", -160, 240], ["Bone", -500, 1500], ["Skin", -1000, 300], ["Brain", 0, 80]];
    }
    const all = ["All values", this.low, this.low + this.step * 65535];
    const upTo = (times) => [`${times} × soft tissue`, this.air, this.air + times * (this.tissue - this.air)];
    return { label: [all], PET: [upTo(6), upTo(15), upTo(2), all] }[this.modality] ?? [upTo(3), upTo(1.5), all];
  }

  // The outermost voxels of what lies above a level of the skin, three numbers each, and the box round them.
  shell(level) {
    if (this.shelled?.level === level) return this.shelled;
    const { skin, shape: [depth, height, width], strides: [plane] } = this;
    const found = [];
    const box = [[depth, 0], [height, 0], [width, 0]];
    for (let a = 0, at = 0; a < depth; a++) {
      for (let b = 0; b < height; b++) {
        const isRim = a === 0 || b === 0 || a === depth - 1 || b === height - 1;
        for (let c = 0; c < width; c++, at++) {
          if (skin[at] < level) continue;
          if (isRim || c === 0 || c === width - 1 || skin[at - 1] < level || skin[at + 1] < level ||
              skin[at - width] < level || skin[at + width] < level || skin[at - plane] < level || skin[at + plane] < level) {
            found.push(a, b, c);
          }
        }
      }
    }
    for (let n = 0; n < found.length; n++) {
      const range = box[n % 3];
      if (found[n] < range[0]) range[0] = found[n];
      if (found[n] > range[1]) range[1] = found[n];
    }
    return (this.shelled = { level, places: Uint16Array.from(found), box });
  }
}

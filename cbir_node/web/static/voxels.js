// Volumes in patient space (LPS, mm), and slices through them as pixels.

export const add = (a, b, times = 1) => a.map((value, axis) => value + times * b[axis]);
export const dot = (a, b) => a[0] * b[0] + a[1] * b[1] + a[2] * b[2];
export const clamp = (value, low, high) => Math.min(Math.max(value, low), high);

const unit = (way, sign = 1) => way.map((part) => (sign * part) / Math.hypot(...way));

export const PLANES = {
  axial: { axis: 0, normal: [0, 0, 1], right: [1, 0, 0], down: [0, 1, 0] },
  coronal: { axis: 1, normal: [0, 1, 0], right: [1, 0, 0], down: [0, 0, -1] },
  sagittal: { axis: 2, normal: [1, 0, 0], right: [0, 1, 0], down: [0, 0, -1] },
};
const OUTLINE = [0, 230, 255];

/** Values indexed (slice, row, column), which run toward the head, the back and the left, or nearly. */
class Volume {
  constructor(values, shape, { scale, toIndex, toPatient }) {
    Object.assign(this, { values, shape, scale, toIndex, toPatient });
  }

  indexOf(point, isDirection = false) {
    return this.toIndex.slice(0, 3).map((row) => dot(row, point) + (isDirection ? 0 : row[3]));
  }

  /** The way to the next voxel along an index. */
  step(axis) {
    return this.toPatient.slice(0, 3).map((row) => row[axis]);
  }

  get middle() {
    return this.toPatient.slice(0, 3).map((row) => dot(row, this.shape.map((size) => (size - 1) / 2)) + row[3]);
  }

  /** The name of its plane, if it is a single slice. */
  get flatPlane() {
    return Object.keys(PLANES)[this.shape.indexOf(1)];
  }

  /** The directions of a plane. A single or a thick slice is shown as it was acquired, however oblique. */
  plane(name = this.flatPlane) {
    const { axis } = PLANES[name];
    const [along, across] = [0, 1, 2].filter((other) => other !== axis).map((other) => this.step(other));
    if (this.shape[axis] > 1 && Math.hypot(...this.step(axis)) < 2 * Math.hypot(...across)) return PLANES[name];
    return { axis, normal: unit(this.toIndex[axis].slice(0, 3)), right: unit(across), down: unit(along, axis ? -1 : 1) };
  }

  /** The nearest voxel's value, or NaN outside. */
  at(point) {
    const [k, j, i] = this.indexOf(point).map(Math.round);
    const [slices, rows, columns] = this.shape;
    const isInside = k >= 0 && k < slices && j >= 0 && j < rows && i >= 0 && i < columns;
    return isInside ? this.values[(k * rows + j) * columns + i] * this.scale : NaN;
  }

  /** A view's pixels, interpolated, with NaN outside. With `label`: the share of each that has this value. */
  slice({ middle, right, down, width }, size, label) {
    const pixel = width / size;
    const corner = add(add(middle, right, (pixel - width) / 2), down, (pixel - width) / 2);
    const start = this.indexOf(corner);
    const [across, along] = [right, down].map((way) => this.indexOf(way, true).map((part) => part * pixel));
    const [slices, rows, columns] = this.shape;
    const [values, scale] = label === undefined ? [this.values, this.scale] : [this.#only(label), 1];
    const result = new Float32Array(size * size).fill(NaN);
    for (let y = 0; y < size; y++) {
      let k = start[0] + y * along[0], j = start[1] + y * along[1], i = start[2] + y * along[2];
      for (let x = 0; x < size; x++, k += across[0], j += across[1], i += across[2]) {
        if (k < -0.5 || j < -0.5 || i < -0.5 || k > slices - 0.5 || j > rows - 0.5 || i > columns - 0.5) continue;
        const k0 = k | 0, j0 = j | 0, i0 = i | 0;
        const dk = k > 0 && k0 + 1 < slices ? rows * columns : 0;
        const dj = j > 0 && j0 + 1 < rows ? columns : 0;
        const di = i > 0 && i0 + 1 < columns ? 1 : 0;
        let sum = 0;
        for (let side = 0, at = (k0 * rows + j0) * columns + i0; side < 2; side++, at += dk) {
          const weight = side ? k - k0 : 1 - k + k0;
          if (Math.abs(weight) < 1e-6) continue; // most views lie on a slice
          const near = values[at] + (values[at + di] - values[at]) * (i - i0);
          const far = values[at + dj] + (values[at + dj + di] - values[at + dj]) * (i - i0);
          sum += (near + (far - near) * (j - j0)) * weight;
        }
        result[y * size + x] = sum * scale;
      }
    }
    return result;
  }

  #only(label) {
    if (this.mask?.label !== label) this.mask = { label, values: this.values.map((value) => value === label) };
    return this.mask.values;
  }
}

/** One of the node's safetensors files: its `closeups` by the index of their finding, and its `pictures` as PNG files. */
export async function load(address) {
  const response = await fetch(address);
  if (!response.ok) throw new Error((await response.json().catch(() => ({}))).detail ?? "The images did not load.");
  return unpack(await response.arrayBuffer());
}

export function unpack(file) {
  const start = 8 + new DataView(file).getUint32(0, true);
  const header = JSON.parse(new TextDecoder().decode(file.slice(8, start)));
  const { volumes, closeups, pictures } = JSON.parse(header.__metadata__.scene);
  const bytesOf = (name) => file.slice(...header[name].data_offsets.map((offset) => start + offset));
  for (const [name, geometry] of Object.entries(volumes)) {
    const { dtype, shape } = header[name];
    const values = new { I16: Int16Array, U8: Uint8Array }[dtype](bytesOf(name));
    volumes[name] = new Volume(values, shape, geometry);
  }
  for (const { anatomy, uptake, outline } of Object.values(closeups)) {
    for (const part of [anatomy, uptake, outline]) if (part) part.volume = volumes[part.volume];
  }
  return { closeups, pictures: pictures.map((name) => new Blob([bytesOf(name)])) };
}

/** Gray anatomy under hot-metal uptake, with a line just outside the finding. */
export function paint({ anatomy, uptake, outline }, view, size, { windows, fusion, outlines }) {
  const [gray, heat] = [anatomy, uptake].map((layer) => layer && levels(layer, view, size, windows[layer.name]));
  const image = new ImageData(size, size);
  const { data } = image;
  const opacity = gray ? fusion : 1;
  for (let n = 0; n < size * size; n++) {
    const base = gray ? gray[n] : 0, level = heat ? heat[n] : NaN;
    data[4 * n + 3] = 255;
    if (!heat) data[4 * n] = data[4 * n + 1] = data[4 * n + 2] = 255 * base;
    if (!heat || Number.isNaN(gray ? base : level)) continue;
    // Low uptake is transparent, so that it does not darken the anatomy.
    const cover = opacity === 1 ? 1 : level > 0 ? opacity * Math.min(3 * level, 1) : 0;
    for (let channel = 0; channel < 3; channel++) {
      const hot = level > 0 ? clamp(3 * level - channel, 0, 1) : 0;
      data[4 * n + channel] = 255 * (base + (hot - base) * cover);
    }
  }
  if (outline && outlines) surround(data, outline.volume.slice(view, size, outline.value), size);
  return image;
}

/** Color each pixel that is outside a finding and touches it. */
function surround(data, inside, size) {
  const color = (n) => n >= 0 && n < inside.length && !(inside[n] >= 0.5) && data.set(OUTLINE, 4 * n);
  for (let n = 0; n < inside.length; n++) {
    if (!(inside[n] >= 0.5)) continue;
    if (n % size > 0) color(n - 1);
    if (n % size < size - 1) color(n + 1);
    color(n - size);
    color(n + size);
  }
}

function levels(layer, view, size, [low, high]) {
  const values = layer.volume.slice(view, size);
  for (let n = 0; n < values.length; n++) values[n] = clamp((values[n] - low) / (high - low), 0, 1);
  return values;
}

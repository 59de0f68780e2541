// One square picture, with its sides, its scale and the values under the pointer.

import { add, clamp, paint } from "./voxels.js";

const LETTERS = [["R", "L"], ["A", "P"], ["F", "H"]];
const MOST_PIXELS = 768;
const WHEEL_NOTCH = 40;

function letter(way, sign) {
  const axis = way.map(Math.abs).indexOf(Math.max(...way.map(Math.abs)));
  return LETTERS[axis][sign * way[axis] > 0 ? 1 : 0];
}

export class Screen {
  #painted = [];

  constructor(element, onScroll) {
    this.element = element;
    this.canvas = element.querySelector("canvas");
    let turned = 0;
    element.addEventListener("wheel", (event) => {
      if (event.ctrlKey || !this.view) return;
      event.preventDefault();
      turned += (event.deltaY || event.deltaX) * (event.deltaMode ? WHEEL_NOTCH : 1);
      if (Math.abs(turned) < WHEEL_NOTCH) return; // a touchpad sends many small steps
      onScroll(-Math.sign(turned), event.shiftKey);
      turned = 0;
    }, { passive: false });
    element.addEventListener("pointermove", (event) => this.#showValues((this.pointer = event)));
    element.addEventListener("pointerleave", () => this.#showValues((this.pointer = null)));
    element.addEventListener("contextmenu", (event) => event.preventDefault());
  }

  write(part, text) {
    const place = this.element.querySelector(part);
    if (place.textContent !== text) place.textContent = text;
  }

  /** Paint the picture, unless it would be the one that is there. Tells whether it was painted. */
  draw(closeup, view, display) {
    const size = clamp(Math.round(this.element.clientWidth * devicePixelRatio), 64, MOST_PIXELS);
    const state = [closeup.anatomy, closeup.uptake, closeup.outline, JSON.stringify([view, display, size])];
    if (state.every((part, place) => part === this.#painted[place])) return false;
    this.#painted = state;
    Object.assign(this, { closeup, view });
    this.canvas.width = this.canvas.height = size;
    this.canvas.getContext("2d").putImageData(paint(closeup, view, size, display), 0, 0);
    const isBeyond = Number.isNaN((closeup.anatomy ?? closeup.uptake).volume.at(view.middle));
    this.write(".message", isBeyond ? "No slice is kept at this level." : "");
    this.write(".left", letter(view.right, -1));
    this.write(".right", letter(view.right, 1));
    this.write(".up", letter(view.down, -1));
    this.write(".down", letter(view.down, 1));
    const length = [100, 50, 20, 10, 5, 2].find((mm) => mm <= view.width / 3) ?? 1;
    this.write(".scale", `${length} mm`);
    this.element.querySelector(".scale").style.width = `${(100 * length) / view.width}%`;
    this.#showValues(this.pointer);
    return true;
  }

  pointAt({ clientX, clientY }) {
    const box = this.canvas.getBoundingClientRect();
    const { middle, right, down, width } = this.view;
    const [x, y] = [(clientX - box.left) / box.width - 0.5, (clientY - box.top) / box.height - 0.5];
    return add(add(middle, right, x * width), down, y * width);
  }

  /** Dragging sideways widens the window, and dragging down darkens the picture. */
  onWindowDrag(buttons, change) {
    this.element.addEventListener("pointerdown", (event) => this.element.setPointerCapture(event.pointerId));
    this.element.addEventListener("pointermove", (event) => {
      if (!(event.buttons & buttons) || !this.view) return;
      change(([low, high]) => {
        const half = ((high - low) / 2) * Math.exp(event.movementX / 250);
        const level = (low + high) / 2 + (half * event.movementY) / 150;
        return [level - half, level + half];
      });
    });
  }

  #showValues(event) {
    const layers = event && this.view ? [this.closeup.anatomy, this.closeup.uptake].filter(Boolean) : [];
    const texts = layers.map(({ volume, unit }) => {
      const value = volume.at(this.pointAt(event));
      return Number.isNaN(value) ? "" : `${value.toFixed({ HU: 0, SUV: 1 }[unit] ?? 2)} ${unit}`;
    });
    this.write(".readout", texts.filter(Boolean).join("\n"));
  }
}

/** Fill the window menu with a layer's presets, and show a dragged window by its width and level. */
export function showWindow(menu, layer, [low, high]) {
  const preset = Object.keys(layer.windows).find((name) => String(layer.windows[name]) === String([low, high]));
  const text = (value) => value.toFixed(high - low > 20 ? 0 : 2);
  const names = [...Object.keys(layer.windows), ...(preset ? [] : [`W ${text(high - low)} L ${text((low + high) / 2)}`])];
  if (String(names) !== String([...menu.options].map(({ text }) => text))) menu.replaceChildren(...names.map((name) => new Option(name)));
  if (menu.value !== (preset ?? names.at(-1))) menu.value = preset ?? names.at(-1);
}

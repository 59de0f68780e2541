// The slices of one series, fetched as the reader scrolls through them.

import { toast, wordsFor } from "./notices.js";
import { clamp, load } from "./voxels.js";

const KEPT_SLICES = 60;

export class Slices {
  #kept = new Map();
  #isLoading = false;
  #number;

  /** `address` has NUMBER in the place of the slice's. `onChange` is called when `current` is another. */
  constructor(slider, address, screen, onChange) {
    Object.assign(this, { slider, address, screen, onChange });
    slider.oninput = () => this.#update();
    this.#update();
  }

  scroll(steps) {
    this.slider.value = clamp(Number(this.slider.value) + steps, 0, Number(this.slider.max));
    this.#update();
  }

  /** If a slice does not come, the slider goes back to the one in view. */
  #update() {
    this.#show().catch((error) => {
      toast(wordsFor(error));
      if (this.current) this.slider.value = this.#number;
      else this.screen.write(".message", wordsFor(error));
    });
  }

  /** One slice is asked for at a time, so fast scrolling skips slices instead of falling behind. */
  async #show() {
    const number = Number(this.slider.value);
    if (!this.#kept.has(number)) {
      if (this.#isLoading) return;
      this.#isLoading = true;
      const { closeups } = await load(this.address.replace("NUMBER", number)).finally(() => (this.#isLoading = false));
      this.#kept.set(number, closeups[0]);
      if (this.#kept.size > KEPT_SLICES) this.#kept.delete(this.#kept.keys().next().value);
    }
    [this.current, this.#number] = [this.#kept.get(number), number];
    this.screen.write(".place", `Slice ${number + 1} of ${Number(this.slider.max) + 1}`);
    this.onChange();
    if (number !== Number(this.slider.value)) await this.#show();
  }
}

import { duration } from "./dom.js";

/** @typedef {{ from: number, to?: number, status?: number }} Request */
/** @typedef {{ from: number, to: number }} Sighting */

export const WINDOW_MS = 60_000;
const GRID_MS = 5000;
const INSET = 14;
const BAR_HEIGHT = 14;
const LABEL_WIDTH = 44;

/** One frame of a lane. */
export class Chart {
  #pen;
  #style;
  #start;
  #width;
  #middle;

  /**
   * @param {HTMLCanvasElement} canvas
   * @param {number} start The time at the left edge.
   */
  constructor(canvas, start) {
    const { clientWidth: width, clientHeight: height } = canvas;
    canvas.width = width * devicePixelRatio;
    canvas.height = height * devicePixelRatio;
    this.#pen = /** @type {CanvasRenderingContext2D} */ (canvas.getContext("2d"));
    this.#style = getComputedStyle(canvas);
    this.#start = start;
    this.#width = width;
    this.#middle = Math.round(height * 0.62);
    this.#pen.scale(devicePixelRatio, devicePixelRatio);
    this.#pen.font = `600 11px ${this.#style.fontFamily}`;
    this.#pen.textAlign = "center";

    const firstLine = start - (start % GRID_MS);
    for (let time = firstLine; time <= start + WINDOW_MS; time += GRID_MS) {
      this.#use("line").fillRect(Math.round(this.#x(time)), 0, 1, height);
    }
  }

  /** @param {Sighting} sighting */
  delay({ from, to }) {
    this.#use("late").fillRect(this.#x(from), this.#middle - 2, this.#x(to) - this.#x(from), 4);
  }

  /**
   * @param {Request} request
   * @param {number} now
   */
  request({ from, to, status }, now) {
    const hasFailed = status !== undefined && status !== 200;
    const length = this.#x(to ?? now) - this.#x(from);
    const isHold = length > 6;
    const colour = hasFailed ? "danger" : isHold ? "accent" : "muted";
    const pen = this.#use(colour);
    pen.globalAlpha = isHold ? (to ? 0.35 : 0.7) : 1;
    pen.beginPath();
    const [left, width] = isHold ? [this.#x(from) + 1, length - 2] : [this.#x(from) - 1.5, 3];
    pen.roundRect(left, this.#middle - BAR_HEIGHT / 2, width, BAR_HEIGHT, 4);
    pen.fill();
    pen.globalAlpha = 1;
    if (hasFailed && status) pen.fillText(`${status}`, left + width / 2, this.#middle + 19);
  }

  /** @param {Sighting[]} sightings */
  sightings(sightings) {
    let labelledUpTo = Number.NEGATIVE_INFINITY;
    for (const { from, to } of sightings) {
      const x = this.#x(to);
      this.#dot(x, 8, "inset");
      this.#dot(x, 6, "accent");
      if (x - labelledUpTo < LABEL_WIDTH) continue;
      labelledUpTo = x;
      this.#use("text").fillText(duration(to - from), x, this.#middle - 14);
    }
  }

  /**
   * @param {number} x
   * @param {number} radius
   * @param {string} colour
   */
  #dot(x, radius, colour) {
    const pen = this.#use(colour);
    pen.beginPath();
    pen.arc(x, this.#middle, radius, 0, 2 * Math.PI);
    pen.fill();
  }

  /** @param {number} time */
  #x(time) {
    return INSET + ((time - this.#start) / WINDOW_MS) * (this.#width - 2 * INSET);
  }

  /** @param {string} colour */
  #use(colour) {
    this.#pen.fillStyle = this.#style.getPropertyValue(`--${colour}`);
    return this.#pen;
  }
}

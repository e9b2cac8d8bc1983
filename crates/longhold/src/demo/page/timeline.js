// One minute of requests, and how late each event was seen. The server shares this clock.

/** @import { Request, Sighting } from "./chart.js" */
import { Chart, WINDOW_MS } from "./chart.js";
import { duration, find, prefersStillness, show } from "./dom.js";
import { isOffline, networkFetch } from "./network.js";

const MARKS_MAX = 500;
const opened = Date.now();

export class Lane {
  /** @type {Request[]} */
  #requests = [];
  /** @type {Sighting[]} */
  #sightings = [];
  #element;
  #canvas;

  /** @param {string} selector */
  constructor(selector) {
    this.#element = find(selector, HTMLElement);
    this.#canvas = find("canvas", HTMLCanvasElement, this.#element);
    const repaint = () => {
      if (!document.hidden) this.#render();
      setTimeout(repaint, prefersStillness.matches ? 1000 : 50);
    };
    repaint();
  }

  /**
   * Makes a request, and puts it on the timeline.
   * @type {typeof fetch}
   */
  fetch = async (url, options) => {
    /** @type {Request} */
    const request = { from: Date.now() };
    // Offline, an attempt never becomes a request.
    if (!isOffline()) this.#requests = [...this.#requests.slice(-MARKS_MAX), request];
    try {
      const response = await networkFetch(url, options);
      request.status = response.status;
      return response;
    } catch (error) {
      // A hold that the client itself ends has not failed.
      if (!options?.signal?.aborted) request.status = 0;
      throw error;
    } finally {
      request.to = Date.now();
    }
  };

  /** @param {{ time: string }} event */
  saw({ time }) {
    const sighting = { from: Math.min(Date.parse(time), Date.now()), to: Date.now() };
    this.#sightings = [...this.#sightings.slice(-MARKS_MAX), sighting];
  }

  #render() {
    const now = Date.now();
    const start = Math.max(opened, now - WINDOW_MS);
    const requests = this.#requests.filter(({ to = now }) => to >= start);
    const sightings = this.#sightings.filter(({ to }) => to >= start);
    const delays = sightings.map(({ from, to }) => to - from).sort((a, b) => a - b);
    const median = delays[Math.floor(delays.length / 2)];
    show(".requests", requests.length, this.#element);
    show(".delay", median === undefined ? "–" : duration(median), this.#element);

    const chart = new Chart(this.#canvas, start);
    for (const sighting of sightings) chart.delay(sighting);
    for (const request of requests) chart.request(request, now);
    chart.sightings(sightings);
  }
}

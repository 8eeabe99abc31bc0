// The flips of every run and their causes. A flip is an index, and its time is on an axis that joins the runs.

import { MAX_CHAIN_LENGTH } from "./tuning.js";

const ON = 1;

/** Return the first index below `length` for which `isAfter` holds, or else `length`. */
export function findFirstIndex(length, isAfter) {
  let [low, high] = [0, length];
  while (low < high) {
    const middle = (low + high) >> 1;
    if (isAfter(middle)) high = middle;
    else low = middle + 1;
  }
  return low;
}

export class Incidents {
  #document;
  #siteIndices;
  #explanations;
  #times;
  /** By site index: its flips, and its other changes of state, which have no `flip`. */
  #eventsBySite;

  constructor(document) {
    const { start, end, tick, timeSteps, siteNames, runs, floods, hasMoreFloods, prediction, explanations, flipCount } = document;
    let tickCount = 0;
    this.#document = document;
    this.#times = Float64Array.from(timeSteps, (step) => start + tick * (tickCount += step));
    this.#siteIndices = new Map(siteNames.map((name, index) => [name, index]));
    this.#explanations = new Map(explanations.map((explanation) => [explanation.flip, explanation]));
    this.#eventsBySite = this.#groupEvents();
    Object.assign(this, { start, end, tick, siteNames, runs, floods, hasMoreFloods, prediction, explanations });
    this.count = timeSteps.length;
    this.omittedCount = Math.max(0, flipCount - this.count);
  }

  #groupEvents() {
    const { siteNames, transitions, resets, start, tick } = this.#document;
    const eventsBySite = siteNames.map(() => []);
    let resetIndex = 0;
    for (let flip = 0; flip <= transitions.length; flip++) {
      for (; resets[resetIndex]?.[0] === flip; resetIndex++) {
        const [, site, tickCount, state] = resets[resetIndex];
        eventsBySite[site].push({ time: start + tick * tickCount, isOn: state === ON });
      }
      if (flip < transitions.length) eventsBySite[transitions[flip] >> 1].push({ flip, time: this.#times[flip], isOn: this.isOn(flip) });
    }
    return eventsBySite;
  }

  getTime = (flip) => this.#times[flip];

  getSiteName = (flip) => this.siteNames[this.#document.transitions[flip] >> 1];

  isOn = (flip) => (this.#document.transitions[flip] & ON) === ON;

  getSiteEvents = (name) => this.#eventsBySite[this.#siteIndices.get(name)] ?? [];

  getRun = (flip) => this.runs.findLast((run) => run.firstFlip <= flip);

  /** Return a key that identifies `flip` in later documents too. */
  getKey = (flip) => ({ name: this.getSiteName(flip), time: this.getTime(flip), isOn: this.isOn(flip) });

  /** Return the flip of `name` that is nearest to `time` and within `maxDistance`, or null. `isOn` is optional. */
  findFlip({ name, time, isOn }, maxDistance = 10 * this.tick) {
    let nearest = null;
    for (const event of this.getSiteEvents(name)) {
      const distance = Math.abs(event.time - time);
      if (event.flip !== undefined && event.isOn === (isOn ?? event.isOn) && distance <= maxDistance) [nearest, maxDistance] = [event.flip, distance];
    }
    return nearest;
  }

  /**
   * Return the `steps` from the root cause to `flip`. Only an explained flip has `rootCauses`.
   * Any other has direct causes as steps, each with a `percentage`. `isTruncated` means that earlier steps exist.
   */
  buildChain(flip) {
    const explanation = this.#explanations.get(flip);
    if (explanation) {
      const steps = explanation.steps.filter(([step]) => step >= 0).map(([step, link]) => ({ flip: step, link }));
      return { ...explanation, steps, isTruncated: steps.length < explanation.steps.length };
    }
    const { causeOffsets, causePercentages } = this.#document;
    const flips = [flip];
    while (causeOffsets[flips[0]] > 0 && flips.length < MAX_CHAIN_LENGTH) flips.unshift(flips[0] - causeOffsets[flips[0]]);
    const steps = flips.map((step) => ({ flip: step, percentage: causePercentages[step], link: this.#getDirectLink(step) }));
    return { steps, isTruncated: causeOffsets[flips[0]] !== 0 };
  }

  #getDirectLink(flip) {
    const { causeOffsets, transitions, confirmedArrows } = this.#document;
    if (causeOffsets[flip] <= 0) return null;
    const [source, target] = [transitions[flip - causeOffsets[flip]] >> 1, transitions[flip] >> 1];
    if (source === target) return "same_site";
    return confirmedArrows.some(([a, b]) => a === source && b === target) ? "confirmed" : "likely";
  }
}

/** Format `time` on the joined axis as a time of `run`. */
export function formatRunTime(incidents, run, time, formatTime) {
  if (run.number === null) return "an unknown time in an earlier run";
  const userTime = time - run.start + run.origin;
  const decimals = Math.min(20, Math.round(-Math.log10(incidents.tick)));
  const text = run.isDate ? formatTime(userTime + incidents.tick / 2) : `time ${Number(userTime.toFixed(decimals))}`;
  return incidents.runs.at(-1).number > 1 ? `${text} in run ${run.number}` : text;
}

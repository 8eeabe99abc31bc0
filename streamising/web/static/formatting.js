// Formats numbers and links as text.

const INTEGER_FORMAT = new Intl.NumberFormat("en", { maximumFractionDigits: 0 });
const TWO_DIGIT_FORMAT = new Intl.NumberFormat("en", { maximumSignificantDigits: 2 });
const THREE_DIGIT_FORMAT = new Intl.NumberFormat("en", { maximumSignificantDigits: 3 });

export const compareNames = new Intl.Collator("en", { numeric: true }).compare;
export const formatInteger = (number) => INTEGER_FORMAT.format(number);
export const formatRounded = (number) => TWO_DIGIT_FORMAT.format(number);
export const formatCount = (count, noun) => `${formatInteger(count)} ${noun}${count === 1 ? "" : "s"}`;
export const formatSigned = (number) => (number < 0 ? "−" : "+") + Math.abs(number).toFixed(2);
export const isRatio = (unit) => unit === "on" || unit === "off";
export const isTrigger = (link) => link.unit === "delay" || link.unit === "window";
export const isArrow = (link) => isRatio(link.unit) || isTrigger(link);
export const getSignClass = (link) => ["negative", "unsigned", "positive"][link.sign + 1];

export function formatDuration(seconds) {
  if (seconds < 120) return `${formatRounded(seconds)} s`;
  if (seconds < 7200) return `${formatInteger(seconds / 60)} min`;
  return seconds < 172800 ? `${formatInteger(seconds / 3600)} h` : `${formatInteger(seconds / 86400)} days`;
}

export const formatDelay = (seconds) => (seconds > 0 && seconds < 0.1 ? `${formatRounded(1000 * seconds)} ms` : formatDuration(seconds));

/** An estimate is never certain, so it is not rounded to 100%. */
export const formatPercentage = (fraction) => (fraction >= 0.995 ? "over 99%" : `${formatRounded(100 * fraction)}%`);

/** Format `value` in the unit of `link`. */
export function formatValue(link, value) {
  if (value === null) return "?";
  if (isTrigger(link)) return formatDelay(value);
  if (link.unit === "probability") return `${formatRounded(100 * value)}%`;
  if (isRatio(link.unit) || link.unit === "inhibition") return `×${THREE_DIGIT_FORMAT.format(value)}`;
  return link.sign === 0 && value >= 0 ? value.toFixed(2) : formatSigned(value);
}

export const formatInterval = (link) =>
  link.estimate === null ? "?" : `${formatValue(link, link.low)} to ${formatValue(link, link.high)}`;

/** Return the arrows that the page presents as the directions of `link`. */
export const getDirectedArrows = (link, showLikely = false) =>
  (link.directionCount ? link.arrows.filter((arrow) => showLikely || arrow.confirmed === link.confirmed) : []);

export const sortByStrength = (links) => [...links].sort((a, b) => b.confirmed - a.confirmed || b.size - a.size);

const formatTriggerStrength = ({ probability, rateRatio }) =>
  (rateRatio === null ? `${formatRounded(100 * probability)}%` : `×${formatRounded(rateRatio)}`);

/** Format the main estimate of `link`, with the name of what it measures. */
export function formatEstimate(link) {
  if (link.estimate === null) return "not determined";
  if (isTrigger(link)) return `${link.trigger.rateRatio === null ? "probability" : "flip rate"} ${formatTriggerStrength(link.trigger)}`;
  return `${isRatio(link.unit) ? `rate of turning ${link.unit}` : "coupling"} ${formatValue(link, link.estimate)}`;
}

export const classifyStrength = (size) => (size < 0.15 ? "weak" : size < 0.5 ? "moderate" : "strong");

export const formatPair = (link) => link.names.join(` ${["–", "→", "↔"][link.directionCount]} `);

export function describeEffect(link) {
  if (link.isBroken) return "broken";
  if (link.unit === "change") return classifyChange(link);
  if (isTrigger(link)) return link.trigger.rateRatio === null ? "triggers" : "inhibits";
  if (link.sign) return link.sign > 0 ? "same state" : "opposite state";
  return isRatio(link.unit) && link.estimate !== null ? "changes flip rate" : "linked";
}

function classifyChange({ before, after }) {
  if (Math.abs(after) < Math.abs(before) / 4) return "broke";
  if (Math.abs(before) < Math.abs(after) / 4) return "appeared";
  if (before * after < 0) return "reversed";
  return Math.abs(after) > Math.abs(before) ? "grew" : "weakened";
}

export function describeLink(link) {
  const [a, b] = link.names;
  if (link.unit === "change") {
    const values = `from ${formatSigned(link.before)} to ${formatSigned(link.after)}`;
    return `The link between ${a} and ${b} ${classifyChange(link)}, ${values}.`;
  }
  if (isArrow(link)) return `${(link.arrows?.[0] ?? link).effects[0]}.`;
  if (!link.sign) return `${a} and ${b} are directly linked.`;
  if (link.directionCount === 1) return `${a} drives ${b} towards the ${describeEffect(link)}.`;
  return `${a} and ${b} tend to be in ${link.sign > 0 ? "the same state" : "opposite states"}.`;
}

/** Capitalize `text` and add a full stop. It must not start with a site name, whose case matters. */
export const formatSentence = (text) => `${text[0].toUpperCase()}${text.slice(1)}.`;

export function describeOdds(link) {
  const [a, b] = link.names;
  if (link.size >= 2) return `Their states almost always ${link.sign > 0 ? "agree" : "differ"}.`;
  const oddsRatio = formatRounded(Math.exp(4 * link.size));
  const state = link.sign > 0 ? "on" : "off";
  return `With all other sites fixed, the odds that ${b} is ${state} are ${oddsRatio} times as high while ${a} is on.`;
}

export const formatAlpha = (view) =>
  `about ${formatRounded(100 * view.alpha)}%${view.failedCheckCount ? ", where the model fits" : ""}`;

// Tuning constants of the browser code.

export const RESPONSE_TIMEOUT_MS = 30_000; // The server sends a status every second.
export const MIN_RETRY_MS = 250; // The reconnection delay doubles from this value...
export const MAX_RETRY_MS = 3000; // ...to this one, so that a restart is noticed quickly.
export const IDLE_WARNING_SECONDS = 300; // A feed without reports for longer is shown as a problem.
export const LAG_WARNING_SECONDS = 60; // A larger lag is shown as a problem.
export const MAX_COMPACT_SITES = 40; // A graph with more sites gets a taller panel.
export const MAX_LIKELY_LINKS = 40; // More unconfirmed links can obscure the confirmed ones.
export const MAX_SUGGESTIONS = 10; // Site names that the search box offers.
export const PAGE_SIZE = 50; // List items per page; bounds the cost of a DOM update.
export const MAX_CHAIN_LENGTH = 8; // Direct causes that are followed; longer chains are mostly noise.
export const MAX_SURPRISING_FLIPS = 8; // Listed beside the timeline.
export const LIVE_FLIP_COUNT = 500; // The latest flips, which a live timeline shows until it is zoomed.

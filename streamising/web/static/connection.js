// The client of the server: a websocket for updates, and HTTP requests for a link's evidence and the timeline.

import { MAX_RETRY_MS, MIN_RETRY_MS, RESPONSE_TIMEOUT_MS } from "./tuning.js";

/** Call `onMessage` for each message and `onDisconnect` for each failure. Reconnect indefinitely. */
export function connectWebSocket(onMessage, onDisconnect, retryMs = MIN_RETRY_MS) {
  const url = new URL("live", location.href);
  url.protocol = url.protocol.replace("http", "ws");
  const socket = new WebSocket(url);
  socket.binaryType = "arraybuffer";
  let timeoutId;
  const scheduleReconnect = () => {
    clearTimeout(timeoutId);
    socket.onclose = socket.onmessage = socket.onopen = null;
    socket.close();
    onDisconnect();
    setTimeout(() => connectWebSocket(onMessage, onDisconnect, Math.min(2 * retryMs, MAX_RETRY_MS)), retryMs);
  };
  // A network failure does not close the socket, so a timeout also counts as a disconnection.
  const restartTimeout = () => {
    clearTimeout(timeoutId);
    timeoutId = setTimeout(scheduleReconnect, RESPONSE_TIMEOUT_MS);
  };
  const requestMessage = () => {
    if (socket.readyState !== WebSocket.OPEN) return;
    socket.send("next");
    restartTimeout();
  };
  restartTimeout();
  socket.onopen = requestMessage;
  socket.onclose = scheduleReconnect;
  socket.onmessage = ({ data }) => {
    clearTimeout(timeoutId);
    retryMs = MIN_RETRY_MS;
    // A hidden tab gets no animation frames, so it sends no requests.
    requestAnimationFrame(requestMessage);
    onMessage(JSON.parse(new TextDecoder().decode(data)));
  };
}

/** Return the evidence for the pair `pairKey`, or null if the request fails. */
export async function fetchEvidence(pairKey) {
  try {
    return await (await fetch(`evidence/${pairKey}`)).json();
  } catch {
    return null;
  }
}

/** Return a function that requests the timeline's document, and calls `onDocument` if it has changed. */
export function createIncidentPoller(onDocument) {
  let [etag, isPending] = ["", false];
  return async () => {
    if (isPending) return;
    isPending = true;
    // After a failure, the next call repeats the request.
    const response = await fetch("incidents", { headers: { "If-None-Match": etag } }).catch(() => null);
    const body = response?.status === 200 && (await response.json().catch(() => null));
    isPending = false;
    if (!body) return;
    etag = response.headers.get("ETag");
    onDocument(body.incidents);
  };
}

export async function isTokenRejected() {
  return (await fetch("healthz").catch(() => null))?.status === 401;
}

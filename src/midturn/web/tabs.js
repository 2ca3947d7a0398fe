/**
 * A browser opens six HTTP/1.1 connections to a host, for all its tabs together. If streams held
 * them all, a Stop would wait for ever. So each new stream is announced, and the oldest gives way.
 */

import { jittered } from "./http.js";

const TURN_MS = 2000;

/**
 * Announce a stream that lasts until `signal`, and call `giveWay` once `limit` newer ones are open.
 * @param {{ url?: string, maxStreams?: number }} options
 * @param {string} id Who holds it.
 * @param {AbortSignal} signal
 * @param {() => void} giveWay
 */
export function announce({ url = "", maxStreams = 4 }, id, signal, giveWay) {
  if (!globalThis.document || maxStreams === Infinity) return;
  const channel = new BroadcastChannel(`midturn ${new URL(url, location.href).host}`);
  const newer = new Set();
  channel.onmessage = ({ data }) => {
    if (!data.isOpen) newer.delete(data.id);
    else if (newer.add(data.id).size >= maxStreams) giveWay();
  };
  channel.postMessage({ id, isOpen: true });
  signal.addEventListener("abort", () => {
    channel.postMessage({ id, isOpen: false });
    channel.close();
  });
}

/**
 * Call `resume` when a stream that gave way is next due: soon if someone sees it or awaits it, and
 * otherwise when its tab is shown.
 * @param {boolean} isAwaited
 * @param {AbortSignal} signal
 * @param {() => void} resume
 */
export function awaitTurn(isAwaited, signal, resume) {
  document.addEventListener("visibilitychange", () => document.hidden || resume(), { signal });
  if (isAwaited || !document.hidden) {
    const timer = setTimeout(resume, jittered(TURN_MS));
    signal.addEventListener("abort", () => clearTimeout(timer));
  }
}

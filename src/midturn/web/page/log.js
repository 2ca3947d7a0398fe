/** The list of turns. It stays at its end while the reader does. */

/** @import { AgentState } from "../store.js" */
/** @import { View } from "./dom.js" */
/** @import { Turn } from "../wire.js" */
import { byId, list, show } from "./dom.js";

const NEAR_PX = 40;

/**
 * @param {(turn: Turn) => View<Turn>} viewOf
 * @param {() => Promise<unknown>} loadOlder
 */
export function openLog(viewOf, loadOlder) {
  const scroller = byId("scroller");
  const turns = byId("turns");
  const latest = byId("latest");
  const older = byId("older");
  const draw = list(turns, (/** @type {Turn} */ turn) => turn.id, viewOf);
  let isAtEnd = true;
  let lastTop = 0;

  function toEnd() {
    isAtEnd = true;
    scroller.scrollTop = scroller.scrollHeight;
    lastTop = scroller.scrollTop;
    show(latest, false);
  }

  scroller.onscroll = () => {
    const { scrollTop, scrollHeight, clientHeight } = scroller;
    const gap = scrollHeight - scrollTop - clientHeight;
    // Growth moves the end away too, so only scrolling up counts as leaving it.
    if (scrollTop < lastTop) isAtEnd &&= gap < 2;
    else isAtEnd ||= gap < NEAR_PX;
    lastTop = scrollTop;
    show(latest, !isAtEnd);
  };
  const growth = new ResizeObserver(() => isAtEnd && toEnd());
  growth.observe(byId("content"));
  growth.observe(scroller);
  latest.onclick = toEnd;
  older.onclick = async () => {
    const first = turns.firstElementChild;
    isAtEnd = false;
    await loadOlder();
    first?.scrollIntoView();
  };

  return {
    toEnd,
    /** @param {AgentState} state */
    update(state) {
      draw(state.turns);
      show(older, state.hasOlder);
      show(byId("welcome"), !state.turns.length && !state.loading);
    },
  };
}

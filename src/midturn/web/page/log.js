/** The list of turns. It stays at its end while the reader does. */

/** @import { AgentState } from "../store.js" */
/** @import { View } from "./dom.js" */
/** @import { Turn } from "../wire.js" */
import { isDone } from "../transcript.js";
import { byId, h, list, show } from "./dom.js";

const NEAR_PX = 40;
const GROUP = 25;

/**
 * @param {(turn: Turn) => View<Turn>} viewOf
 * @param {() => Promise<unknown>} loadOlder
 */
export function openLog(viewOf, loadOlder) {
  const scroller = byId("scroller");
  const turns = byId("turns");
  const latest = byId("latest");
  const older = byId("older");
  const draw = groupedList(turns, viewOf);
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
    const first = turns.querySelector("article");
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

/**
 * Loaded turns are put in groups, which the browser passes over whole while they are out of sight.
 * A turn stays in its first group, and so keeps its elements.
 * @param {HTMLElement} parent
 * @param {(turn: Turn) => View<Turn>} viewOf
 * @returns {(turns: readonly Turn[]) => void}
 */
function groupedList(parent, viewOf) {
  /** @type {Map<string, boolean>} */
  const begins = new Map();
  /** @type {Turn[][]} */
  let shown = [];
  const groupView = () => {
    const element = h("div", { className: "group" });
    return { element, update: list(element, (/** @type {Turn} */ turn) => turn.id, viewOf) };
  };
  const draw = list(parent, (/** @type {Turn[]} */ [first]) => `${first?.id}`, groupView);
  return (turns) => {
    /** @type {Turn[][]} */
    const groups = [];
    for (const turn of turns) {
      const last = groups.at(-1);
      if (!begins.has(turn.id)) {
        begins.set(turn.id, !last || (isDone(turn) && last.length >= GROUP));
      }
      if (last && !begins.get(turn.id)) last.push(turn);
      else groups.push([turn]);
    }
    shown = groups.map((group, index) => {
      const old = shown[index];
      return old?.length === group.length && old.every((turn, at) => turn === group[at])
        ? old
        : group;
    });
    draw(shown);
  };
}

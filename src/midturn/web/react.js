/** @import { Agent, AgentOptions } from "./store.js" */
import { useInsertionEffect, useMemo, useRef, useState, useSyncExternalStore } from "react";
import { actionsOf, createStore } from "./store.js";

/**
 * A session's turns and commands. Unmounting only detaches: `cancel` ends a turn.
 * @param {AgentOptions} options
 * @returns {Agent}
 */
export function useAgent(options = {}) {
  // A render may be thrown away, so it moves no store. Another session gets a store of its own.
  const [last, keep] = useState(() => createStore(options));
  const store = last.wouldMove(options) ? createStore(options) : last;
  if (store !== last) keep(store);
  const committed = useRef(store);
  const [actions] = useState(() => actionsOf(store, () => committed.current));
  // This comes before any effect that could give a command, but may not itself cause a render.
  useInsertionEffect(() => {
    committed.current = store;
    queueMicrotask(() => store.configure(options));
  });
  const state = useSyncExternalStore(store.subscribe, store.getState, store.getState);
  return useMemo(() => ({ ...state, ...actions }), [state, actions]);
}

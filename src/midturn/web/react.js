/** @import { Agent, AgentOptions } from "./store.js" */
import { useEffect, useMemo, useState, useSyncExternalStore } from "react";
import { createStore } from "./store.js";

/**
 * A session's turns and commands. Unmounting only detaches: `cancel` ends a turn.
 * @param {AgentOptions} options
 * @returns {Agent}
 */
export function useAgent(options = {}) {
  const [store] = useState(() => createStore(options));
  useEffect(() => store.configure(options));
  const state = useSyncExternalStore(store.subscribe, store.getState, store.getState);
  return useMemo(() => ({ ...state, ...store.actions }), [state, store]);
}

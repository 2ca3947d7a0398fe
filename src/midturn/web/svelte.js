/** @import { Agent, AgentOptions, AgentState } from "./store.js" */
import { untrack } from "svelte";
import { createSubscriber } from "svelte/reactivity";
import { toStore } from "svelte/store";
import { actionsOf, createStore, withGetters } from "./store.js";

/**
 * A session's turns and commands. Unmounting only detaches: `cancel` ends a turn.
 * @param {AgentOptions | (() => AgentOptions)} options
 * @returns {Agent}
 */
export function useAgent(options = {}) {
  const read = () => ({ ...(typeof options === "function" ? options() : options) });
  const store = createStore(read());
  const followOptions = createSubscriber(() => toStore(read).subscribe(store.configure));
  // Effects run later, and a command may come right after the options have changed.
  const actions = actionsOf(store, () => {
    untrack(() => store.configure(read()));
    return store;
  });
  /** @param {keyof AgentState} name */
  const getterOf = (name) => {
    const track = createSubscriber((update) => {
      let value = store.getState()[name];
      return store.subscribe(() => {
        if (value !== store.getState()[name]) update();
        value = store.getState()[name];
      });
    });
    return () => {
      followOptions();
      track();
      return store.getState()[name];
    };
  };
  return withGetters(store, getterOf, actions);
}

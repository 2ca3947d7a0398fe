/** @import { MaybeRefOrGetter } from "vue" */
/** @import { Agent, AgentOptions } from "./store.js" */
import {
  computed,
  getCurrentInstance,
  onMounted,
  onScopeDispose,
  shallowRef,
  toValue,
  watch,
} from "vue";
import { createStore, withGetters } from "./store.js";

/**
 * A session's turns and commands. Unmounting only detaches: `cancel` ends a turn.
 * @param {MaybeRefOrGetter<AgentOptions>} options
 * @returns {Agent}
 */
export function useAgent(options = {}) {
  const store = createStore(toValue(options));
  const state = shallowRef(store.getState());
  const update = () => {
    state.value = store.getState();
  };
  let unsubscribe = () => {};
  const subscribe = () => {
    unsubscribe = store.subscribe(update);
    update();
  };
  watch(() => ({ ...toValue(options) }), store.configure, { flush: "sync" });
  // A server mounts nothing, so it opens no stream. Outside a component nothing would mount.
  if (getCurrentInstance()) onMounted(subscribe);
  else if (globalThis.document) subscribe();
  onScopeDispose(() => unsubscribe());
  return withGetters(store, (name) => {
    const field = computed(() => state.value[name]);
    return () => field.value;
  });
}

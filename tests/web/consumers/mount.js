import * as react from "midturn/react";
import * as vue from "midturn/vue";
import { createElement, StrictMode, useEffect, useLayoutEffect, useState } from "react";
import { createRoot } from "react-dom/client";
import { mount, unmount } from "svelte";
import { createApp, onMounted, shallowRef, watchEffect } from "vue";
import Probe from "./Probe.svelte";
import { lineOf, probe } from "./probe.js";

function ReactProbe() {
  const [options, setOptions] = useState(probe.options);
  // An inline function is another object at each render.
  const agent = react.useAgent({ ...options, fetch: (url, init) => probe.fetch(url, init) });
  probe.setOptions = setOptions;
  useEffect(() => probe.mounted(agent), []);
  useEffect(() => void probe.sessionIds.push(agent.sessionId), [agent.sessionId]);
  return createElement(ReactLine, { id: options.sessionId, agent });
}

/** A child's layout effect is the earliest in which a program can act. */
function ReactLine({ id, agent }) {
  useLayoutEffect(() => probe.rendered(id, agent));
  return lineOf(agent);
}

function useVueProbe() {
  const options = shallowRef(probe.options);
  const agent = vue.useAgent(options);
  probe.setOptions = (next) => {
    options.value = next;
  };
  onMounted(() => probe.mounted(agent));
  watchEffect(() => probe.sessionIds.push(agent.sessionId));
  watchEffect(() => probe.rendered(options.value.sessionId, agent));
  return () => lineOf(agent);
}

const MOUNTS = {
  react(target) {
    const root = createRoot(target);
    root.render(createElement(StrictMode, null, createElement(ReactProbe)));
    return () => root.unmount();
  },
  vue(target) {
    const app = createApp({ setup: useVueProbe });
    app.mount(target);
    return () => app.unmount();
  },
  svelte(target) {
    const app = mount(Probe, { target });
    return () => unmount(app);
  },
};

window.probe = probe;
probe.mount = (framework, given) => {
  const { VITE_MIDTURN_URL: url, VITE_MIDTURN_TOKEN: token } = import.meta.env;
  Object.assign(probe, given, { options: { url, token, fetch: probe.fetch } });
  probe.unmount = MOUNTS[framework](document.querySelector("main"));
};

/** Renders each binding as a server would, and prints the HTML and the globals that were touched. */

import { createElement } from "react";
import { renderToString } from "react-dom/server";
import { render } from "svelte/server";
import "svelte/reactivity";
import "svelte/store";
import { createSSRApp } from "vue";
import { renderToString as renderVue } from "vue/server-renderer";

const touched = [];
const GLOBALS = `window self document location navigator localStorage sessionStorage fetch crypto
  BroadcastChannel EventSource requestAnimationFrame addEventListener`;
for (const name of GLOBALS.split(/\s+/)) {
  Object.defineProperty(globalThis, name, {
    get() {
      if (new Error().stack.split("\n")[2].includes("/midturn/")) touched.push(name);
      return undefined;
    },
  });
}

await import("midturn");
const [react, vue, svelte] = await Promise.all(
  ["react", "vue", "svelte"].map((name) => import(`midturn/${name}`)),
);
const show = ({ useAgent }) => {
  const { status, sessionId, loading } = useAgent({ sessionId: "s" });
  return `${status} ${sessionId} ${loading}`;
};
const html = [
  renderToString(createElement(() => show(react))),
  await renderVue(createSSRApp({ setup: () => ({ line: show(vue) }), template: "{{ line }}" })),
  render((output) => output.push(show(svelte))).body,
];
process.on("exit", () => console.log(JSON.stringify({ html, touched })));

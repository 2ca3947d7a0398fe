export const lineOf = (agent) => [agent.status, ...agent.turns.map((turn) => turn.text)].join(" ");

/** What a test sees of a mounted binding. If `prompt` is set, it is sent on the first mount. */
export const probe = {
  mounts: 0,
  sessionIds: [],
  streams: 0,
  mounted(agent) {
    probe.names = Object.keys(agent).sort();
    if (!probe.mounts++ && probe.prompt) probe.sending = agent.send(probe.prompt);
  },
  fetch(url, init) {
    if (url.includes("/events")) {
      probe.streams++;
      init.signal.addEventListener("abort", () => probe.streams--);
    }
    return fetch(url, init);
  },
};

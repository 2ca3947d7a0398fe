<script setup>
import { useAgent } from "midturn/vue";
import { ref, watchEffect } from "vue";

const agent = useAgent({
  url: import.meta.env.VITE_MIDTURN_URL ?? "http://127.0.0.1:8000",
  // This ends up in the bundle. A real app gives each user a token or a cookie of their own.
  token: import.meta.env.VITE_MIDTURN_TOKEN,
  sessionId: location.hash.slice(1),
});
const draft = ref("");

// With the session in the address, a reload or a second tab follows the same turn.
watchEffect(() => history.replaceState(null, "", `#${agent.sessionId ?? ""}`));

function send() {
  const text = draft.value;
  draft.value = "";
  agent.send(text).catch(() => {
    draft.value = `${text} ${draft.value}`.trim();
  });
}

// A failure shows in agent.error, and the turn goes on, so the button stays.
const cancel = () => agent.cancel().catch(() => {});
</script>

<template>
  <article v-for="turn in agent.turns" :key="turn.id" :data-status="turn.status">
    <h3>{{ turn.prompt }}</h3>
    <p style="white-space: pre-wrap;">{{ turn.text }}</p>
    <small>{{ turn.status }}</small>
  </article>
  <p v-if="agent.reconnecting" role="status">Reconnecting…</p>
  <p v-if="agent.error" role="alert">{{ agent.error.message }} Try again.</p>
  <form @submit.prevent="send">
    <label>Message <input v-model="draft" required></label>
    <button type="submit">Send</button>
    <button
      v-if="agent.activeTurnId"
      type="button"
      :disabled="agent.status === 'cancelling'"
      @click="cancel"
    >
      Stop
    </button>
  </form>
</template>

<script>
import { useAgent } from "midturn/svelte";
import { onMount } from "svelte";
import { lineOf, probe } from "./probe.js";

let options = $state.raw(probe.options);
const agent = useAgent(() => options);
probe.setOptions = (next) => {
  options = next;
};
onMount(() => probe.mounted(agent));
$effect(() => {
  probe.sessionIds.push(agent.sessionId);
});
$effect.pre(() => probe.rendered(options.sessionId, agent));
</script>

{lineOf(agent)}

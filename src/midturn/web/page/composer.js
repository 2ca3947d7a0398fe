/** The text box and its buttons. */

/** @import { AgentState } from "../store.js" */
import { byId, once, setText, show } from "./dom.js";

/**
 * @param {(command: "send" | "steer", text: string) => Promise<unknown>} submit
 * @param {() => unknown} cancel
 */
export function openComposer(submit, cancel) {
  const box = /** @type {HTMLTextAreaElement} */ (byId("message"));
  const [form, send, steer, stop] = [byId("composer"), byId("send"), byId("steer"), byId("stop")];
  let isBusy = false;
  let isCancelling = false;

  /** @param {string} text */
  function write(text) {
    if (box.value !== text) box.value = text;
    send.ariaDisabled = steer.ariaDisabled = `${!text.trim()}`;
    box.style.height = "auto";
    box.style.height = `${box.scrollHeight}px`;
  }

  /**
   * Put a message back, before whatever has been typed since.
   * @param {string} text
   */
  function restore(text) {
    write(box.value.trim() ? `${text}\n\n${box.value}` : text);
    box.focus();
  }

  /** @param {"send" | "steer"} command */
  function hand(command) {
    const text = box.value;
    if (!text.trim()) return;
    write("");
    box.focus();
    submit(command, text).catch(() => restore(text));
  }

  const interrupt = () => isBusy && !isCancelling && cancel();

  box.oninput = () => write(box.value);
  form.onsubmit = (event) => {
    event.preventDefault();
    hand("send");
  };
  form.onkeydown = (event) => {
    // Safari ends an input method's composition before it reports the key that did so.
    if (event.isComposing || event.keyCode === 229) return;
    if (event.key === "Escape" && !event.repeat) interrupt();
    if (event.key === "Enter" && event.target === box && !event.shiftKey) {
      event.preventDefault();
      hand(isBusy && (event.ctrlKey || event.metaKey) ? "steer" : "send");
    }
  };
  steer.onclick = () => hand("steer");
  stop.onclick = once(interrupt);
  write(box.value);

  return {
    restore,
    // On a phone that would bring up the keyboard, unasked.
    focus: () => matchMedia("(hover: none)").matches || box.focus(),
    /** @param {AgentState} state */
    update({ status }) {
      isCancelling = status === "cancelling";
      isBusy = status !== "ready" && status !== "error";
      const focused = document.activeElement;
      if (!isBusy && (focused === stop || focused === steer)) this.focus();
      show(stop, isBusy);
      show(steer, isBusy);
      stop.ariaDisabled = `${isCancelling}`;
      setText(send, isBusy ? "Queue" : "Send");
      box.placeholder = isBusy ? "Queue a follow-up, or steer this turn" : "Write a message";
      const busyKeys = "Enter queues · Ctrl+Enter steers · Esc stops";
      setText(byId("keys"), isBusy ? busyKeys : "Enter sends · Shift+Enter starts a new line");
    },
  };
}

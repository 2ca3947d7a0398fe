/** Making and finding elements. Strings only ever become text nodes. */

/**
 * @template {keyof HTMLElementTagNameMap} K
 * @param {K} tag
 * @param {Partial<HTMLElementTagNameMap[K]>} properties
 * @param {(Node | string)[]} children
 * @returns {HTMLElementTagNameMap[K]}
 */
export function h(tag, properties = {}, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children);
  return element;
}

/** @param {string} id */
export function byId(id) {
  return /** @type {HTMLElement} */ (document.getElementById(id));
}

/**
 * Writing the same text again would end a selection in it.
 * @param {Node} node
 * @param {string} text
 */
export function setText(node, text) {
  if (node.textContent !== text) node.textContent = text;
}

/** @type {(element: HTMLElement, isShown: unknown) => void} */
export function show(element, isShown) {
  element.toggleAttribute("hidden", !isShown);
}

/**
 * A double click's second half would land on whatever its first half put there.
 * @param {() => unknown} act
 * @returns {(event: MouseEvent) => void}
 */
export const once = (act) => (event) => event.detail > 1 || act();

/**
 * @template T
 * @typedef {{ element: HTMLElement, update: (item: T) => void }} View
 */

/**
 * Keeps one view in `parent` for each item, and updates only those whose item is another object.
 * @template T
 * @param {HTMLElement} parent
 * @param {(item: T, index: number) => string} keyOf
 * @param {(item: T) => View<any>} viewOf
 * @returns {(items: readonly T[]) => void}
 */
export function list(parent, keyOf, viewOf) {
  /** @type {Map<string, { view: View<T>, item?: T }>} */
  const shown = new Map();
  return (items) => {
    const keyed = new Map(items.map((item, index) => [keyOf(item, index), item]));
    for (const [key, { view }] of shown) {
      if (keyed.has(key)) continue;
      view.element.remove();
      shown.delete(key);
    }
    let next = parent.firstChild;
    for (const [key, item] of keyed) {
      const entry = shown.get(key) ?? { view: viewOf(item), item: undefined };
      shown.set(key, entry);
      if (entry.item !== item) entry.view.update(item);
      entry.item = item;
      if (entry.view.element === next) next = next.nextSibling;
      else parent.insertBefore(entry.view.element, next);
    }
  };
}

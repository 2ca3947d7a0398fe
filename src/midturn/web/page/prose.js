/** A model's text. Code and emphasis get a style; nothing in it becomes a link or an image. */

/** @import { View } from "./dom.js" */
import { h, list } from "./dom.js";

// Only a language's name goes with its fence. Any other words on that line are shown.
const FENCE = /^ {0,3}```(?![^`\n]*`)(?:[\w+#.-]* *$| *)/m;
const INLINE = /(`[^`\n]+`|(?<!\w)\*\*[^*\s][^*\n]*(?<!\s)\*\*(?!\w)|^#{1,6} .+)/m;

/**
 * It is drawn a paragraph at a time, so that a delta redraws only the last.
 * @returns {View<string>}
 */
export function proseView() {
  const element = h("div", { className: "prose" });
  /** @type {(blocks: string[]) => void} The first character is "c" for code, or "p". */
  const draw = list(element, (block, index) => `${index}${block[0]}`, blockView);
  return { element, update: (text) => draw(text.split(FENCE).flatMap(blocksOf)) };
}

/** @type {(stretch: string, index: number) => string[]} */
function blocksOf(stretch, index) {
  if (index % 2) return [`c${stretch.replace(/^\n|\n$/g, "")}`];
  const paragraphs = stretch.replace(/^\n+/, "").split(/\n{2,}/);
  return paragraphs.filter((text) => text.trim()).map((text) => `p${text}`);
}

/** @type {(block: string) => View<string>} */
function blockView(first) {
  const isCode = first[0] === "c";
  const element = h(isCode ? "pre" : "p");
  return {
    element,
    update(block) {
      const text = block.slice(1);
      element.replaceChildren();
      for (const node of isCode ? [text] : text.split(INLINE).map(styled)) element.append(node);
    },
  };
}

/** @type {(piece: string, index: number) => Node | string} */
function styled(piece, index) {
  if (index % 2 === 0) return piece;
  if (piece[0] === "`") return h("code", {}, piece.slice(1, -1));
  return h("strong", {}, piece[0] === "#" ? piece.replace(/^#+ /, "") : piece.slice(2, -2));
}

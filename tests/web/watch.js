/** Runs in the page. From now on it counts frames, renders, and changes to finished turns. */
(() => {
  const seen = { frames: 0, renders: 0, mostInAFrame: 0, finishedTouched: 0, longestGapMs: 0 };
  const finished = new Set(document.querySelectorAll('article[data-status="completed"]'));
  const holdsFinished = (node) => finished.has(node) || node.querySelector?.("article");
  let inThisFrame = 0;
  let last = performance.now();
  new MutationObserver((changes) => {
    seen.renders++;
    seen.mostInAFrame = Math.max(seen.mostInAFrame, ++inThisFrame);
    for (const { target, removedNodes } of changes) {
      const turn = (target.closest ? target : target.parentElement)?.closest("article");
      if (finished.has(turn) || [...removedNodes].some(holdsFinished)) seen.finishedTouched++;
    }
  }).observe(document.getElementById("turns"), {
    subtree: true,
    childList: true,
    attributes: true,
    characterData: true,
  });
  const count = (now) => {
    seen.frames++;
    seen.longestGapMs = Math.max(seen.longestGapMs, now - last);
    last = now;
    inThisFrame = 0;
    requestAnimationFrame(count);
  };
  requestAnimationFrame(count);
  return seen;
})();

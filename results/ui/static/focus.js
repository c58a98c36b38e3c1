// The focus stays in view: clear of the banner and of a table's fixed headers, and across an update of the page.

const FOCUSABLE = "a[href], button, select, input:not([type=hidden]), [tabindex]";

function reveal(element) {
  document.documentElement.style.scrollPaddingTop = `${document.getElementById("stale").offsetHeight + 8}px`;
  const [box, cell] = [element.closest(".scroll"), element.closest("td, th")];
  if (box && cell) {
    const [top, left] = [box.querySelector("thead").offsetHeight, cell.parentElement.cells[0].offsetWidth];
    box.style.scrollPadding = `${cell.closest("thead") ? 0 : top + 6}px 6px 6px ${cell.cellIndex ? left + 6 : 0}px`;
  }
  element.scrollIntoView({ block: "nearest", inline: "nearest" });
}

function isInView(element) {
  const { left, top, width, height } = element.getClientRects()[0] ?? element.getBoundingClientRect();
  return element.contains(document.elementFromPoint(left + width / 2, top + height / 2));
}

export function keepingFocus(change) {
  const focused = document.activeElement;
  const isByKeyboard = focused.matches(":focus-visible");
  const wasInView = isByKeyboard && isInView(focused);
  const ancestors = [];
  for (let node = focused.parentElement; node && isByKeyboard; node = node.parentElement) ancestors.push(node);
  change();
  // A row that has moved in its table has lost the focus, and the last page has no link to the next.
  const heir = focused.isConnected ? focused : ancestors.map((node) => node.isConnected && node.querySelector(FOCUSABLE)).find(Boolean);
  if (heir !== document.activeElement) heir?.focus({ preventScroll: true });
  if (heir && wasInView && !isInView(heir)) reveal(heir);
}

// After the browser's own scrolling. A focus that the user has scrolled away from is left there.
addEventListener("keydown", ({ key }) => key === "Tab" && setTimeout(() => document.activeElement.matches(FOCUSABLE) && reveal(document.activeElement)));

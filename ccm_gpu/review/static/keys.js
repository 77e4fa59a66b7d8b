// Every command, with its keys. A button names its command in data-do.
"use strict";

const PAN = 60, ZOOM = 1.4, WINDOW_STEP = 0.04;

const COMMANDS = {
  accept: [["enter"], () => page.accept()],
  keep: [["k"], () => page.keep()],
  change: [["c"], () => page.change()],
  alternative: [["1", "2", "3"], (event) => page.alternative(event.key - 1)],
  exclude: [["x"], () => page.exclude()],
  reopen: [["r"], () => page.reopen()],
  merge: [["m"], () => page.merge()],
  undo: [["u", "ctrl+z"], () => page.undo()],

  left: [["arrowleft"], (event) => grid.step(-1, event.shiftKey)],
  right: [["arrowright"], (event) => grid.step(1, event.shiftKey)],
  up: [["arrowup"], (event) => grid.step(-grid.columns, event.shiftKey)],
  down: [["arrowdown"], (event) => grid.step(grid.columns, event.shiftKey)],
  select: [[" "], () => grid.toggle(grid.current)],
  selectAll: [["ctrl+a"], (event) => (grid.selected.size && !event.key ? grid.select([]) : grid.selectAll())],
  next: [["n"], () => page.next()],
  previous: [["b"], () => page.previous()],
  go: [["g"], () => page.go()],
  order: [["o"], () => page.hasOrder() && page.order()],
  menu: [[], () => document.body.classList.toggle("menu-open")],
  help: [["?"], () => byId("help").showModal()],
  leave: [["escape"], () => {
    if (!document.body.matches(".enlarged, .menu-open")) grid.select([]);
    document.body.classList.remove("enlarged", "menu-open");
  }],

  enlarge: [["v"], () => inspector.enlarge(Boolean(grid.current) && !document.body.matches(".enlarged"))],
  compare: [["l"], () => inspector.compareNext()],
  zoomIn: [["+", "="], () => viewer.zoomBy(ZOOM)],
  zoomOut: [["-"], () => viewer.zoomBy(1 / ZOOM)],
  panUp: [["w"], () => viewer.pan(0, PAN)],
  panLeft: [["a"], () => viewer.pan(PAN, 0)],
  panDown: [["s"], () => viewer.pan(0, -PAN)],
  panRight: [["d"], () => viewer.pan(-PAN, 0)],
  brighter: [["["], () => viewer.setWindow(viewer.level - WINDOW_STEP, viewer.width)],
  darker: [["]"], () => viewer.setWindow(viewer.level + WINDOW_STEP, viewer.width)],
  narrower: [[","], () => viewer.setWindow(viewer.level, viewer.width - 2 * WINDOW_STEP)],
  wider: [["."], () => viewer.setWindow(viewer.level, viewer.width + 2 * WINDOW_STEP)],
  turn: [["t"], () => viewer.turn()],
  invert: [["i"], () => viewer.invert()],
  reset: [["0"], () => viewer.reset()],
};
const NEVER_REPEATED = ["accept", "keep", "alternative", "exclude", "undo"]; // a held key must not answer unseen images

document.addEventListener("keydown", (event) => {
  const isTyped = event.getModifierState("AltGraph"); // how some keyboards give [ and ]
  const key = ((event.ctrlKey || event.metaKey) && !isTyped ? "ctrl+" : "") + event.key.toLowerCase();
  const name = Object.keys(COMMANDS).find((command) => COMMANDS[command][0].includes(key));
  const isForControl = event.target.matches("select")
    || (event.target.matches("button") && ["enter", " "].includes(key))
    || (event.target.matches("input") && key.startsWith("arrow"));
  if (!name || !page.summary || isForControl || event.target.closest("dialog") || (event.altKey && /^\w/.test(key))) return;
  event.preventDefault();
  if (!event.repeat || !NEVER_REPEATED.includes(name)) COMMANDS[name][1](event);
});

document.addEventListener("click", (event) => {
  const name = event.target.closest("[data-do]")?.dataset.do;
  if (name && page.summary) COMMANDS[name][1](event);
  // After a click of the mouse, the keys go to the grid again, and not to the button.
  if (event.detail && !event.target.closest("select, dialog[open]")) grid.node.focus({ preventScroll: true });
});

for (const dialog of document.querySelectorAll("dialog")) {
  dialog.addEventListener("close", () => grid.node.focus({ preventScroll: true }));
}
byId("target").addEventListener("change", (event) => {
  page.open("queue", event.target.value);
  grid.node.focus();
});
addEventListener("beforeunload", (event) => page.unsaved && event.preventDefault());

const place = new URLSearchParams(location.hash.slice(1));
page.open(described(place.get("view") ?? "")?.[0] ? place.get("view") : "queue", place.get("target") ?? "").then(() => page.poll());
grid.node.focus();

// A list that narrows as one types. It chooses labels, merges and places to go.
"use strict";

const MOST_OPTIONS = 100;
const folded = (text) => text.normalize("NFKC").trim().toLowerCase();

/**
 * Resolves to the chosen option's value, or to null. `options` are {text, value, note}. With `newNote`, what was typed
 * can be chosen too. With `separator`, the value is a set of labels, which Tab adds to. The field holds `start` at first.
 */
function pick(question, options, { newNote, separator, start = "" } = {}) {
  const dialog = byId("picker"), typed = byId("typed"), list = byId("options");
  let matches = [], current = 0;
  const parts = () => (separator ? typed.value.split(separator) : [typed.value]);
  const earlier = () => parts().slice(0, -1).map((part) => part.trim()).filter(Boolean);

  function narrow() {
    const text = parts().at(-1).trim(), wanted = folded(text), taken = earlier().map(folded);
    const rank = (option) => (folded(option.text) === wanted ? 0 : folded(option.text).startsWith(wanted) ? 1 : 2);
    matches = options.filter((option) => folded(option.text).includes(wanted) && !taken.includes(folded(option.text)));
    matches = matches.sort((first, second) => rank(first) - rank(second)).slice(0, MOST_OPTIONS);
    if (newNote && text && !matches.some((option) => !rank(option))) matches.push({ text, value: text, note: newNote });
    if (taken.length && !text) matches.unshift({ text: earlier().join(separator), value: "", note: "only these" });
    list.replaceChildren(...matches.map((option, index) => element(
      "li", { id: `option-${index}`, role: "option", onclick: (event) => choose(index, event.shiftKey) },
      labelText("name", option.text), span("note", option.note))));
    move(0);
  }

  function move(index) {
    current = clamp(index, 0, Math.max(matches.length - 1, 0));
    [...list.children].forEach((item, place) => (item.ariaSelected = place === current));
    list.children[current]?.scrollIntoView({ block: "nearest" });
    typed.setAttribute("aria-activedescendant", `option-${current}`);
  }

  let finish;
  function choose(index, addsMore) {
    if (!matches[index]) return;
    const value = separator ? [...earlier(), matches[index].value].filter(Boolean).join(separator) : matches[index].value;
    if (!separator || !addsMore) return finish(value);
    typed.value = value + separator;
    typed.focus();
    narrow();
  }

  typed.oninput = narrow;
  typed.onkeydown = (event) => {
    const action = {
      ArrowDown: () => move(current + 1),
      ArrowUp: () => move(current - 1),
      Enter: () => choose(current, false),
      Tab: separator && (() => choose(current, true)),
    }[event.key];
    if (!action || event.isComposing) return;
    event.preventDefault();
    action();
  };
  byId("question").textContent = question;
  byId("picker-hint").textContent = separator ? "Tab or Shift-click adds a label to the set, Backspace takes one away, and Enter finishes it." : "";
  Object.assign(typed, { value: start, placeholder: newNote ? "Type to search, or to give a new name" : "Type to search" });
  dialog.showModal();
  narrow();
  return new Promise((resolve) => {
    finish = (value) => {
      dialog.close();
      resolve(value);
    };
    dialog.oncancel = () => resolve(null);
    dialog.onclick = (event) => event.target === dialog && finish(null);
  });
}

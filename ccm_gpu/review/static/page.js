// What is shown, and the steps that change the review. An answer is marked only once the server has it on disk.
"use strict";

const POLL_MILLISECONDS = 2000;

const page = {
  target: "",
  view: "queue",
  surestFirst: false,
  earlier: [], // the keys of each screen that was shown of this list before the present one
  summary: null,
  version: "", // of the answers on disk, when last heard of
  last: null, // the step that Undo takes back
  loads: 0, // a reply to any but the latest request for a screen is dropped
  isLoading: false,
  steps: Promise.resolve(), // they are sent one by one, so that they are saved in their order
  unsaved: 0,
  finished: 0, // steps, whether saved or refused

  keys: () => grid.cards.map((card) => card.key),

  open(view, target = this.target) {
    Object.assign(this, { view, target, earlier: [], surestFirst: false });
    document.body.classList.remove("menu-open");
    return this.load([]);
  },

  next() {
    if (!grid.cards.length || this.isLoading === "screen") return;
    this.earlier.push(this.keys());
    this.load([]);
  },

  previous() {
    if (this.earlier.length) this.load(this.earlier.pop());
  },

  order() {
    Object.assign(this, { surestFirst: !this.surestFirst, earlier: [] });
    this.load([]);
  },

  /** Show the images `keys`, or the list's next ones. With `inPlace`, only bring the cards up to date. */
  async load(keys, inPlace = false) {
    const load = ++this.loads, { target, view, surestFirst } = this;
    const count = grid.capacity, seen = keys.length ? [] : this.earlier.flat();
    this.isLoading = inPlace ? "update" : "screen";
    this.showStatus();
    try {
      await this.steps;
      const { finished } = this;
      const { summary, cards, saved } = await postJson("screen", { target, view, surestFirst, keys, seen, count });
      if (load !== this.loads) return;
      Object.assign(this, { summary, target: summary.target, isLoading: false });
      const hasSameCards = inPlace && summary.target === target && String(cards.map((card) => card.key)) === String(keys);
      if (hasSameCards) grid.update(cards);
      else grid.replace(cards);
      const isFresh = finished === this.finished; // or else a step's reply has come meanwhile, and is newer
      if (isFresh || !hasSameCards) this.take(saved);
      if (!hasSameCards) grid.advance();
      this.show();
      if (!isFresh) this.refresh();
    } catch (error) {
      if (load === this.loads) this.isLoading = false;
      this.report(error);
    }
  },

  refresh() {
    if (!this.isLoading) this.load(this.keys(), true);
  },

  take({ version, last, answers }) {
    Object.assign(this, { version, last });
    for (const card of grid.cards) Object.assign(card, answers[card.key]);
  },

  /** Save a step. `details` may be a function, which is called once the earlier steps are saved. */
  save(action, details, cards = []) {
    if (this.isLoading === "screen") return Promise.resolve(false); // the cards are about to give way
    const { target } = this, wasOpen = cards.some(isOpen);
    for (const card of cards) card.isSaving = true;
    this.unsaved += 1;
    if (cards.length && action !== "reopen") grid.advance();
    else grid.select([]);
    this.showStatus();
    const attempt = async () => {
      const body = typeof details === "function" ? details() : details;
      this.take(await postJson(`steps/${action}`, { ...body, target, keys: this.keys() }));
      this.report(null);
      return true;
    };
    this.steps = this.steps.then(attempt).catch((error) => this.report(error, "Not saved. ")).then((isSaved) => {
      for (const card of cards) card.isSaving = false;
      this.unsaved -= 1;
      this.finished += 1;
      grid.show();
      this.showStatus();
      const isFinished = wasOpen && !this.unsaved && grid.cards.every((card) => isSettled(card) || !card.isImage);
      if (isFinished) this.next();
      else if (!(this.trouble instanceof ServerLost)) this.refresh();
      return isSaved;
    });
    return this.steps;
  },

  /** Give each chosen card the label that `labelOf` has for it, if any. */
  answer(labelOf, cards = grid.chosen) {
    cards = cards.filter(labelOf);
    if (cards.length) this.save("answer", { labels: Object.fromEntries(cards.map((card) => [card.key, labelOf(card)])) }, cards);
  },

  /** Among several images, a label that is probably right does not give way to its suggestion. */
  offered: (card) => isOpen(card) && (grid.selected.size < 2 || !card.label || card.chanceWrong > 0.5) && card.suggestion,

  accept() {
    if (grid.chosen.some(this.offered)) this.answer(this.offered);
    else if (grid.chosen.every((card) => isOpen(card) && !card.label)) this.change();
  },

  keep() {
    this.answer((card) => card.label);
  },

  alternative(index) {
    const label = grid.current?.alternatives?.[index];
    if (!this.summary.separator) this.answer(() => label);
  },

  async change() {
    const cards = grid.chosen, { classes, separator } = this.summary;
    if (!cards.length) return;
    const likely = cards[0].alternatives;
    const options = [...new Set([...likely, ...classes])].map((name) => this.labelOption(name));
    const question = `${separator ? "Labels" : "Label"} for ${cards.length > 1 ? counted(cards.length, "image") : "this image"}`;
    const present = separator && cards.length === 1 && (cards[0].answer ?? cards[0].label);
    const start = present ? present + separator : "";
    const label = await pick(question, options, { newNote: "new class", separator, start });
    this.answer(() => label, cards);
  },

  labelOption(name) {
    return { text: name, value: name, note: number(this.summary.counts[`class:${name}`] ?? 0) };
  },

  mark(action, cards) {
    if (cards.length) this.save(action, { chosen: cards.map((card) => card.key) }, cards);
  },

  exclude() {
    this.mark("exclude", grid.chosen.filter((card) => !card.excluded));
  },

  reopen() {
    this.mark("reopen", grid.chosen.filter(isSettled));
  },

  /** Merge `labels`, or else the present class, or else ask which. */
  async merge(labels) {
    const { classes, alike, counts } = this.summary, size = (name) => counts[`class:${name}`] ?? 0;
    if (!labels && this.view.startsWith("class:")) labels = [described(this.view)[0]];
    labels ??= await pick("Merge or rename which labels?", [
      ...alike.map((group) => ({ text: group.join(" = "), value: group, note: "alike" })),
      ...classes.map((name) => ({ ...this.labelOption(name), value: [name] })),
    ]);
    if (!labels) return;
    const own = labels.length > 1 ? labels.toSorted((first, second) => size(second) - size(first)) : [];
    const names = [...own, ...classes.filter((name) => !labels.includes(name))];
    const question = labels.length > 1 ? `Merge ${labels.join(" and ")} under which name?` : `Rename ${labels[0]}, or merge it into`;
    const into = await pick(question, names.map((name) => this.labelOption(name)), { newNote: "new name" });
    const isSaved = into && (await this.save("merge", { labels, into }));
    if (isSaved && labels.some((name) => this.view === `class:${name}`)) this.open(`class:${into}`);
  },

  /** Take back the latest step, and show its images again. */
  async undo() {
    let undone;
    if (!this.last && !this.unsaved) return;
    if (!(await this.save("undo", () => ({ number: (undone = this.last)?.number ?? 0 })))) return;
    const isUndone = (card) => undone?.keys.includes(card.key);
    if (!grid.cards.some(isUndone) && this.earlier.at(-1)?.some((key) => isUndone({ key }))) await this.load(this.earlier.pop());
    grid.moveTo(grid.cards.find(isUndone));
  },

  async go() {
    const { targets, counts } = this.summary;
    const lists = listGroups(this.summary).flatMap(([, views]) => views);
    const place = await pick("Go to", [
      ...lists.map((view) => ({ text: described(view)[0], value: [view], note: number(counts[view] ?? 0) })),
      ...targets.filter((name) => name !== this.target).map((name) => ({ text: name, value: ["queue", name], note: "target" })),
    ]);
    if (place) this.open(...place);
  },

  report(error, prefix = "") {
    this.trouble = error;
    Object.assign(byId("trouble"), { textContent: error ? prefix + error.message : "", hidden: !error });
    this.showStatus();
    return false;
  },

  show() {
    const { target, view, summary } = this, [title, hint] = described(view), size = summary.counts[view] ?? 0;
    history.replaceState(null, "", `#${new URLSearchParams({ target, view })}`);
    showLists(summary);
    showEstimate(summary);
    byId("title").replaceChildren(labelText("name", title), span("faint", number(size)));
    byId("hint").textContent = hint;
    byId("rename").hidden = !view.startsWith("class:");
    byId("order").hidden = !this.hasOrder();
    byId("order").firstChild.textContent = this.surestFirst ? "Surest first " : "Doubtful first ";
    byId("previous").disabled = !this.earlier.length;
    byId("next").disabled = byId("all").disabled = !grid.cards.length;
    byId("empty").hidden = grid.cards.length > 0;
    byId("empty").textContent = !summary.counts.queue
      ? "Every image has an answer. Next, ccm-gpu export writes the changes, and ccm-gpu train learns from them."
      : size ? "That was the last screen of this list. Go back, or choose a list." : "This list is empty.";
    grid.show();
    this.showStatus();
  },

  hasOrder() {
    return this.view === "unlabelled" || this.view.startsWith("class:");
  },

  showStatus() {
    const waitsFor = { screen: this.summary ? "Choosing images…" : "Loading…", update: "Saved. Learning…" }[this.isLoading];
    const saved = this.last ? `Saved: ${this.last.text}` : "";
    byId("status").textContent = this.trouble ? "" : this.unsaved ? "Saving…" : waitsFor ?? saved;
    byId("undo").disabled = !this.last;
    byId("undo").title = this.last ? `Undo: ${this.last.text}` : "";
    grid.node.ariaBusy = this.isLoading === "screen";
    document.body.classList.toggle("learning", Boolean(this.isLoading || this.unsaved));
  },

  /** The buttons say what they would do to the chosen images. */
  showActions() {
    const cards = grid.chosen;
    const show = (id, verb, labels, plural) => {
      const given = labels.filter(Boolean), what = new Set(given).size > 1 ? `${given.length} ${plural}` : given[0] ?? "";
      byId(id).disabled = !given.length;
      byId(id).firstChild.replaceChildren(`${verb} `, element("bdi", {}, what));
    };
    show("accept", "Accept", cards.map(this.offered), "suggestions");
    show("keep", "Keep", cards.map((card) => card.label), "labels");
    byId("change").disabled = !cards.length;
    byId("exclude").disabled = cards.every((card) => card.excluded);
    byId("reopen").hidden = !cards.some(isSettled);
    byId("chosen").textContent = grid.selected.size ? `${number(cards.length)} selected` : "";
    byId("all").textContent = grid.selected.size ? "Select none" : "Select all";
  },

  /** Notice what another tab, a script or a repeated audit has changed, and a server that has gone. */
  async poll() {
    if (!document.hidden && !this.isLoading && !this.unsaved) {
      try {
        const { version } = await getJson("version");
        if (this.trouble?.isFromPoll) this.report(null);
        if (version !== this.version) this.refresh();
      } catch (error) {
        if (!this.trouble) this.report(Object.assign(error, { isFromPoll: true }));
      }
    }
    setTimeout(() => this.poll(), POLL_MILLISECONDS);
  },
};

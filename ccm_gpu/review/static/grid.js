// The cards of one screen, the current one, and those that are selected. Cards keep their places until the next screen.
"use strict";

const CAPTION_HEIGHT = 40; // in pixels, less the gaps beside a card
const isSettled = (card) => card.answer !== null || card.excluded;
const isOpen = (card) => card.isImage && !isSettled(card) && !card.isSaving;

const grid = {
  node: byId("grid"),
  cards: [],
  current: null,
  selected: new Set(),

  /** The cards that an answer would go to. */
  get chosen() {
    const cards = this.selected.size ? this.cards.filter((card) => this.selected.has(card)) : [this.current];
    return cards.filter((card) => card?.isImage);
  },

  get columns() {
    return getComputedStyle(this.node).gridTemplateColumns.split(" ").length;
  },

  /** As many cards as are in sight, so that selecting them all selects none unseen. */
  get capacity() {
    const rowHeight = this.node.clientWidth / this.columns + CAPTION_HEIGHT;
    return this.columns * Math.max(Math.floor(this.node.clientHeight / rowHeight), 2);
  },

  replace(cards) {
    this.cards = cards.map((card) => ({ ...card, answer: null, excluded: false }));
    this.selected.clear();
    this.node.replaceChildren(...this.cards.map((card) => this.build(card)));
    this.node.scrollTop = 0;
    this.current = this.cards[0] ?? null;
  },

  /** Take in what was learned. A suggestion must not change under the hand that is about to accept it. */
  update(cards) {
    const fresh = new Map(cards.map((card) => [card.key, card]));
    for (const card of this.cards) {
      const update = fresh.get(card.key);
      const isAimedAt = card === this.current || this.selected.has(card) || card.node.matches(":hover");
      const isStillKnown = page.summary.classes.includes(card.suggestion?.split(page.summary.separator ?? undefined)[0]);
      if (isAimedAt && card.suggestion && isStillKnown && card.label === update?.label && isOpen(card)) continue;
      Object.assign(card, update);
    }
  },

  build(card) {
    const tick = element("span", { className: "tick", title: "Select", onclick: (event) => {
      event.stopPropagation();
      this.toggle(card);
    }, ondblclick: (event) => event.stopPropagation() });
    const frame = thumbnails.frame(card);
    const badges = card.findings.map(({ kind, detail }) => span("badge", (kind === "pose" && detail) || FINDINGS[kind]));
    card.corner = span("chance");
    frame.append(tick, card.corner, span("badges", ...badges));
    card.node = element("div", { className: "card", id: `card-${card.key}`, role: "option", title: card.name }, frame, span("caption"));
    card.node.onclick = (event) => {
      if (event.shiftKey) this.moveTo(card, true);
      else if (event.ctrlKey || event.metaKey) this.toggle(card);
      else this.moveTo(card);
    };
    card.node.ondblclick = () => inspector.enlarge(true);
    return card.node;
  },

  /** The two lines below a picture: what the archive says, and what is suggested or was answered. */
  lines(card) {
    const { label, suggestion, answer, chanceWrong } = card;
    if (!card.isImage) return [[labelText("name", card.name)], [labelText("faint", card.findings[0].detail)]];
    const isReplaced = answer !== null && answer !== label && !card.excluded;
    const first = [label ? labelText(isReplaced ? "name struck" : "name", label) : span("faint", "no label")];
    if (card.isSaving) return [first, [span("faint", "Saving…")]];
    if (card.excluded) return [first, [span("left-out", "✕ excluded")]];
    if (answer !== null) return [first, [span("done", "✓"), isReplaced ? labelText("name done", answer) : span("done", "kept")]];
    if (!suggestion) return [first, label ? [] : [span("faint", "no suggestion yet")]];
    const isWeak = label ? chanceWrong <= 0.5 : chanceWrong === null || chanceWrong > 0.5;
    return [first, [span("faint", "→"), labelText(isWeak ? "name suggested weak" : "name suggested", suggestion)]];
  },

  /** The corner of a picture: how likely the label is wrong or, without one, how likely the suggestion is right. */
  chance(card) {
    if (!isOpen(card)) return "";
    if (card.chanceWrong === null) return card.label ? "unchecked" : "";
    return card.label ? `${percent(card.chanceWrong)} wrong` : card.suggestion ? `${percent(1 - card.chanceWrong)} sure` : "";
  },

  show() {
    for (const card of this.cards) {
      const caption = element("div", { className: "caption" }, ...this.lines(card).map((line) => element("p", {}, ...line)));
      if (!caption.isEqualNode(card.node.lastChild)) card.node.lastChild.replaceWith(caption);
      if (card.corner.textContent !== this.chance(card)) card.corner.textContent = this.chance(card);
      card.corner.classList.toggle("high", Boolean(card.label) && card.chanceWrong > 0.5);
      card.node.ariaSelected = this.selected.has(card);
      card.node.classList.toggle("current", card === this.current);
      card.node.classList.toggle("settled", isSettled(card));
    }
    this.node.setAttribute("aria-activedescendant", this.current?.node.id ?? "");
    inspector.show(this.current);
    page.showActions();
  },

  moveTo(card, selectsOnTheWay = false) {
    if (!card) return;
    if (selectsOnTheWay) {
      const ends = [this.current, card].map((end) => this.cards.indexOf(end));
      this.cards.slice(Math.min(...ends), Math.max(...ends) + 1).forEach((between) => this.selected.add(between));
    }
    this.current = card;
    this.show();
    card.node.scrollIntoView({ block: "nearest" });
  },

  step(places, selectsOnTheWay) {
    this.moveTo(this.cards[clamp(this.cards.indexOf(this.current) + places, 0, this.cards.length - 1)], selectsOnTheWay);
  },

  /** Go on to the next card without an answer. */
  advance() {
    const place = this.cards.indexOf(this.current);
    this.selected.clear();
    this.moveTo([...this.cards.slice(place), ...this.cards.slice(0, place)].find(isOpen) ?? this.current);
  },

  toggle(card) {
    if (card && !this.selected.delete(card)) this.selected.add(card);
    this.moveTo(card);
  },

  select(cards) {
    this.selected = new Set(cards);
    this.show();
  },

  selectAll() {
    const open = this.cards.filter(isOpen);
    this.select(open.length ? open : this.cards);
  },
};

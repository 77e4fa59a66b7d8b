// The panel beside the grid: the current image, what is known of it, and the labelled images most like it.
"use strict";

const inspector = {
  card: null,
  nearest: [],
  nearestOf: "", // the image, the target and the state of the answers that `nearest` was asked for
  compared: null, // the one of them that the viewer shows in place of the current image
  isLoading: false,

  show(card) {
    if (card?.key !== this.card?.key) {
      Object.assign(this, { nearest: [], nearestOf: "", compared: null });
      byId("nearest").replaceChildren();
    }
    this.card = card;
    byId("inspector").classList.toggle("idle", !card);
    viewer.show(this.compared ?? card);
    if (!card) return this.enlarge(false);
    byId("path").textContent = card.path;
    const { label, suggestion, answer, chanceWrong } = card;
    const chance = chanceWrong !== null && !isSettled(card) && chanceWrong;
    const facts = [
      card.isImage && ["Label", label ?? "none", label && chance !== false && `${percent(chance)} likely wrong`],
      card.excluded ? ["Answer", "excluded"] : answer !== null && ["Answer", answer],
      isOpen(card) && suggestion && ["Suggestion", suggestion, !label && chance !== false && `${percent(1 - chance)} sure`],
      ...card.findings.map(({ kind, detail }) => ["Finding", FINDINGS[kind], detail]),
    ];
    byId("facts").replaceChildren(...facts.filter(Boolean).flatMap(([name, value, note]) => [
      element("dt", {}, name), element("dd", {}, element("bdi", {}, value), note && span("faint", " · ", note))]));
    const alternatives = (!page.summary.separator && card.alternatives) || []; // one key cannot give a set
    byId("alternatives").replaceChildren(...alternatives.map((name, index) => element(
      "button", { onclick: () => page.alternative(index) }, element("kbd", {}, `${index + 1}`), labelText("name", name))));
    this.loadNearest();
  },

  async loadNearest() {
    const card = this.card, wanted = JSON.stringify([card?.key, page.target, page.version]);
    if (this.isLoading || !card?.isImage || page.unsaved || wanted === this.nearestOf) return;
    Object.assign(this, { isLoading: true, nearestOf: wanted });
    const nearest = await getJson(`images/${card.key}/nearest`, { target: page.target }).catch(() => []);
    this.isLoading = false;
    if (card.key === this.card?.key && JSON.stringify(nearest) !== JSON.stringify(this.nearest)) {
      this.nearest = nearest;
      byId("nearest").replaceChildren(...nearest.map((file) => element(
        "button", { title: file.name, onclick: () => this.compare(file === this.compared ? null : file) },
        thumbnails.frame(file, true),
        labelText(file.answered ? "name done" : "name", file.label),
        file.related && span("faint", "same patient"))));
      this.compare(null);
    }
    this.loadNearest();
  },

  compare(file) {
    this.compared = file;
    [...byId("nearest").children].forEach((node, index) => (node.ariaPressed = this.nearest[index] === file));
    viewer.show(file ?? this.card);
  },

  compareNext() {
    this.compare(this.nearest[this.nearest.indexOf(this.compared) + 1] ?? null);
  },

  enlarge(isLarge) {
    document.body.classList.toggle("enlarged", isLarge);
  },
};

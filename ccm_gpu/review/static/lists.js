// The side bar with its lists of images, and the estimate at the top of the page.
"use strict";

const LISTS = {
  queue: ["Most useful first", "The images whose answers should remove the most errors."],
  wrong: ["Likely wrong", "Labels that are more likely wrong than right."],
  unlabelled: ["Without a label", "A suggestion counts only once you accept it."],
  unchecked: ["Unchecked", "The audit could not judge these labels, and the estimate leaves them out."],
  random: ["Random sample", "A fair sample of what is left, to check the estimate against."],
  answered: ["Answered", "The latest answer comes first."],
  changed: ["Changed", "Answers that differ from the archive's label."],
  excluded: ["Excluded", "These images stay out of training and of the export."],
};
const FINDING_HINTS = {
  other_modality: "These do not seem to be of the archive's kind, and are never trained on.",
  unfamiliar: "These look unlike the other images. Exclude those that do not belong.",
  pose: "These seem to be stored turned or inverted.",
  copy: "These repeat another image. Copies are never split between training and test.",
  blank: "These show nothing, and are never trained on.",
  not_an_image: "These files hold no picture that could be read.",
};

/** The title and the hint of a list. */
function described(view) {
  const [, kind, name] = view.match(/^(class|finding):(.*)/s) ?? [];
  if (kind === "class") return [name, "The images that have this label, or have none and may belong here."];
  return kind ? [FINDINGS[name], FINDING_HINTS[name]] : LISTS[view];
}

/** The lists that hold any image, in groups. */
function listGroups({ counts, classes }) {
  const filled = (views) => views.filter((view) => counts[view] || view === page.view || view === "queue");
  return [
    ["To review", filled(["queue", "wrong", "unlabelled", "unchecked", "random"])],
    ["Findings", filled(Object.keys(FINDINGS).map((kind) => `finding:${kind}`))],
    ["Done", filled(["answered", "changed", "excluded"])],
    ["Classes", filled(classes.map((name) => `class:${name}`))],
  ].filter(([, views]) => views.length);
}

function showLists(summary) {
  const link = (view) => element(
    "button", { className: "list", ariaCurrent: String(view === page.view), onclick: () => page.open(view) },
    labelText("name", described(view)[0]), span("count", number(summary.counts[view] ?? 0)));
  const alike = (labels) => element(
    "button", { className: "list alike", title: "The images cannot tell these apart.", onclick: () => page.merge(labels) },
    labelText("name", labels.join(" = ")), span("count", "Merge"));
  const groups = listGroups(summary).map(([title, views]) => [title, views.map(link)]);
  if (summary.alike.length) groups.splice(1, 0, ["Alike labels", summary.alike.map(alike)]);
  const stray = summary.strayAnswers && element("p", {}, `${counted(summary.strayAnswers, "earlier answer")} for images `
    + "or targets that are not in this audit: kept, but not used.");
  byId("lists").replaceChildren(...groups.flatMap(([title, items]) => [element("h3", {}, title), ...items]), stray || "");
  byId("target").replaceChildren(...summary.targets.map((name) => new Option(name, name, false, name === summary.target)));
  byId("target").hidden = summary.targets.length < 2;
}

function showEstimate({ wrongLabels, wrongSuggestions, counts }) {
  const figure = (noun, [expected, low, high]) => element(
    "span", { className: "figure", title: "An estimate, with a range that should hold the true number nine times in ten." },
    "about ", element("b", {}, number(expected)), ` ${noun}${expected === 1 ? "" : "s"} left `,
    span("range", `(${number(low)} to ${number(high)})`));
  const figures = [
    wrongLabels && counts.queue > counts.unlabelled + counts.unchecked && figure("wrong label", wrongLabels),
    wrongSuggestions && figure("wrong suggestion", wrongSuggestions),
    !wrongSuggestions && counts.unlabelled && span("range", "Too early to tell how good the suggestions are."),
    counts.unchecked && span("range", `${counted(counts.unchecked, "label")} unchecked`),
    !counts.queue && span("figure", "Every image has an answer."),
  ];
  byId("estimate").replaceChildren(...figures.filter(Boolean));
}

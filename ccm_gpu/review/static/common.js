// Requests, and the making of elements. Labels and file names enter the page only as text nodes and attribute values.
"use strict";

const TOKEN = new URLSearchParams(location.search).get("token");
const THUMBNAILS_AT_ONCE = 3; // a browser opens six connections, and an answer must find one free
const FINDINGS = {
  other_modality: "Other modality",
  unfamiliar: "Unfamiliar",
  pose: "Turned or inverted",
  copy: "Copy",
  blank: "Blank",
  not_an_image: "Not an image",
};

const byId = (id) => document.getElementById(id);
const number = (value) => value.toLocaleString("en");
const counted = (count, noun) => `${number(count)} ${noun}${count === 1 ? "" : "s"}`;
const percent = (chance) => (chance > 0.99 ? ">99%" : chance < 0.01 ? "<1%" : `${Math.round(100 * chance)}%`);
const clamp = (value, low, high) => Math.min(Math.max(value, low), high);

function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children.filter(Boolean));
  return made;
}

const span = (className, ...children) => element("span", { className }, ...children);
const labelText = (className, label) => element("bdi", { className, title: label }, label);

function address(path, query = {}) {
  return `${path}?${new URLSearchParams({ ...query, token: TOKEN })}`;
}

class ServerLost extends Error {}

async function send(url, body) {
  const options = body && { method: "POST", headers: { "Content-Type": "application/json" }, body: JSON.stringify(body) };
  const response = await fetch(url, options).catch(() => null);
  if (!response || response.status === 403) {
    throw new ServerLost("The server has stopped. All answers that were shown as saved are on disk. "
      + "Start ccm-gpu review again, and open the address that it prints.");
  }
  if (!response.ok) throw new Error(await response.text());
  return response;
}

const getJson = async (path, query) => (await send(address(path, query))).json();
const postJson = async (path, body) => (await send(address(path), body)).json();

const thumbnails = {
  waiting: [],
  loading: 0,

  /** A frame whose picture loads in its turn, unless it has left the page by then. */
  frame(file, isUrgent = false) {
    const frame = element("div", { className: "frame" });
    if (!file.isImage) frame.append(span("missing", "No picture"));
    else this.waiting[isUrgent ? "unshift" : "push"]([frame, file]);
    setTimeout(() => this.load());
    return frame;
  },

  load() {
    while (this.loading < THUMBNAILS_AT_ONCE && this.waiting.length) {
      const [frame, file] = this.waiting.shift();
      if (!frame.isConnected) continue;
      const image = element("img", { alt: "", draggable: false, src: address(`images/${file.key}/thumbnail`) });
      image.onload = image.onerror = (event) => {
        frame.prepend(event.type === "load" ? image : span("missing", "Could not be read"));
        this.loading -= 1;
        this.load();
      };
      this.loading += 1;
    }
  },
};

// One image at its full depth of grey, with zoom, window and level.
"use strict";

const WHITE = 65535;
const SMALL_SIDE = 768, LARGE_SIDE = 4096, MOST_ZOOM = 32;

const viewer = {
  canvas: byId("picture"),
  painted: document.createElement("canvas"), // the image under the current window
  file: null,
  pixels: null,
  side: 0, // of the pixels that were last asked for
  isLoading: false,

  show(file) {
    if (file?.key === this.file?.key) return this.load();
    Object.assign(this, { file, pixels: null, side: 0 });
    this.say(file && !file.isImage ? "This file has no picture." : "");
    this.reset();
  },

  say(message) {
    Object.assign(byId("no-picture"), { textContent: message, hidden: !message });
  },

  /** One request at a time, so that running through the grid decodes only the image where one stops.
   *  Saving an answer goes first. */
  async load() {
    const file = this.file, shown = Math.max(this.canvas.width, this.canvas.height) * this.zoom;
    const side = shown > 1.1 * SMALL_SIDE ? LARGE_SIDE : SMALL_SIDE;
    if (this.isLoading || !file?.isImage || page.unsaved || side <= this.side || !this.canvas.clientWidth) return;
    Object.assign(this, { isLoading: true, side });
    try {
      const data = new Uint16Array(await (await send(address(`images/${file.key}/pixels`, { side }))).arrayBuffer());
      if (file === this.file) {
        this.pixels = { width: data[0], height: data[1], values: data.subarray(2) };
        this.paint();
      }
    } catch (error) {
      if (file === this.file) this.say(error instanceof ServerLost ? "The server has stopped." : error.message);
    }
    this.isLoading = false;
    this.load();
  },

  reset() {
    Object.assign(this, { zoom: 1, x: 0, y: 0, turns: 0, isInverted: false });
    this.setWindow(0.5, 1);
  },

  /** Both are shares of the range from the image's darkest pixel to its brightest. */
  setWindow(level, width) {
    byId("level").value = this.level = clamp(level, 0, 1);
    byId("width").value = this.width = clamp(width, 0.01, 1.5);
    this.paint();
  },

  invert() {
    this.isInverted = !this.isInverted;
    this.paint();
  },

  turn() {
    Object.assign(this, { turns: (this.turns + 1) % 4, x: -this.y, y: this.x });
    this.draw();
  },

  pan(dx, dy) {
    Object.assign(this, { x: this.x + dx, y: this.y + dy });
    this.draw();
  },

  /** The point (x, y), measured from the middle of the canvas, stays where it is. */
  zoomBy(factor, x = 0, y = 0) {
    const zoom = clamp(this.zoom * factor, 1, MOST_ZOOM), change = zoom / this.zoom;
    Object.assign(this, { zoom, x: x + (this.x - x) * change, y: y + (this.y - y) * change });
    this.draw();
  },

  paint() {
    if (this.pixels) {
      const { width, height, values } = this.pixels;
      const colours = new Uint32Array(WHITE + 1), image = new ImageData(width, height);
      for (let value = 0; value <= WHITE; value++) {
        const shade = clamp((value / WHITE - this.level) / this.width + 0.5, 0, 1);
        colours[value] = 0xff000000 + 0x010101 * Math.round(255 * (this.isInverted ? 1 - shade : shade));
      }
      const out = new Uint32Array(image.data.buffer);
      for (let index = 0; index < values.length; index++) out[index] = colours[values[index]];
      Object.assign(this.painted, { width, height }).getContext("2d").putImageData(image, 0, 0);
    }
    this.draw();
  },

  draw() {
    const { canvas, pixels } = this, { clientWidth, clientHeight } = canvas;
    Object.assign(canvas, { width: clientWidth * devicePixelRatio, height: clientHeight * devicePixelRatio });
    byId("reading").textContent = this.zoom > 1 ? `${this.zoom.toFixed(1)}×` : "";
    this.load();
    if (!pixels) return;
    const [across, down] = this.turns % 2 ? [pixels.height, pixels.width] : [pixels.width, pixels.height];
    const scale = this.zoom * Math.min(clientWidth / across, clientHeight / down);
    const [spareX, spareY] = [across * scale - clientWidth, down * scale - clientHeight].map((x) => Math.max(x, 0) / 2);
    Object.assign(this, { x: clamp(this.x, -spareX, spareX), y: clamp(this.y, -spareY, spareY) });
    const context = Object.assign(canvas.getContext("2d"), { imageSmoothingQuality: "high" });
    context.scale(devicePixelRatio, devicePixelRatio);
    context.translate(clientWidth / 2 + this.x, clientHeight / 2 + this.y);
    context.rotate((this.turns * Math.PI) / 2);
    context.scale(scale, scale);
    context.drawImage(this.painted, -pixels.width / 2, -pixels.height / 2);
  },
};

viewer.canvas.addEventListener("wheel", (event) => {
  event.preventDefault();
  const { clientWidth, clientHeight } = viewer.canvas;
  viewer.zoomBy(Math.exp(-event.deltaY / 400), event.offsetX - clientWidth / 2, event.offsetY - clientHeight / 2);
}, { passive: false });
viewer.canvas.addEventListener("contextmenu", (event) => event.preventDefault());
viewer.canvas.addEventListener("pointerdown", (event) => viewer.canvas.setPointerCapture(event.pointerId));
viewer.canvas.addEventListener("pointermove", ({ buttons, shiftKey, movementX, movementY }) => {
  if (buttons === 1 && !shiftKey) viewer.pan(movementX, movementY);
  else if (buttons) viewer.setWindow(viewer.level + movementY / 400, viewer.width + movementX / 300);
});
byId("sliders").addEventListener("input", () => viewer.setWindow(+byId("level").value, +byId("width").value));
new ResizeObserver(() => viewer.draw()).observe(viewer.canvas);
viewer.reset();

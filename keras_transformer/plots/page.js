"use strict";

const FAINTEST_LINE = 0.02;
const FAINTEST_OVERVIEW_LINE = 0.1;

const byId = (id) => document.getElementById(id);
const range = (start, stop) => Array.from({ length: stop - start }, (_, offset) => start + offset);
const sum = (values) => values.reduce((total, value) => total + value, 0);
const largest = (values) => values.reduce((most, value) => Math.max(most, value), 1 / 255);

const data = JSON.parse(byId("data").textContent);
for (const kind of Object.values(data.kinds)) {
  kind.weights = Uint8Array.from(atob(kind.weights), (character) => character.charCodeAt(0));
}

// A selection is a side, "queries" or "keys", and the [start, stop) of each chosen word's pieces.
const state = {
  kind: data.kinds[data.kind],
  layer: data.layer,
  hiddenHeads: new Set(),
  pinned: data.pinned.length ? { side: "queries", words: data.pinned } : null,
  pointed: null,
};

const heads = () => range(0, state.kind.colors.length);
const positions = (side) => range(0, state.kind[side].labels.length);
const rowHeight = () => (Math.max(positions("queries").length, positions("keys").length) > 24 ? 20 : 28);

function weight(head, query, key) {
  const { weights, colors, queries, keys } = state.kind;
  const matrix = (state.layer - 1) * colors.length + head;
  return weights[(matrix * queries.labels.length + query) * keys.labels.length + key] / 255;
}

// Links: what to draw, as { head, query, key, weight }. A word's link starts midway along its pieces.

function linksFrom([start, stop], head) {
  const pieces = range(start, stop);
  return positions("keys").map((key) => {
    const total = sum(pieces.map((query) => weight(head, query, key)));
    return { head, query: (start + stop - 1) / 2, key, weight: total / pieces.length };
  });
}

function linksTo([start, stop], head) {
  return range(start, stop).flatMap((key) =>
    positions("queries").map((query) => ({ head, query, key, weight: weight(head, query, key) })),
  );
}

function links(selection) {
  const words = selection?.words ?? positions("queries").map((query) => [query, query + 1]);
  const linksOf = selection?.side === "keys" ? linksTo : linksFrom;
  return words.flatMap((word) => heads().flatMap((head) => linksOf(word, head)));
}

// Drawing.

function element(tag, properties, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children);
  return node;
}

function lineElement({ head, query, key, strength }, emphasis) {
  // Heads land side by side, so that one does not hide another.
  const shift = 0.6 * ((head + 0.5) / heads().length - 0.5);
  const line = document.createElementNS(byId("lines").namespaceURI, "line");
  const attributes = {
    x1: 0,
    x2: "100%",
    y1: (query + 0.5) * rowHeight(),
    y2: (key + 0.5 + shift) * rowHeight(),
    stroke: state.kind.colors[head],
    "stroke-opacity": strength * emphasis,
    "stroke-width": 1 + 3 * strength * emphasis ** 2,
    "data-head": head + 1,
  };
  for (const [name, value] of Object.entries(attributes)) line.setAttribute(name, value);
  return line;
}

function drawSelection() {
  const selection = state.pointed ?? state.pinned;
  const all = links(selection);
  const strongest = largest(all.map((link) => link.weight));
  const shown = all
    .map((link) => ({ ...link, strength: link.weight / strongest }))
    .filter((link) => link.strength >= (selection ? FAINTEST_LINE : FAINTEST_OVERVIEW_LINE))
    .filter((link) => !state.hiddenHeads.has(link.head))
    .sort((first, second) => first.strength - second.strength);

  byId("lines").replaceChildren();
  for (const link of shown) byId("lines").append(lineElement(link, selection ? 1 : 0.6));

  const swatches = byId("keys").querySelectorAll(".swatch");
  for (const swatch of swatches) swatch.style.opacity = 0.05;
  for (const { head, key, strength } of selection?.side === "queries" ? shown : []) {
    swatches[key * heads().length + head].style.opacity = Math.max(0.05, strength);
  }
  for (const side of ["queries", "keys"]) {
    state.kind[side].words.forEach(([start], index) => {
      byId(side).children[index].classList.toggle("selected", covers(selection, side, start));
    });
  }
}

function covers(selection, side, position) {
  return selection?.side === side && selection.words.some(([start, stop]) => start <= position && position < stop);
}

function drawThumbnails() {
  const strongest = largest(links(null).map((link) => link.weight));
  byId("heads").querySelectorAll("canvas").forEach((canvas, head) => {
    const context = canvas.getContext("2d");
    context.clearRect(0, 0, canvas.width, canvas.height);
    context.fillStyle = state.kind.colors[head];
    for (const query of positions("queries")) {
      for (const key of positions("keys")) {
        context.globalAlpha = weight(head, query, key) / strongest;
        context.fillRect(key, query, 1, 1);
      }
    }
  });
}

// Controls.

function press(id, isPressed) {
  [...byId(id).children].forEach((button, index) => button.setAttribute("aria-pressed", isPressed(index)));
}

function update(changes) {
  Object.assign(state, changes);
  press("kinds", (index) => Object.values(data.kinds)[index] === state.kind);
  press("layers", (index) => index + 1 === state.layer);
  press("heads", (head) => !state.hiddenHeads.has(head));
  if ("layer" in changes) drawThumbnails();
  drawSelection();
}

function wordButton(side, word) {
  const selection = { side, words: [word] };
  const point = () => update({ pointed: selection });
  const leave = () => update({ pointed: null });
  const pin = () => update({ pinned: covers(state.pinned, side, word[0]) ? null : selection });
  const swatch = (color) => element("span", { className: "swatch", style: `background: ${color}` });
  const pieces = range(...word).map((position) => {
    const swatches = side === "keys" ? state.kind.colors.map(swatch) : [];
    const label = element("bdi", {}, state.kind[side].labels[position]);
    return element("span", { className: "piece" }, ...swatches, label);
  });
  const events = { onmouseenter: point, onfocus: point, onblur: leave, onclick: pin };
  // Leaving the column, not the word, ends pointing: the overview is not redrawn between two words.
  byId(side).onmouseleave = leave;
  return element("button", { className: "word", ...events }, ...pieces);
}

function headButton(head) {
  const onclick = () => {
    if (!state.hiddenHeads.delete(head)) state.hiddenHeads.add(head);
    update({});
  };
  const canvas = element("canvas", { width: positions("keys").length, height: positions("queries").length });
  const style = `--color: ${state.kind.colors[head]}`;
  return element("button", { onclick, style }, element("span", {}, `Head ${head + 1}`), canvas);
}

function layerButton(layer) {
  return element("button", { onclick: () => update({ layer }) }, layer);
}

function kindButton(kind) {
  return element("button", { onclick: () => showKind(kind, null) }, kind.title);
}

function showKind(kind, pinned) {
  state.kind = kind;
  byId("diagram").style = `--row: ${rowHeight()}px; --heads: ${heads().length}`;
  byId("lines").style.height = `${rowHeight() * positions("queries").length}px`;
  for (const side of ["queries", "keys"]) {
    byId(`${side}-caption`).textContent = kind[side].caption;
    byId(side).replaceChildren(...kind[side].words.map((word) => wordButton(side, word)));
  }
  byId("layers").replaceChildren(...range(1, kind.layers + 1).map(layerButton));
  byId("heads").replaceChildren(...heads().map(headButton));
  update({ layer: Math.min(state.layer, kind.layers), pinned, pointed: null });
}

byId("kinds").append(...Object.values(data.kinds).map(kindButton));
byId("all-heads").onclick = () => update({ hiddenHeads: new Set() });
byId("no-heads").onclick = () => update({ hiddenHeads: new Set(heads()) });
showKind(state.kind, state.pinned);

// In a notebook, the frame follows the height of the page.
if (window.frameElement) {
  const fitFrame = () => (window.frameElement.style.height = `${document.body.offsetHeight + 1}px`);
  new ResizeObserver(fitFrame).observe(document.body);
}

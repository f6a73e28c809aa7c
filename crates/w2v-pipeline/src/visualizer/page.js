"use strict";
// Words come from the corpus, so they only ever enter the page as text nodes.

const MAP_WORDS = 400;
const MAP_NEIGHBOURS = 6;
const NEIGHBOURS = 12;

const byId = (id) => document.getElementById(id);
const whole = (number) => Math.round(number).toLocaleString("en");
const range = (len) => Array.from({ length: len }, (_, at) => at);

let words = [];
let vectors = [];
let vocabulary = 0;
let places = [];

function shape(name, attributes, text = "") {
  const node = document.createElementNS(byId("map").namespaceURI, name);
  Object.entries(attributes).forEach(([key, value]) => node.setAttribute(key, value));
  node.textContent = text;
  return node;
}

function fillTable(id, rows) {
  const body = byId(id).tBodies[0];
  body.replaceChildren();
  for (const cells of rows) {
    const row = body.insertRow();
    cells.forEach((cell) => row.insertCell().append(cell));
  }
}

function dot(a, b) {
  let sum = 0;
  for (let at = 0; at < a.length; at++) sum += a[at] * b[at];
  return sum;
}

function unit(vector) {
  const length = Math.sqrt(dot(vector, vector)) || 1;
  return vector.map((value) => value / length);
}

// The words among the first `among` that are nearest to one, each with its cosine.
function nearest(word, among, count) {
  const others = range(among).filter((other) => other !== word);
  const scored = others.map((other) => [other, dot(vectors[word], vectors[other])]);
  return scored.sort((a, b) => b[1] - a[1]).slice(0, count);
}

// Maps the span of `values` onto `from`..`to`.
function scaleOf(values, from, to) {
  const [least, most] = [Math.min(...values), Math.max(...values)];
  return (value) => (most > least ? from + ((value - least) / (most - least)) * (to - from) : (from + to) / 2);
}

// A few round numbers within the span of `values`.
function ticks(values, finest) {
  const [least, most] = [Math.min(...values), Math.max(...values)];
  const rough = Math.max((most - least) / 6, finest);
  const power = 10 ** Math.floor(Math.log10(rough));
  const step = [1, 2, 5, 10].map((times) => times * power).find((size) => size >= rough);
  const all = range(8).map((at) => Number(((Math.ceil(least / step) + at) * step).toPrecision(12)));
  return all.filter((tick) => tick <= most);
}

function drawLoss(points) {
  if (points.length === 0) {
    byId("loss").replaceChildren(shape("text", { x: 0, y: 20 }, "The text has no window to measure it on."));
    return;
  }
  const [rounds, losses] = [0, 1].map((column) => points.map((point) => point[column]));
  const [x, y] = [scaleOf(rounds, 48, 645), scaleOf(losses, 232, 12)];
  byId("loss").replaceChildren(
    ...ticks(losses, 0.001).flatMap((loss) => [
      shape("line", { x1: 48, x2: 645, y1: y(loss), y2: y(loss) }),
      shape("text", { x: 40, y: y(loss) + 4, "text-anchor": "end" }, loss),
    ]),
    ...ticks(rounds, 1).map((round) => shape("text", { x: x(round), y: 254, "text-anchor": "middle" }, whole(round))),
    // The last point comes twice, so that a single one shows.
    shape("polyline", { points: [...points, points.at(-1)].map(([round, loss]) => `${x(round)},${y(loss)}`).join(" ") }),
  );
}

// Each word is drawn to its nearest and pushed from all others, as in t-SNE. A live map goes on
// from where it was, so that it does not jump.
function layOut() {
  const count = Math.min(words.length, MAP_WORDS);
  const links = range(count).flatMap((word) => nearest(word, count, MAP_NEIGHBOURS).map(([other]) => [word, other]));
  const isNew = places.length !== count;
  if (isNew) places = range(count).map((word) => [Math.cos(word * 2.4) / 10, Math.sin(word * 2.4) / 10]);
  for (let step = 0; step < (isNew ? 300 : 40); step++) {
    const [pulls, pushes] = [0, 1].map(() => places.map(() => [0, 0]));
    const apply = (forces, a, b, power) => {
      const dx = places[a][0] - places[b][0];
      const dy = places[a][1] - places[b][1];
      const nearness = 1 / (1 + dx * dx + dy * dy);
      const weight = power === 1 ? nearness : nearness * nearness;
      forces[a][0] += weight * dx;
      forces[a][1] += weight * dy;
      forces[b][0] -= weight * dx;
      forces[b][1] -= weight * dy;
      return nearness;
    };
    links.forEach(([a, b]) => apply(pulls, a, b, 1));
    let total = 0;
    for (let a = 0; a < count; a++) for (let b = 0; b < a; b++) total += apply(pushes, a, b, 2);
    const push = (links.length / (total || 1)) * (isNew && step < 80 ? 0.25 : 1);
    places = places.map((place, word) => place.map((at, axis) => at + 0.25 * (push * pushes[word][axis] - pulls[word][axis])));
  }
}

// Marked words go first, then the more frequent. One that would cover another is left out.
function drawMap(marked) {
  const [x, y] = [[40, 620], [16, 432]].map((span, axis) => scaleOf(places.map((place) => place[axis]), ...span));
  const boxes = [];
  byId("map").replaceChildren();
  for (const word of new Set([...marked.filter((at) => at < places.length), ...range(places.length)])) {
    const letters = [...words[word]];
    const text = letters.length > 16 ? `${letters.slice(0, 15).join("")}…` : words[word];
    const half = [...text].reduce((sum, letter) => sum + (letter > "\u2e7f" ? 6.5 : 3.7), 3);
    const box = { x: x(places[word][0]), y: y(places[word][1]), half };
    if (boxes.some((other) => Math.abs(other.x - box.x) < other.half + half && Math.abs(other.y - box.y) < 12)) continue;
    boxes.push(box);
    const label = shape("text", { x: box.x, y: box.y, class: marked.includes(word) ? "near" : "" }, text);
    label.addEventListener("click", () => choose(words[word]));
    byId("map").append(label);
  }
}

function choose(word) {
  byId("query").value = word;
  search();
}

function search() {
  const query = byId("query").value.trim();
  const spellings = [query, query.toLowerCase().normalize().replace(/[‘’]/g, "'")];
  const word = spellings.map((spelling) => words.indexOf(spelling)).find((at) => at >= 0);
  const found = word === undefined ? [] : nearest(word, words.length, NEIGHBOURS);
  const among = words.length < vocabulary ? `the ${whole(words.length)} most frequent words` : "the vocabulary";
  byId("found").textContent = query && word === undefined ? `“${query}” is not in ${among}.` : `By cosine, within ${among}.`;
  const rows = found.map(([other, cosine]) => {
    const button = Object.assign(document.createElement("button"), { textContent: words[other] });
    button.addEventListener("click", () => choose(words[other]));
    return [button, cosine.toFixed(2)];
  });
  fillTable("neighbours", rows);
  drawMap(word === undefined ? [] : [word, ...found.map(([other]) => other)]);
}

function draw(state) {
  const loss = state.losses.length > 0 ? `, loss ${state.losses.at(-1)[1].toFixed(3)}` : "";
  byId("status").textContent =
    `${state.hasEnded ? "Finished" : "Training"}: ${whole(state.rounds)} rounds, ${whole(state.wordsRead)} words ` +
    `in ${state.seconds.toFixed(1)} s${loss}. ${whole(state.vocabulary)} vectors of ${state.dim} dimensions.`;
  byId("done").value = state.hasEnded ? 1 : state.fractionDone;
  drawLoss(state.losses);
  const rows = state.ranks.map(({ role, wordsPerSecond, waited }, rank) => [
    rank,
    role,
    wordsPerSecond === null ? "" : whole(wordsPerSecond),
    waited === null ? "" : `${waited.toFixed(1)} s, ${whole((100 * waited) / state.ownSeconds)}%`,
  ]);
  fillTable("ranks", rows);
  fillTable("settings", state.settings.map(([name, value]) => [`--${name}`, value]));

  const bytes = Int8Array.from(atob(state.directions), (byte) => byte.charCodeAt(0));
  ({ words, vocabulary } = state);
  vectors = words.map((_, at) => unit(Float32Array.from(bytes.subarray(at * state.dim, (at + 1) * state.dim))));
  layOut();
  search();
}

async function follow(roundsShown) {
  const state = await fetch("state.json").then((answer) => answer.json()).catch(() => undefined);
  if (state === undefined) {
    byId("status").textContent = "The run has ended, or cannot be reached. This is the last that it showed.";
  } else if (state !== null && state.rounds !== roundsShown) {
    draw(state);
  }
  setTimeout(follow, 1000, state?.rounds);
}

// The address `#king` opens with that word's neighbours.
byId("query").value = new URLSearchParams(`word=${location.hash.slice(1)}`).get("word");
byId("query").addEventListener("input", search);
const embedded = JSON.parse(byId("state").textContent);
if (embedded === null) follow();
else draw(embedded);

"use strict";
const byId = (id) => document.getElementById(id);
const { study, page, fields, turns, items } = JSON.parse(byId("data").textContent);
const COLOURS = ["#ff5c7a", "#35c46a", "#5c9dff", "#ff9a3c", "#cd7bff", "#22cfe0", "#e0c000"];
const RATER = `nrq-rating ${study} ${page}`;
let rater, state;

// Storage may be forbidden or full. The page then works from memory, and says so.
let storageWorks = true;
function stored(key, value) {
  try {
    if (value === undefined) return storageWorks ? JSON.parse(localStorage.getItem(key)) : null;
    localStorage.setItem(key, JSON.stringify(value));
  } catch {
    storageWorks = false;
    byId("unstored").hidden = false;
  }
  return null;
}

// Reading first keeps what the same rater did in another tab.
function update(change) {
  const key = `${RATER} ${rater}`;
  state.answers = stored(key)?.answers ?? state.answers;
  change();
  stored(key, state);
}

function element(tag, attributes, ...children) {
  const isDrawing = ["svg", "g", "rect", "text", "image"].includes(tag);
  const made = isDrawing ? document.createElementNS("http://www.w3.org/2000/svg", tag) : document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, value);
  made.append(...children); // strings become text, never markup
  return made;
}

const answerTo = (item) => state.answers[item.number] ?? {};
const isDone = (item) => fields.every((field) => field.name in answerTo(item));
const optionsOf = (field, item) =>
  field.options.length ? field.options : item.objects.map(([category], index) => [String(index + 1), category]);

function bubble(isBot, label, ...text) {
  const said = element("p", { dir: "auto" }, ...text);
  return element("div", { class: isBot ? "turn right" : "turn" }, element("small", {}, label), said);
}

function drawChat(item) {
  const history = element("div", { class: "history", tabindex: 0 });
  for (const [isBot, text] of item.history.map((index) => turns[index])) {
    history.append(bubble(isBot, isBot ? "Bot" : "Partner", text));
  }
  const replies = item.replies
    ? item.replies.map((text, index) => bubble(true, `Reply ${index + 1}`, text))
    : [bubble(true, "Bot", ...item.reply.map((text, index) => (index % 2 ? element("mark", {}, text) : text)))];
  byId("item").replaceChildren(history, element("div", { class: "replies" }, ...replies));
  history.scrollTop = history.scrollHeight;
}

// Above its box, so as not to hide a small object, and on the nearest line that no other label takes.
function placeLabel(placed, left, top, length, size, [width, height]) {
  const x = Math.max(0, Math.min(left, width - length));
  const lines = [0, -1, -2, -3, 1, 2, 3, 4].map((step) => top - size / 3 + 1.1 * size * step);
  const isFree = (y) => placed.every((other) => Math.abs(other.y - y) >= size || other.end < x || x + length < other.x);
  const y = lines.find((line) => line >= size && line <= height && isFree(line)) ?? Math.max(top, size);
  placed.push({ x, y, end: x + length });
  return { x, y };
}

function drawGame(item) {
  const [width, height] = item.size;
  const size = Math.max(width, height) / 30;
  const scene = element("svg", { viewBox: `0 0 ${width} ${height}`, role: "img", "aria-label": "The scene" });
  scene.append(element("rect", { class: "backdrop", width, height }));
  if (item.photo) scene.append(element("image", { href: item.photo, width, height, preserveAspectRatio: "none" }));
  // Large boxes go underneath, so that small ones can be clicked.
  const placed = [];
  const area = ([, [, , , w, h]]) => w * h;
  for (const [index, [category, x, y, w, h]] of [...item.objects.entries()].sort((a, b) => area(b) - area(a))) {
    const label = `${index + 1} ${category}`;
    const place = placeLabel(placed, x, y, 0.6 * size * label.length, size, item.size);
    const box = element(
      "g",
      { class: "object", color: COLOURS[index % COLOURS.length], "data-value": index + 1 },
      element("rect", { x, y, width: Math.max(w, 1), height: Math.max(h, 1) }),
      element("text", { ...place, "font-size": size }, label),
    );
    box.addEventListener("click", () => answer(fields[0], String(index + 1)));
    scene.append(box);
  }
  const lines = item.dialogue.map(([question, reply]) => element("li", {}, question, " ", element("b", {}, reply)));
  byId("item").replaceChildren(element("div", { class: "game" }, scene, element("ol", {}, ...lines)));
}

function drawField(field, item) {
  const buttons = optionsOf(field, item).map(([value, label], index) => {
    const button = element("button", { name: field.name, value }, element("kbd", {}, String(index + 1)), label);
    if (field.name === "target") button.firstChild.style.background = COLOURS[index % COLOURS.length];
    button.addEventListener("click", (event) => {
      // The second half of a double click would answer the next item unseen.
      if (event.detail < 2 || performance.now() - shownAt > 400) answer(field, value);
    });
    return button;
  });
  return element("fieldset", {}, element("legend", {}, field.prompt), ...buttons);
}

let shownAt = 0;
function show(position) {
  update(() => (state.position = Math.max(0, Math.min(items.length - 1, position))));
  const item = items[state.position];
  (item.objects ? drawGame : drawChat)(item);
  byId("fields").replaceChildren(...fields.map((field) => drawField(field, item)));
  byId("number").value = item.number;
  byId("back").disabled = state.position === 0;
  byId("next").disabled = state.position === items.length - 1;
  shownAt = performance.now();
  showAnswers();
}

function showAnswers() {
  const given = answerTo(items[state.position]);
  for (const button of byId("fields").querySelectorAll("button")) {
    button.setAttribute("aria-pressed", given[button.name] === button.value);
  }
  for (const box of document.querySelectorAll(".object")) box.classList.toggle("chosen", box.dataset.value === given.target);
  const done = items.filter(isDone).length;
  Object.assign(byId("progress"), { max: items.length, value: done });
  byId("done").textContent = `${done} of ${items.length} done`;
  byId("finished").hidden = done < items.length;
  byId("save").classList.toggle("primary", done === items.length);
}

function answer(field, value) {
  const item = items[state.position];
  const wasDone = isDone(item);
  update(() => (state.answers[item.number] = { ...answerTo(item), [field.name]: value }));
  const ahead = items.findIndex((other, position) => position > state.position && !isDone(other));
  const next = ahead >= 0 ? ahead : items.findIndex((other) => !isDone(other));
  if (!wasDone && isDone(item) && next >= 0) show(next);
  else showAnswers();
}

function start(name) {
  const fresh = { sitting: crypto.getRandomValues(new Uint32Array(2)).join("-"), position: 0, answers: {} };
  state = stored(`${RATER} ${name}`) ?? (name === rater ? state : fresh);
  rater = name;
  stored(RATER, name);
  byId("leave").textContent = byId("name").value = name;
  byId("welcome").hidden = true;
  byId("work").hidden = false;
  show(state.position);
}

function save() {
  update(() => {});
  const ratings = { version: 1, study, rater, sitting: state.sitting, saved: new Date(), answers: state.answers };
  const href = URL.createObjectURL(new Blob([JSON.stringify(ratings, null, 1)], { type: "application/json" }));
  element("a", { href, download: `ratings-${rater.replace(/[^\p{L}\p{N}]+/gu, "_")}-${study.slice(0, 6)}-${page}.json` }).click();
}

function welcome() {
  byId("work").hidden = true;
  byId("welcome").hidden = false;
  byId("name").focus();
}

byId("welcome").addEventListener("submit", (event) => {
  event.preventDefault();
  byId("name").blur();
  start(byId("name").value.trim());
});
byId("leave").addEventListener("click", welcome);
byId("save").addEventListener("click", save);
byId("back").addEventListener("click", () => show(state.position - 1));
byId("next").addEventListener("click", () => show(state.position + 1));
byId("number").addEventListener("change", (event) => {
  show(Math.round(event.target.value) - items[0].number);
  event.target.blur();
});
addEventListener("keydown", (event) => {
  if (byId("work").hidden || event.target.matches("input") || event.ctrlKey || event.metaKey || event.altKey) return;
  if (event.key === "ArrowLeft") show(state.position - 1);
  if (event.key === "ArrowRight") show(state.position + 1);
  const item = items[state.position];
  const field = fields.find(({ name }) => !(name in answerTo(item))) ?? fields[0];
  const option = optionsOf(field, item)[Number(event.key) - 1];
  if (option && !event.repeat) answer(field, option[0]);
});

const returning = stored(RATER);
if (returning) start(returning);
else welcome();

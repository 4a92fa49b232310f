"use strict";
const byId = (id) => document.getElementById(id);
const { key, header, columns, classes, items } = JSON.parse(byId("sheet").textContent);
const cellOfClass = new Map(classes);
const search = byId("search");
// Where a class starts with a digit, typing one must search for it.
const digitsPick = !classes.some(([name]) => /^\d/.test(name));
// Each step is [row, label], with null for a dropped row and "" for a skipped one.
let state = { steps: [], at: 0 };
let choices = [];
let marked = 0;
let wouldBeLost = false;

function restore() {
  try {
    state = JSON.parse(localStorage.getItem(key)) ?? state;
  } catch {
    byId("unkept").hidden = false;
  }
  showRow();
}

function moveTo(row) {
  state.at = Math.min(Math.max(row, 0), items.length);
  try {
    localStorage.setItem(key, JSON.stringify(state));
  } catch {
    byId("unkept").hidden = false;
    wouldBeLost = true;
  }
  showRow();
}

const answers = () => new Map(state.steps.filter(([, label]) => label !== ""));
const inWords = (label) => (label === null ? "dropped" : label || "skipped");
const folded = (name) => name.toLowerCase().replace(/[\s_-]+/g, " ").trim();

function element(tag, text) {
  return Object.assign(document.createElement(tag), { textContent: text });
}

function contentOf(item) {
  if (!item) return element("blockquote", "That was the last row. Save your labels.");
  if (item.picture) return Object.assign(new Image(), { src: item.picture, alt: item.path });
  if (columns.length < 2) return element("blockquote", item.cells[0] ?? item.path);
  const list = document.createElement("dl");
  columns.forEach((heading, at) => list.append(element("dt", heading), element("dd", item.cells[at])));
  return list;
}

function showRow() {
  const item = items[state.at];
  const done = answers().size;
  const last = state.steps.at(-1);
  byId("row").replaceChildren(contentOf(item));
  const name = item?.picture ? item.path.split(/[\\/]/).pop() : (item?.path ?? "");
  byId("path").textContent = name + (answers().get(state.at) === null ? " (dropped)" : "");
  byId("place").textContent = item ? `Row ${state.at + 1}` : "The end";
  byId("count").textContent = `${done} of ${items.length} done`;
  byId("last").textContent = last ? `Row ${last[0] + 1}: ${inWords(last[1])}` : "";
  Object.assign(document.querySelector("progress"), { value: done, max: items.length });
  search.value = "";
  search.focus({ preventScroll: true });
  showChoices();
}

function showChoices() {
  const item = items[state.at];
  const typed = search.value.trim().replace(/\s+/g, " ");
  const given = answers();
  const own = given.get(state.at);
  // A suspect's old label comes first, since most suspects are the model's own mistakes.
  const likeliest = [own, item?.labelled, item?.suggested, ...(item?.runners_up ?? [])].filter(Boolean);
  // A few classes keep their places, so that each has its own digit.
  const first = classes.length < 10 ? [] : likeliest;
  const names = [...new Set([...first, ...cellOfClass.keys(), ...given.values()])].filter(Boolean);
  const words = folded(typed).split(" ");
  const rank = (name) =>
    [name === typed, folded(name) === folded(typed), folded(name).startsWith(folded(typed)), true].indexOf(true);
  choices = names.filter((name) => item && words.every((word) => folded(name).includes(word)));
  choices.sort((one, other) => rank(one) - rank(other));
  const isNew = item && typed && !names.some((name) => name.toLowerCase() === typed.toLowerCase());
  if (isNew) choices.push(typed);
  const options = choices.map((name, at) => {
    const notes = [];
    if (isNew && name === typed) notes.push("a new class");
    if (name === own) notes.push("your answer");
    if (name === item.labelled) notes.push("its label so far");
    if (name === item.suggested) notes.push(`suggested, ${Math.round(100 * item.confidence)}%`);
    const option = Object.assign(element("li", name), { role: "option", onclick: () => answer(name) });
    Object.assign(option.dataset, { note: notes.join("; "), key: digitsPick && !typed && at < 9 ? at + 1 : "" });
    return option;
  });
  byId("choices").replaceChildren(...options);
  mark(typed ? 0 : choices.indexOf(likeliest[0]));
}

function mark(place) {
  marked = Math.min(Math.max(place, 0), choices.length - 1);
  const options = [...byId("choices").children];
  options.forEach((option, at) => option.setAttribute("aria-selected", at === marked));
  options[marked]?.scrollIntoView({ block: "nearest" });
}

function answer(label) {
  if (label === undefined || state.at === items.length) return;
  state.steps.push([state.at, label]);
  moveTo(state.at + 1);
}

function undo() {
  if (state.steps.length) moveTo(state.steps.pop()[0]);
}

function save() {
  const given = answers();
  const quoted = (cell) => (/[",\r\n]/.test(cell) ? `"${cell.replaceAll('"', '""')}"` : cell);
  const lines = items.map((item, row) => {
    const label = given.get(row) ?? "";
    // A spreadsheet would run a new class's name that starts like a formula.
    const cell = cellOfClass.get(label) ?? label.replace(/^(?=[=+\-@'＝＋－＠])/, "'");
    return [...item.line, cell, given.get(row) === null ? "yes" : ""];
  });
  const text = [header, ...lines].map((cells) => cells.map(quoted).join(",") + "\r\n").join("");
  const href = URL.createObjectURL(new Blob(["\ufeff", text], { type: "text/csv" }));
  Object.assign(document.createElement("a"), { href, download: "labels.csv" }).click();
  wouldBeLost = false;
}

const buttons = { save, undo, back: () => moveTo(state.at - 1), skip: () => answer(""), drop: () => answer(null) };
for (const [id, action] of Object.entries(buttons)) byId(id).onclick = action;

function actionFor(event) {
  if (event.ctrlKey || event.metaKey) return { s: save, z: undo }[event.key.toLowerCase()];
  if (event.altKey || event.isComposing) return undefined;
  if (event.key === "Enter" && event.target.tagName !== "BUTTON") return () => answer(choices[marked]);
  if (event.key === "ArrowDown") return () => mark(marked + 1);
  if (event.key === "ArrowUp") return () => mark(marked - 1);
  if (event.key === "Escape") return showRow;
  if (search.value) return undefined;
  if (digitsPick && /^[1-9]$/.test(event.key)) return () => answer(choices[event.key - 1]);
  return { ArrowLeft: buttons.back, ArrowRight: buttons.skip, Delete: buttons.drop }[event.key];
}

document.onkeydown = (event) => {
  const action = actionFor(event);
  if (action) event.preventDefault();
  else if (event.key.length === 1 && event.key !== " " && !event.ctrlKey && !event.metaKey) search.focus();
  // A key that is held down must not label rows that nobody has seen.
  if (action && (!event.repeat || event.key.startsWith("Arrow"))) action();
};
search.oninput = showChoices;
window.onstorage = restore; // another tab shows the same page
window.onbeforeunload = (event) => (wouldBeLost ? event.preventDefault() : undefined);
restore();

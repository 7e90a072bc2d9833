const { files, findings, conversations } = JSON.parse(document.getElementById("data").textContent);
const byId = (id) => document.getElementById(id);
const detail = byId("detail"), filters = byId("filters");
const cards = findings.map((_, number) => byId(`finding-${number}`));
const isFolder = Object.keys(files).length > 1;
const LISTED = 12;
const limits = { findings: LISTED, conversations: LISTED };
let chosenGrid = null;

function plural(count, noun) {
  return `${count} ${noun}${count === 1 ? "" : "s"}`;
}

function action(text, onclick, className = "link") {
  return Object.assign(make("button", className, text), { onclick });
}

function closeDetail() {
  const grid = chosenGrid, hadFocus = detail.contains(document.activeElement);
  detail.hidden = true;
  chosenGrid = null;
  grid?.release();
  if (hadFocus) grid.go(grid.current, false);
}

// Below the grid and not over it, so that the chosen cell stays in sight.
function showDetail(grid, cell) {
  const { request, file, column, path, state } = cell;
  if (chosenGrid !== grid) chosenGrid?.release();
  chosenGrid = grid;
  const heading = make("p", "");
  heading.append(make("strong", "", `Request ${request.index}${file ? ` of ${file}` : ""}, block ${column + 1}`));
  if (path) heading.append(" at ", make("code", "", path));
  heading.append(`: ${state}. ${STATES[state][1]}`);
  let shown = cell.findings;
  if (state === "lost" && !shown.length) {
    shown = grid.findingsBefore(cell, (number) => findings[number].severity !== "note");
    heading.append(shown.length ? " That is no finding of its own, since it follows this one." : " No finding counts that as a fault.");
  }
  const copies = shown.map((number) => {
    const copy = Object.assign(cards[number].cloneNode(true), { open: true, hidden: false });
    copy.removeAttribute("id");
    copy.querySelector(".jump")?.remove();
    copy.append(action("Go to this finding", () => showFinding(number), "link jump"));
    return copy;
  });
  detail.replaceChildren(action("Close", closeDetail, "close"), heading, ...copies);
  if (grid.view.nextSibling !== detail) grid.view.after(detail);
  detail.hidden = false;
  detail.scrollTop = 0;
  detail.scrollIntoView({ block: "nearest" });
}

function showFinding(number) {
  Object.assign(cards[number], { open: true, hidden: false }).scrollIntoView({ block: "center" });
  cards[number].querySelector("summary").focus({ preventScroll: true });
}

function showInGrid(number) {
  const having = conversations.filter((each) => each.findings.has(number));
  const conversation = having.find(conversationMatches) ?? having[0], section = sectionOf(conversation);
  if (!section.isConnected) byId("conversations").append(section);
  const grid = open(conversation);
  if (!grid) return section.scrollIntoView({ block: "center" });
  const blamed = grid.find((run) => run.findings.includes(number));
  grid.go(blamed ?? grid.find(() => true, (row) => row.findings.includes(number)) ?? grid.current, true);
}

function open(conversation) {
  const section = Object.assign(sectionOf(conversation), { open: true });
  if (conversation.plot === undefined) {
    conversation.plot = plotOf(conversation, findings, showFinding);
    section.append(conversation.plot ?? "");
  }
  if (!conversation.grid && conversation.rows.some((row) => row.cells.length)) {
    conversation.grid = new Grid(conversation, showDetail);
    section.append(conversation.grid.view);
    conversation.grid.start();
  }
  return conversation.grid;
}

function sectionOf(conversation) {
  if (!conversation.section) {
    const { app, model, rows, outcomes, last } = conversation, names = conversation.files.filter(Boolean);
    const named = names.length > 3 ? `${names[0]} and ${names.length - 1} more files` : names.join(", ");
    const summary = make("summary", "", [named, app, model, plural(rows.length, "request"), last].filter(Boolean).join(" · "));
    for (const [outcome, look] of [["failing", "fail"], ["accepted", ""], ["repaired", "pass"]]) {
      if (outcomes[outcome]) summary.append(" ", make("span", `badge ${look}`, `${outcomes[outcome]} ${outcome}`));
    }
    conversation.section = make("details", "conversation");
    conversation.section.append(summary);
    conversation.section.ontoggle = () => conversation.section.open && open(conversation);
  }
  return conversation.section;
}

function wanted(name) {
  return filters?.elements[name]?.value ?? "";
}

function fileMatches(name) {
  const text = wanted("file");
  const named = Object.hasOwn(files, text) && text ? name === text : name.toLowerCase().includes(text.toLowerCase());
  return named && [files[name], ""].includes(wanted("verdict"));
}

function ruleMatches(rules) {
  return !wanted("rule") || rules.includes(wanted("rule"));
}

function conversationMatches(conversation) {
  return conversation.files.some(fileMatches) && ruleMatches([...conversation.findings].map((number) => findings[number].rule));
}

function count(id, shown, all) {
  if (byId(id)) byId(id).textContent = shown === all ? all : `${shown} of ${all}`;
}

function offerMore(list, matching) {
  byId(list).querySelector(".more")?.remove();
  if (matching <= limits[list]) return;
  const more = () => ((limits[list] += 100), refresh());
  byId(list).append(action(`Show more (${matching - limits[list]} left)`, more, "more"));
}

function refresh() {
  const rows = [...document.querySelectorAll("#files tbody tr")];
  for (const row of rows) row.hidden = !(fileMatches(row.dataset.file) && ruleMatches(row.dataset.rules.split(" ")));
  count("file-count", rows.filter((row) => !row.hidden).length, rows.length);

  const found = cards.filter((_, number) => findings[number].files.some(fileMatches) && ruleMatches([findings[number].rule]));
  const shown = new Set(found.slice(0, limits.findings));
  for (const card of cards) card.hidden = !shown.has(card);
  if (found.length < cards.length && found.length <= 3) for (const card of found) card.open = true;
  count("finding-count", found.length, cards.length);
  offerMore("findings", found.length);

  if (!conversations.length) return;
  const matching = conversations.filter(conversationMatches);
  byId("conversations").replaceChildren(...matching.slice(0, limits.conversations).map(sectionOf));
  if (!isFolder || matching.length === 1) matching.slice(0, 3).forEach(open);
  count("conversation-count", matching.length, conversations.length);
  offerMore("conversations", matching.length);
}

// The clipboard's own interface is missing on a proxy's page that is served over plain HTTP.
async function copy(button) {
  const code = button.parentElement.querySelector("code");
  getSelection().selectAllChildren(code);
  const done = await (navigator.clipboard?.writeText(code.textContent).then(() => true, () => false) ?? false);
  button.textContent = done || document.execCommand("copy") ? "Copied" : "Selected";
  setTimeout(() => (button.textContent = "Copy"), 2000);
}

for (const conversation of conversations) {
  conversation.findings = new Set(conversation.rows.flatMap((row) => row.findings).filter((number) => number !== null));
}
for (const number of new Set(conversations.flatMap((conversation) => [...conversation.findings]))) {
  cards[number].append(action("Show in the grid", () => showInGrid(number), "link jump"));
}
const hasRepairs = conversations.some((conversation) => conversation.rows.some((row) => row.cells.some((run) => run[2] === "repaired")));
for (const [state, [symbol, meaning]] of Object.entries(STATES)) {
  if (state === "repaired" && !hasRepairs) continue;
  const entry = Object.assign(make("span", "", ` ${state}`), { title: meaning });
  entry.prepend(make("span", `cell ${state}`, symbol));
  byId("legend")?.append(entry, " ");
}
if (filters) {
  filters.hidden = false;
  filters.oninput = refresh;
  filters.onreset = () => setTimeout(refresh);
  filters.onsubmit = (event) => event.preventDefault();
}
addEventListener("click", ({ target }) => {
  if (target.matches(".copy")) copy(target);
  if (target.matches("#files .link")) {
    filters.elements.file.value = target.closest("tr").dataset.file;
    refresh();
  }
});
addEventListener("keydown", (event) => event.key === "Escape" && closeDetail());
// After Back, the browser fills the filters in again once this script has run, and may send no input event.
addEventListener("pageshow", () => setTimeout(() => ["file", "verdict", "rule"].some(wanted) && refresh()));
refresh();

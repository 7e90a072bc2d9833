"use strict";
const STATES = {
  valid: ["✓", "Its prefix is unchanged."],
  invalid: ["✕", "Its prefix was edited."],
  dropped: ["↓", "The API removed it before the model read it."],
  lost: ["∅", "The client sent the turn back without it."],
  unverifiable: ["?", "There is not enough in this traffic to check it."],
  unchecked: ["–", "One of the two models does not run the check."],
};
const CELL = 26, LABEL = 150, PAGE = 50;
const conversations = JSON.parse(document.getElementById("data").textContent);
const detail = document.getElementById("detail");

function make(tag, className, text) {
  return Object.assign(document.createElement(tag), { className, textContent: text ?? "" });
}

function plural(count, noun) {
  return `${count} ${noun}${count === 1 ? "" : "s"}`;
}

function showDetail(row, column, state) {
  const close = make("button", "", "Close");
  close.onclick = () => (detail.hidden = true);
  const source = row.source ? ` of ${row.source}` : "";
  const heading = make("p", "", ` ${STATES[state][1]}`);
  heading.prepend(make("strong", "", `Request ${row.index}${source}, block ${column + 1}: ${state}.`));
  const findings = state === "valid" ? [] : row.findings.map((number) => {
    const copy = document.getElementById(`finding-${number}`).cloneNode(true);
    copy.removeAttribute("id");
    return copy;
  });
  detail.replaceChildren(close, heading, ...findings);
  detail.hidden = false;
}

// Only the cells in view exist, since a thousand requests have half a million.
function grid(rows) {
  let first = Infinity, last = 0;
  for (const row of rows) {
    for (const [start, count] of row.cells) {
      first = Math.min(first, start);
      last = Math.max(last, start + count);
    }
  }
  const view = make("div", "grid"), sheet = view.appendChild(make("div", ""));
  sheet.style.width = `${LABEL + (last - first) * CELL}px`;
  sheet.style.height = `${(rows.length + 1) * CELL}px`;
  const put = (element, x, y) => {
    element.style.left = `${x}px`;
    element.style.top = `${y}px`;
    return sheet.appendChild(element);
  };
  const draw = () => {
    const { scrollLeft: left, scrollTop: top } = view;
    const from = first + Math.floor(left / CELL), to = Math.min(last, from + Math.ceil(view.clientWidth / CELL));
    const topRow = Math.floor(top / CELL);
    sheet.replaceChildren();
    rows.slice(topRow, topRow + Math.ceil(view.clientHeight / CELL)).forEach((row, offset) => {
      const y = (topRow + offset + 1) * CELL;
      put(make("div", "axis row", `request ${row.index}${row.status >= 400 ? ` (${row.status})` : ""}`), left, y);
      for (const [start, count, state] of row.cells) {
        for (let column = Math.max(start, from); column < Math.min(start + count, to); column++) {
          const cell = put(make("button", `cell ${state}`, STATES[state][0]), LABEL + (column - first) * CELL, y);
          cell.title = cell.ariaLabel = `request ${row.index}, block ${column + 1}: ${state}`;
          cell.onclick = () => {
            document.querySelector(".chosen")?.classList.remove("chosen");
            cell.classList.add("chosen");
            showDetail(row, column, state);
          };
        }
      }
    });
    for (let column = from; column < to; column++) {
      put(make("div", "axis column", column + 1), LABEL + (column - first) * CELL, top);
    }
    put(make("div", "axis row", "block"), left, top);
  };
  view.onscroll = draw;
  new ResizeObserver(draw).observe(view);
  requestAnimationFrame(() => {
    const edited = rows.findIndex((row) => row.cells.some((run) => ["invalid", "dropped"].includes(run[2])));
    if (edited > 0) view.scrollTop = (edited - 3) * CELL;
  });
  return view;
}

function addConversations(from) {
  const list = document.getElementById("conversations");
  conversations.slice(from, from + PAGE).forEach((conversation, offset) => {
    const { source, model, rows, failing } = conversation;
    const section = list.appendChild(make("details", ""));
    const facts = [source, model, plural(rows.length, "request"), failing ? `${failing} failing` : ""];
    section.append(make("summary", "", facts.filter(Boolean).join(" · ")));
    const fill = () => section.open && section.children.length === 1 && section.append(grid(rows));
    section.open = from + offset < 5;
    section.ontoggle = fill;
    fill();
  });
  if (from + PAGE < conversations.length) {
    const more = list.appendChild(make("button", "", `Show more (${conversations.length - from - PAGE} left)`));
    more.onclick = () => (more.remove(), addConversations(from + PAGE));
  }
}

if (conversations.length) {
  for (const [state, [symbol]] of Object.entries(STATES)) {
    const entry = document.getElementById("legend").appendChild(make("span", "", ` ${state}`));
    entry.prepend(make("span", `cell ${state}`, symbol));
  }
  addConversations(0);
  addEventListener("keydown", (event) => event.key === "Escape" && (detail.hidden = true));
}

"use strict";
const STATES = {
  valid: ["✓", "Its prefix is unchanged."],
  invalid: ["✕", "Its prefix was edited."],
  dropped: ["↓", "The API removed it before the model read it."],
  lost: ["∅", "The client sent the turn back without it."],
  repaired: ["↻", "The client's request would have lost it, and the repair kept it."],
  unverifiable: ["?", "There is not enough in this traffic to check it."],
  unchecked: ["–", "One of the two models does not run the check."],
};
const CELL = 26;

function make(tag, className, text) {
  return Object.assign(document.createElement(tag), { className, textContent: text ?? "" });
}

function runsOf(row) {
  return row.cells.map(([start, length, state, blamed, messageShift, blockShift]) => {
    const findings = [...new Set(blamed.map((place) => row.findings[place]))].filter((number) => number !== null);
    return { start, end: start + length, state, findings, messageShift, blockShift };
  });
}

function runAt(row, column) {
  return row.runs.find((run) => run.start <= column && column < run.end);
}

// Only the cells in view exist, since a thousand requests have half a million. The current cell is the
// grid's one tab stop, and exists wherever the view is, so that scrolling never takes the focus away.
class Grid {
  constructor(conversation, onChoose) {
    this.conversation = conversation;
    this.onChoose = onChoose;
    this.rows = conversation.rows.map((row) => ({ ...row, runs: runsOf(row) }));
    const runs = this.rows.flatMap((row) => row.runs);
    this.first = runs.reduce((least, run) => Math.min(least, run.start), Infinity);
    this.last = runs.reduce((most, run) => Math.max(most, run.end), 0);
    this.label = conversation.files.length > 1 && innerWidth > 640 ? 290 : 150;
    this.buttons = new Map();
    this.current = this.find((run) => ["invalid", "dropped"].includes(run.state));
    this.current ??= this.find((run) => ["lost", "repaired"].includes(run.state)) ?? this.find(() => true);

    this.view = Object.assign(make("div", "grid"), { tabIndex: -1, role: "group", ariaLabel: "Blocks by request" });
    this.sheet = this.view.appendChild(make("div", "sheet"));
    this.axes = this.sheet.appendChild(make("div", ""));
    this.sheet.style.width = `${this.label + (this.last - this.first) * CELL}px`;
    this.sheet.style.height = `${(this.rows.length + 1) * CELL}px`;
    this.view.style.scrollPadding = `${CELL}px 0 0 ${this.label}px`;
    this.view.onscroll = () => this.draw();
    this.view.onkeydown = (event) => this.press(event);
    new ResizeObserver(() => this.draw()).observe(this.view);
  }

  // Scrolls to the first edit. The grid must be on the page by now.
  start() {
    this.view.scrollTop = (this.current.row - 3) * CELL;
    this.reveal();
  }

  find(wanted, inRow = () => true) {
    const row = this.rows.findIndex((each) => inRow(each) && each.runs.some(wanted));
    return row < 0 ? null : { row, column: this.rows[row].runs.find(wanted).start };
  }

  cell({ row, column }) {
    const request = this.rows[row], run = runAt(request, column);
    const [message, block] = this.conversation.places[column];
    const path = run.messageShift === null ? "" : `messages.${message + run.messageShift}.content.${block + run.blockShift}`;
    return { request, file: this.conversation.files[request.file], row, column, path, state: run.state, findings: run.findings };
  }

  // A block that was left out because of an edit has no finding of its own. This returns the findings that
  // harmed it in an earlier request, or else the latest of the conversation for which `counts` holds.
  findingsBefore({ row, column }, counts) {
    const rows = this.rows.slice(0, row + 1).reverse();
    const harmed = rows.map((each) => runAt(each, column)?.findings ?? []);
    const latest = rows.map((each) => [...new Set(each.findings)].filter((number) => number !== null && counts(number)));
    return [...harmed, ...latest].find((numbers) => numbers.length) ?? [];
  }

  // The cell of this row that is nearest to a column; with a direction, only on that side of it.
  nearest(row, column, direction = 0) {
    const columns = this.rows[row].runs
      .map((run) => Math.min(Math.max(column, run.start), run.end - 1))
      .filter((each) => (each - column) * direction >= 0)
      .sort((one, other) => Math.abs(one - column) - Math.abs(other - column));
    return columns.length ? { row, column: columns[0] } : null;
  }

  // A row that replays no block is passed over.
  vertically(steps) {
    const { row, column } = this.current, direction = Math.sign(steps);
    const target = Math.min(Math.max(row + steps, 0), this.rows.length - 1);
    for (const step of [direction, -direction]) {
      for (let next = target; this.rows[next]; next += step) {
        if (this.rows[next].runs.length) return this.nearest(next, column);
      }
    }
  }

  press(event) {
    const { row, column } = this.current, page = Math.max(1, Math.floor(this.view.clientHeight / CELL) - 2);
    const move = {
      ArrowLeft: () => this.nearest(row, column - 1, -1),
      ArrowRight: () => this.nearest(row, column + 1, 1),
      ArrowUp: () => this.vertically(-1),
      ArrowDown: () => this.vertically(1),
      PageUp: () => this.vertically(-page),
      PageDown: () => this.vertically(page),
      Home: () => (event.ctrlKey ? this.vertically(-Infinity) : this.nearest(row, this.first)),
      End: () => (event.ctrlKey ? this.vertically(Infinity) : this.nearest(row, this.last)),
    }[event.key];
    if (!move || event.altKey || event.metaKey) return;
    event.preventDefault();
    this.go(move() ?? this.current, Boolean(this.chosen));
  }

  go(place, choose) {
    this.current = place;
    if (choose) this.onChoose(this, this.cell(place));
    this.chosen = choose ? place : this.chosen;
    this.reveal();
    const button = this.button(place);
    button.focus({ preventScroll: true });
    button.scrollIntoView({ block: "nearest", inline: "nearest" });
  }

  release() {
    this.chosen = null;
    this.draw();
  }

  reveal() {
    const { view } = this, x = (this.current.column - this.first) * CELL, y = this.current.row * CELL;
    view.scrollLeft = Math.min(x, Math.max(view.scrollLeft, x + this.label + CELL - view.clientWidth));
    view.scrollTop = Math.min(y, Math.max(view.scrollTop, y + 2 * CELL - view.clientHeight));
    this.draw();
  }

  put(parent, element, x, y) {
    Object.assign(element.style, { left: `${x}px`, top: `${y}px` });
    return parent.appendChild(element);
  }

  button(place) {
    const key = `${place.row},${place.column}`;
    if (!this.buttons.has(key)) {
      const { request, file, path, state } = this.cell(place), button = make("button", `cell ${state}`, STATES[state][0]);
      const where = this.conversation.files.length > 1 ? `${file}, ` : "";
      button.ariaLabel = `${where}request ${request.index}, block ${place.column + 1}: ${state}`;
      button.title = `${button.ariaLabel}\n${path}`;
      button.onclick = () => this.go(place, true);
      this.buttons.set(key, button);
      this.put(this.sheet, button, this.label + (place.column - this.first) * CELL, (place.row + 1) * CELL);
    }
    return this.buttons.get(key);
  }

  rowLabel(row) {
    const file = this.conversation.files[row.file];
    const label = make("div", "axis row");
    if (this.conversation.files.length > 1) label.append(make("span", "file", file.split(/[\\/]/).pop()));
    label.append(make("span", "", `request ${row.index}${row.status >= 400 ? ` (${row.status})` : ""}`));
    label.title = file;
    return label;
  }

  draw() {
    const { scrollLeft: left, scrollTop: top, clientWidth: width, clientHeight: height } = this.view;
    const from = this.first + Math.floor(left / CELL), to = Math.min(this.last, from + Math.ceil(width / CELL));
    const topRow = Math.max(0, Math.floor(top / CELL)), current = this.button(this.current), wanted = new Set([current]);
    this.axes.replaceChildren();
    this.sheet.style.setProperty("--label", `${this.label}px`);
    this.rows.slice(topRow, topRow + Math.ceil(height / CELL)).forEach((row, offset) => {
      this.put(this.axes, this.rowLabel(row), left, (topRow + offset + 1) * CELL);
      for (const run of row.runs) {
        for (let column = Math.max(run.start, from); column < Math.min(run.end, to); column++) {
          wanted.add(this.button({ row: topRow + offset, column }));
        }
      }
    });
    for (let column = from; column < to; column++) {
      this.put(this.axes, make("div", "axis column", column + 1), this.label + (column - this.first) * CELL, top);
    }
    this.put(this.axes, make("div", "axis row", "block"), left, top);
    for (const [key, button] of this.buttons) {
      button.tabIndex = button === current ? 0 : -1;
      button.classList.toggle("chosen", key === `${this.chosen?.row},${this.chosen?.column}`);
      if (!wanted.has(button) && button !== document.activeElement) {
        button.remove();
        this.buttons.delete(key);
      }
    }
  }
}

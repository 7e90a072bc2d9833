const SHARES = ["read", "written", "uncached"];
const HEIGHT = 100, MARK = 12;

function shape(parent, tag, attributes) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  return parent.appendChild(element);
}

// A request is marked where it wasted tokens, or where an edit first shows.
function marksOf(rows, isEdit) {
  const seen = new Set();
  return rows.map((row) => {
    const fresh = row.findings.filter((number) => number !== null && isEdit(number) && !seen.has(number));
    fresh.forEach((number) => seen.add(number));
    return row.wasted > 0 || fresh.length > 0;
  });
}

// One bar for each request, stretched to the width of the page. It is null if no request has `usage`.
function plotOf({ rows, estimated }, findings, onChoose) {
  const sum = (counts) => counts.reduce((total, count) => total + count, 0), format = (count) => count.toLocaleString("en");
  const most = rows.reduce((top, row) => Math.max(top, sum(row.usage ?? [])), 0);
  if (!most) return null;
  const marks = marksOf(rows, (number) => findings[number].severity !== "note");
  const totals = SHARES.map((_, at) => sum(rows.map((row) => row.usage?.[at] ?? 0)));
  const figure = make("figure", "plot"), caption = figure.appendChild(make("figcaption", ""));
  caption.append(make("span", "", estimated ? "Input tokens, estimated:" : "Input tokens:"));
  SHARES.forEach((name, at) => caption.append(" ", make("span", `key ${name}`, `${format(totals[at])} ${name}`)));
  if (marks.includes(true)) caption.append(" ", make("span", "key mark", `${sum(marks)} with an edit or waste`));

  const frame = figure.appendChild(make("div", "frame"));
  frame.style.maxWidth = `${5 + rows.length * 3}rem`;
  frame.append(make("span", "most", format(most)));
  const box = { viewBox: `0 ${-MARK} ${rows.length} ${HEIGHT + MARK}`, preserveAspectRatio: "none" };
  const svg = shape(frame, "svg", { ...box, role: "img", "aria-label": `By request. ${caption.textContent}` });
  const width = rows.length > 100 ? 1 : 0.8;
  rows.forEach((row, at) => {
    const bar = shape(svg, "g", { class: "bar" }), x = at + (1 - width) / 2;
    shape(bar, "rect", { class: "slot", x: at, y: -MARK, width: 1, height: HEIGHT + MARK });
    let y = HEIGHT;
    row.usage?.forEach((count, share) => {
      const height = (HEIGHT * count) / most;
      if (count) shape(bar, "rect", { class: SHARES[share], x, y: (y -= height), width, height });
    });
    if (marks[at]) shape(bar, "path", { class: "mark", d: `M${x} ${y - MARK + 2}h${width}l${-width / 2} ${MARK - 4}z` });
    const known = row.findings.filter((number) => number !== null);
    const counts = row.usage?.map((count, share) => `${format(count)} ${SHARES[share]}`).join(", ") ?? "usage unknown";
    const wasted = row.wasted ? `; ${format(row.wasted)} wasted` : "";
    const rules = [...new Set(known.map((number) => `\n${findings[number].rule}`))].join("");
    shape(bar, "title", {}).textContent = `request ${row.index}: ${counts}${wasted}${rules}`;
    if (marks[at] && known.length) bar.onclick = () => onChoose(Math.min(...known));
  });
  const axis = frame.appendChild(make("div", "ends"));
  axis.append(make("span", "", `request ${rows[0].index}`), make("span", "", rows.length > 1 ? rows.at(-1).index : ""));
  return figure;
}
